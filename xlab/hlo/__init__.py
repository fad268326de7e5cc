"""The intermediate representation: shapes, ops, modules, and their text, checks and meaning.

Start with `module.py`, the data that every pass takes and gives, and `ops/movement.py`, where each op is a
few lines. `editor.py` is how a module is changed, `verifier.py` what it must satisfy, and `interpreter.py`
what it means. `parser.py` and `printer.py` take it from and to text.
"""

"""The passes, one a file, and what they are built from.

`pipeline.py` lists them in order, and `driver.py` runs them. The shortest to learn from is `dce.py`, which
works on the editor directly, and then `tuple_simplifier.py`, which is two rules. A rule (`rules.py`) matches
a pattern (`patterns.py`) and returns a value (`values.py`), of which `builder.py` makes instructions.
"""

"""The passes, one a file, and what they are built from.

`pipeline.py` lists them in order, and `driver.py` runs them. Each stage has a folder: sharding, prepare,
simplify, loops, layout, chains, one_pass, fusion, numerics, memory and overlap.

The shortest pass to learn from is `simplify/dce.py`, which works on the editor directly, and then
`simplify/tuple_simplifier.py`, which is two rules. A rule (`rules.py`) matches a pattern (`hlo/patterns.py`)
and returns a value (`hlo/values.py`), of which `hlo/builder.py` makes instructions.
"""

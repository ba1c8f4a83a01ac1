"""Tasks in Python: runs a function's syntax tree on stand-ins for its arguments, noting the work.

What is known beforehand, such as shapes, dtypes and globals, is plain Python and is worked out
here. The rest is a `Number` or an `Array` (`values.py`), on which each operation adds to the tree.
`tasks.py` is the way in.
"""

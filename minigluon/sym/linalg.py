"""The operators whose names in files start with `_linalg_`."""

from minigluon.nd import calls, table
from minigluon.sym.constructors import apply

globals().update(calls.functions(apply, table.LINALG))

"""The operators whose names in files start with `_contrib_`."""

from minigluon.nd import calls, quantized, table
from minigluon.sym.constructors import apply
from minigluon.sym.control_flow import *  # noqa: F403

globals().update(calls.functions(apply, table.CONTRIB))
globals().update(quantized.functions(apply))

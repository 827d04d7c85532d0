"""The operators whose names in files start with `_contrib_`."""

from minigluon import aliases
from minigluon.nd import calls, quantized, table, updates
from minigluon.nd.extras import *  # noqa: F403
from minigluon.nd.ndarray import apply

globals().update(calls.functions(apply, table.CONTRIB))
globals().update(quantized.functions(apply))
globals().update(updates.CONTRIB)
__getattr__ = aliases.left_out_of(__name__)

"""`mx.amp`, where MXNet 1.x has it."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.amp import *
from minigluon.core.state import state as _state

if not TYPE_CHECKING:
    _gathered = aliases.gathering(__name__, "amp loss_scaler")

    def __getattr__(name):
        if name == "_amp_initialized":  # private in MXNet, but GluonNLP's attention reads it
            return _state.amp_in_blocks is not None
        return _gathered(name)

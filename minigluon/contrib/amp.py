"""`mx.amp`, where MXNet 1.x has it."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.amp import *

if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "amp loss_scaler")

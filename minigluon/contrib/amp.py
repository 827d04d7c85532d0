"""`mx.amp`, where MXNet 1.x has it."""

from minigluon.amp import *

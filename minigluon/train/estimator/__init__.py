"""`Estimator`, a ready-made training loop, and the handlers that extend it."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.train.estimator.batch_processor import *
from minigluon.train.estimator.estimator import *
from minigluon.train.estimator.event_handler import *

if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "utils")

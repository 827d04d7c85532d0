"""`Estimator`, a ready-made training loop, and the handlers that extend it."""

from minigluon.train.estimator.batch_processor import *
from minigluon.train.estimator.estimator import *
from minigluon.train.estimator.event_handler import *

"""What an `Estimator` does before and after training, each epoch and each batch."""

from minigluon.train.estimator.event_handler.checkpoints import *
from minigluon.train.estimator.event_handler.events import *
from minigluon.train.estimator.event_handler.reports import *
from minigluon.train.estimator.event_handler.stop_conditions import *
from minigluon.train.estimator.event_handler.updates import *

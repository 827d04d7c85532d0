"""Optimizers, under MXNet's name for them."""

from minigluon.train.optimizer import Optimizer, create, register
from minigluon.train.optimizers import *
from minigluon.train.updater import Updater, get_updater

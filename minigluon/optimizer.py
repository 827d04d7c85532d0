"""Optimizers, under MXNet's name for them."""

from minigluon.train.optimizer import Optimizer as Optimizer, create as create, register as register
from minigluon.train.optimizers import *
from minigluon.train.updater import Updater as Updater, get_updater as get_updater

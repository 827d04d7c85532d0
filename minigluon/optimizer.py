"""Optimizers, under MXNet's name for them."""

from minigluon.train.optimizer import Optimizer, create, register
from minigluon.train.optimizers import *

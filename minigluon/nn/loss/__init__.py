"""Losses. Each returns one value per sample, mostly the mean over all axes but `batch_axis`."""

from minigluon.nn.loss.base import Loss as Loss
from minigluon.nn.loss.classification import *
from minigluon.nn.loss.embedding import *
from minigluon.nn.loss.regression import *

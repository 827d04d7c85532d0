"""Scores that accumulate over batches. They are computed in NumPy, in float64."""

from minigluon.train.metric.base import *
from minigluon.train.metric.classification import *
from minigluon.train.metric.confusion import *
from minigluon.train.metric.ranking import *
from minigluon.train.metric.regression import *

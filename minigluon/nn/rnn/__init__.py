"""Recurrent cells, which take one step at a time, and fused layers, which take whole sequences."""

from minigluon.nn.rnn.base import HybridRecurrentCell, RecurrentCell
from minigluon.nn.rnn.cells import *
from minigluon.nn.rnn.containers import *
from minigluon.nn.rnn.convolutional import *
from minigluon.nn.rnn.layers import *
from minigluon.nn.rnn.modifiers import *

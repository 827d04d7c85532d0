"""Recurrent cells, which take one step at a time, and fused layers, which take whole sequences."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.core.keywords import explain_keywords as _explain_keywords
from minigluon.nn.rnn.base import (
    HybridRecurrentCell as HybridRecurrentCell,
    RecurrentCell as RecurrentCell,
    dynamic_unroll as dynamic_unroll,
)
from minigluon.nn.rnn.cells import *
from minigluon.nn.rnn.containers import *
from minigluon.nn.rnn.convolutional import *
from minigluon.nn.rnn.layers import (
    GRU as GRU,
    LSTM as LSTM,
    RNN as RNN,
    split_rnn_params as split_rnn_params,
)
from minigluon.nn.rnn.modifiers import *

_explain_keywords(__name__)


if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "conv_rnn_cell rnn_cell rnn_layer")

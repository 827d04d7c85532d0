"""`mx.rnn`: recurrent cells that build symbols, their checkpoints, and bucketed sentences."""

from minigluon.compat.v1.symbol_rnn.base import BaseRNNCell, RNNParams
from minigluon.compat.v1.symbol_rnn.cells import *
from minigluon.compat.v1.symbol_rnn.checkpoints import *
from minigluon.compat.v1.symbol_rnn.containers import *
from minigluon.compat.v1.symbol_rnn.fused import FusedRNNCell
from minigluon.compat.v1.symbol_rnn.sentences import *

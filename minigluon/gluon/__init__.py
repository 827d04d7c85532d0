"""MXNet's `gluon` namespace. Everything in it is defined elsewhere."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.nn import Block, Constant, HybridBlock, Parameter, SymbolBlock
from minigluon.train.trainer import Trainer

if TYPE_CHECKING:
    from minigluon import data, model_zoo, nn, probability
    from minigluon.nn import loss, parameter, rnn
    from minigluon.train import metric, utils
else:
    __getattr__ = aliases.submodules_of(__name__)

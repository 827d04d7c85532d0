"""MXNet's `gluon` namespace. Everything in it is defined elsewhere.

`aliases` makes the submodules. The stub files beside this one let editors follow their imports.
"""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.core.introspection import offering as _offering
from minigluon.nn import (
    Block as Block,
    Constant as Constant,
    DeferredInitializationError as DeferredInitializationError,
    HybridBlock as HybridBlock,
    Parameter as Parameter,
    SymbolBlock as SymbolBlock,
)
from minigluon.train.trainer import Trainer as Trainer

if TYPE_CHECKING:
    from minigluon import data as data, model_zoo as model_zoo, nn as nn, probability as probability
    from minigluon.gluon import contrib as contrib
    from minigluon.nn import loss as loss, parameter as parameter, rnn as rnn
    from minigluon.train import metric as metric, utils as utils
else:
    __getattr__ = aliases.submodules_of(__name__)

__dir__ = _offering(
    __name__, "contrib data loss metric model_zoo nn parameter probability rnn utils"
)

"""MXNet's `gluon` namespace. Everything in it is defined elsewhere."""

import sys as _sys

from minigluon import data, nn
from minigluon.nn import Block, Constant, HybridBlock, Parameter, SymbolBlock, loss, parameter
from minigluon.train import metric, utils
from minigluon.train.trainer import Trainer

# So that `from minigluon.gluon.data.vision import ...` and the like find the same modules.
for _name in ("data", "loss", "metric", "nn", "parameter", "utils"):
    _real = globals()[_name].__name__
    for _module in [name for name in _sys.modules if f"{name}.".startswith(f"{_real}.")]:
        _sys.modules[f"{__name__}.{_name}{_module.removeprefix(_real)}"] = _sys.modules[_module]

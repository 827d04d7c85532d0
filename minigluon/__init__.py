"""minigluon: neural networks with the API of MXNet's Gluon 2.0, on generated CPU kernels."""

import sys as _sys

from minigluon import autograd, contrib, debug, gluon, nn, np, npx, optimizer, random
from minigluon.compiler import eager as _eager
from minigluon.core.device import Device, cpu, current_device, gpu
from minigluon.core.errors import MXNetError
from minigluon.nn import initializer
from minigluon.npx.settings import is_np_array, is_np_shape
from minigluon.train import lr_scheduler

__version__ = "0.1.0"

Context, current_context = Device, current_device
init, numpy, numpy_extension = initializer, np, npx

# MXNet's other names for these modules can be imported from, too.
for _name in ("init", "initializer", "lr_scheduler", "numpy", "numpy_extension"):
    _sys.modules[f"{__name__}.{_name}"] = globals()[_name]

_eager.install()

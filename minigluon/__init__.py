"""minigluon: neural networks with the API of MXNet's Gluon 2.0, on generated CPU kernels."""

from typing import TYPE_CHECKING

from minigluon import aliases, autograd, np, npx, random
from minigluon.compiler import eager as _eager
from minigluon.core.device import Device, cpu, current_device, gpu
from minigluon.core.errors import MXNetError
from minigluon.npx.settings import is_np_array, is_np_shape

__version__ = "0.1.0"

Context, current_context = Device, current_device

aliases.install()
_eager.install()

if TYPE_CHECKING:
    from minigluon import contrib, debug, gluon, nn, optimizer
    from minigluon.nn import initializer
    from minigluon.nn import initializer as init
    from minigluon.train import lr_scheduler
else:
    __getattr__ = aliases.submodules_of(__name__)

"""minigluon: neural networks with the API of MXNet's Gluon 2.0, on generated CPU kernels."""

from typing import TYPE_CHECKING

from minigluon import aliases, autograd, np, npx, random
from minigluon.compiler import eager as _eager
from minigluon.compiler.loops import eager as _loops_eager
from minigluon.core.errors import MXNetError
from minigluon.device import *
from minigluon.util import *

__version__ = "0.1.0"

aliases.install()
_eager.install()
_loops_eager.install()

if TYPE_CHECKING:
    from minigluon import (
        amp,
        base,
        compat,
        contrib,
        debug,
        executor,
        gluon,
        image,
        io,
        model,
        nd,
        nn,
        onnx,
        optimizer,
        passes,
        recordio,
        sym,
        test_utils,
        viz,
    )
    from minigluon.nn import initializer
    from minigluon.nn import initializer as init
    from minigluon.train import kvstore, lr_scheduler
    from minigluon.train import kvstore as kv
else:
    __getattr__ = aliases.submodules_of(__name__)

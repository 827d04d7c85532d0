"""minigluon: neural networks with the API of MXNet's Gluon 2.0, on generated CPU kernels."""

from typing import TYPE_CHECKING

from minigluon import (
    aliases,
    autograd as autograd,
    bridges as _bridges,
    np as np,
    npx as npx,
    random as random,
)
from minigluon.backends import cpu as _cpu, cuda as _cuda
from minigluon.core.errors import MXNetError as MXNetError
from minigluon.core.introspection import offering as _offering
from minigluon.device import *
from minigluon.util import *

__version__ = "0.2.0"

aliases.install()

if TYPE_CHECKING:
    from minigluon import (
        amp as amp,
        base as base,
        compat as compat,
        contrib as contrib,
        data as data,
        debug as debug,
        device as device,
        engine as engine,
        error as error,
        executor as executor,
        gluon as gluon,
        image as image,
        io as io,
        log as log,
        model as model,
        model_zoo as model_zoo,
        nd as nd,
        nn as nn,
        onnx as onnx,
        optimizer as optimizer,
        passes as passes,
        probability as probability,
        profiler as profiler,
        quantization as quantization,
        recordio as recordio,
        registry as registry,
        runtime as runtime,
        sym as sym,
        test_utils as test_utils,
        util as util,
        viz as viz,
    )
    from minigluon.nn import initializer as initializer
    from minigluon.train import kvstore as kvstore, lr_scheduler as lr_scheduler

    init = initializer
    kv = kvstore
    ndarray = nd
    numpy = np
    numpy_extension = npx
    symbol = sym
else:
    __getattr__ = aliases.submodules_of(__name__)

__dir__ = _offering(
    __name__,
    """amp autograd base compat contrib data debug device engine error executor gluon image init
    initializer io kv kvstore log lr_scheduler model model_zoo nd nn np npx optimizer passes
    probability profiler quantization random recordio registry runtime sym test_utils util viz""",
)

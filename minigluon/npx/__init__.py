"""What NumPy lacks: neural-network operators, devices and files."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.core.device import (
    Device as Device,
    cpu as cpu,
    current_device as current_device,
    gpu as gpu,
    num_gpus as num_gpus,
)
from minigluon.core.introspection import offering as _offering
from minigluon.core.keywords import explain_keywords as _explain_keywords
from minigluon.npx import file_forms as _file_forms, image as image, random as random
from minigluon.npx.activations import *
from minigluon.npx.arrays import *
from minigluon.npx.attention import *
from minigluon.npx.control_flow import *
from minigluon.npx.detection import *
from minigluon.npx.files import *
from minigluon.npx.integer_gemm import *
from minigluon.npx.layers import *
from minigluon.npx.norms import *
from minigluon.npx.quantized import *
from minigluon.npx.random import (
    scalar_poisson as scalar_poisson,
    seed as seed,
    tensor_poisson as tensor_poisson,
)
from minigluon.npx.resampling import *
from minigluon.npx.selection import *
from minigluon.npx.settings import *
from minigluon.npx.windows import *

__dir__ = _offering(__name__, "image random")


if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "utils")
_explain_keywords(__name__)

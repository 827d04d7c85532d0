"""What NumPy lacks: neural-network operators, devices and files."""

from minigluon.core.device import (
    Device as Device,
    cpu as cpu,
    current_device as current_device,
    gpu as gpu,
    num_gpus as num_gpus,
)
from minigluon.core.introspection import offering as _offering
from minigluon.npx import file_forms as _file_forms, random as random
from minigluon.npx.activations import *
from minigluon.npx.arrays import *
from minigluon.npx.attention import *
from minigluon.npx.control_flow import *
from minigluon.npx.detection import *
from minigluon.npx.files import *
from minigluon.npx.layers import *
from minigluon.npx.norms import *
from minigluon.npx.quantized import *
from minigluon.npx.selection import *
from minigluon.npx.settings import *
from minigluon.npx.windows import *
from minigluon.random import seed as seed

__dir__ = _offering(__name__, "random")

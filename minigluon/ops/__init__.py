"""What each operator means: its type rule, NumPy reference and gradient. A file per family."""

from minigluon.ops import (
    activation,
    convolution,
    creation,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    quantized,
    random,
    reduction,
    shape,
)

__all__ = [
    "activation",
    "convolution",
    "creation",
    "elementwise",
    "indexing",
    "linear",
    "normalization",
    "pooling",
    "quantized",
    "random",
    "reduction",
    "shape",
]

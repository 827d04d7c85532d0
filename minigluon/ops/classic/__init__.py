"""The operators of MXNet 1.x, which `mx.nd`, `mx.sym` and most symbol files use.

Each is another spelling of an operator that we have, or a composite of ours. They differ from
NumPy's in three habits: a result keeps its input's dtype, comparisons and positions included; no
result has zero dimensions; and a 0 in a shape means "as it was".
"""

from minigluon.ops.classic import (
    color,
    densities,
    elementwise,
    fourier,
    indexing,
    integer_gemm,
    layers,
    linalg,
    patches,
    position_sensitive,
    proposals,
    random,
    reduction,
    resize,
    shape,
)

"""Which operators treat each element on its own, for the passes that look for chains of them."""

from __future__ import annotations

import functools

from minigluon.core.op import Op
from minigluon.core.registry import OPS
from minigluon.ops import classic, elementwise  # noqa: F401 (registers the operators of 1.x)

_ACTIVATIONS = (
    "relu sigmoid softrelu softsign log_sigmoid mish leaky_relu elu selu gelu smooth_l1"
    " classic_hard_sigmoid classic_rsqrt classic_rcbrt classic_elemwise_div"
)


@functools.cache
def pointwise() -> frozenset[Op]:
    """Those whose result at each place follows from their inputs there, and from nothing else."""
    basic = {op for op in vars(elementwise).values() if isinstance(op, Op) and not op.view}
    with_numbers = {op for op in OPS.values() if op.name.endswith("_scalar")}
    named = {OPS[name] for name in _ACTIVATIONS.split()}
    return frozenset(basic | with_numbers | named)

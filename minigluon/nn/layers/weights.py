"""Parameters whose shapes follow from a layer's first input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.dispatch import check_arrays
from minigluon.core.op import AnyOp, Attrs
from minigluon.nn.parameter import Parameter


def deferred(name: str, shape: Any, init: Any, **options: Any) -> Parameter:
    return Parameter(name, shape=shape, init=init, allow_deferred_init=True, **options)


def data_of(param: Parameter | None) -> ndarray | None:
    return None if param is None else param.data()


def settle_shapes(op: AnyOp, x: ndarray, params: Sequence[Parameter | None], attrs: Attrs) -> None:
    """Give `params` the shapes that `op` needs of the inputs that follow `x`."""
    assert op.weights is not None
    check_arrays(op, [x])
    for param, shape in zip(params, op.weights(x.type.shape, **op.attrs | attrs), strict=True):
        if param is not None and not param.has_shape:
            param.shape = shape

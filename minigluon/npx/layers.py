"""The operators behind the dense, embedding and dropout layers."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, call, ndarray
from minigluon.core.errors import ShapeError, UnsupportedError, check_choice
from minigluon.core.types import as_dtype
from minigluon.npx.faces import biases, into, sizes, takes_out

__all__ = ["dropout", "embedding", "fully_connected"]


@takes_out
def fully_connected(
    x: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    num_hidden: int | None = None,
    no_bias: bool = True,
    flatten: bool = True,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """x Wᵀ + b, over all axes but the first, or without `flatten` over the last.

    As in MXNet, a bias is added only with `no_bias=False`.
    """
    units = weight.type.shape[0] if num_hidden is None else as_attribute(num_hidden)
    return into(
        out,
        call(
            "fully_connected",
            x,
            weight,
            *biases(bias, no_bias),
            num_hidden=units,
            no_bias=no_bias,
            flatten=flatten,
        ),
    )


@takes_out
def dropout(
    data: ndarray,
    p: float = 0.5,
    mode: str = "training",
    axes: Any = None,
    cudnn_off: bool = False,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Zeroes each element with probability `p` and scales the rest up, in "training" or "always".

    One choice serves all along `axes`. `cudnn_off` has no effect.
    """
    check_choice("mode", mode, "training", "always")
    return into(out, call("dropout", data, p=p, mode=mode, axes=sizes(axes)))


@takes_out
def embedding(
    data: ndarray,
    weight: ndarray,
    input_dim: int | None = None,
    output_dim: int | None = None,
    dtype: Any = "float32",
    sparse_grad: bool = False,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The rows of `weight` at the indices in `data`, which are clipped to its range.

    The result has the weight's dtype, so `dtype` has no effect.
    """
    as_dtype(dtype)
    if sparse_grad:
        raise UnsupportedError("gradients are always dense; pass sparse_grad=False")
    if weight.ndim != 2:
        raise ShapeError(f"embedding: the weight has shape {weight.type.shape}; expected a matrix")
    rows, columns = weight.type.shape
    return into(
        out,
        call(
            "embedding", data, weight, input_dim=input_dim or rows, output_dim=output_dim or columns
        ),
    )

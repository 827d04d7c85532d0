"""Functions that 2.0 has dropped, or given other arguments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from minigluon import nd, quantization, random, sym
from minigluon.compat.v1.adapters import adopt
from minigluon.compat.v1.mode import is_np_shape, plainly
from minigluon.core.errors import check_choice
from minigluon.core.files import PathLike
from minigluon.nn import SymbolBlock
from minigluon.npx.faces import into
from minigluon.quantization.calibration import Batches


def seed(seed_state: int, ctx: Any = "all") -> None:
    """Fix all that follows. `ctx` has no effect: one generator serves all devices."""
    random.seed(seed_state)


def save(file: PathLike, arr: Any) -> None:
    """`npx.save`, which in 1.x is `nd.save`: it takes an array, a list or a dict."""
    nd.save(file, arr)


def load(file: PathLike) -> Any:
    """`npx.load`: the list or dict of arrays in a file."""
    return plainly(nd.load(file))


def dynamic_unroll(
    cell: Any,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> Any:
    """`cell.unroll` over all steps of an array, with dropout masks that the steps share."""
    axis = layout.index("T")
    inputs = nd.Dropout(inputs, drop_inputs, axes=(axis,)) if drop_inputs else inputs
    outputs, states = cell.unroll(
        inputs.shape[axis], inputs, begin_state, layout, True, valid_length
    )
    return nd.Dropout(outputs, drop_outputs, axes=(axis,)) if drop_outputs else outputs, states


class CachedOp:
    """A symbol as a compiled function of its variables, in the order of `list_inputs`.

    `flags` tune MXNet's executor, and have no effect.
    """

    def __init__(self, sym: Any, flags: Any = ()) -> None:
        self._block = SymbolBlock(sym, sym.list_inputs())

    def __call__(self, *args: Any, out: Any = None) -> Any:
        return into(out, self._block(*args))


def getnnz(data: Any, axis: int | None = None) -> Any:
    """The number of values that a CSR matrix stores; with `axis=1`, in each row."""
    check_choice("the storage type", data.stype, "csr")
    check_choice("axis", axis, None, 1)
    return data.indptr[-1:] if axis is None else data.indptr[1:] - data.indptr[:-1]


sparse_embedding = functools.partial(nd.Embedding, sparse_grad=True)
sparse_embedding_symbol = functools.partial(sym.Embedding, sparse_grad=True)


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether a parameter's `shape` has all its sizes."""
    if shape is None:
        return False
    return -1 not in shape if is_np_shape() else bool(shape) and 0 not in shape


def quantize_net(
    network: Any,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    *,
    num_calib_examples: int | None = None,
    **options: Any,
) -> Any:
    """As in 2.0. `num_calib_examples` limits the calibration data, rounded up to whole batches."""
    if num_calib_examples is not None and options.get("calib_data") is not None:
        batches = []
        for fields in Batches(options["calib_data"], None):
            batches.append(fields)
            if (num_calib_examples := num_calib_examples - len(fields[0])) <= 0:
                break
        options["calib_data"] = batches
    return adopt(quantization.quantize_net(network, quantized_dtype, quantize_mode, **options))


quantize_net_v2 = quantize_net

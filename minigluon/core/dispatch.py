"""Dispatch: every operator call is traced into a graph, or computed and put on the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as onp

from minigluon.core import tape
from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import CPU, HOST, UNCOMMITTED, Device, current_device, resolve_device
from minigluon.core.errors import DeviceError, DTypeError
from minigluon.core.registry import BACKENDS, GPUS
from minigluon.core.state import modes, state
from minigluon.core.types import ArrayType, Data, DType, memory_of, type_of

if TYPE_CHECKING:
    from minigluon.core.op import AnyOp, Attrs

# Checking a call costs more than a small operation does, so type inference is cached.
_result_dtypes: dict[tuple[object, ...], list[DType]] = {}
_routine: dict[object, DType] = {}  # the calls that are just one function of NumPy's
_MAX_CACHED = 8192
_as_data = onp.asarray


def apply(op: AnyOp, /, *inputs: ndarray, **attrs: object) -> Any:
    """Apply `op` to arrays, giving an array or, if it has `outputs`, a tuple of them."""
    for array in inputs:
        if type(array) is not ndarray:  # rules are written for NumPy's meanings, not mx.nd's
            check_arrays(op, inputs)
            inputs = tuple([each.as_np_ndarray() for each in inputs])
            break
    if op.attrs:
        attrs = op.attrs | attrs
    if (amp := state.amp) is not None:
        with modes(amp=None):  # a decomposition is not converted, as in a graph that keeps it whole
            return apply(op, *amp.prepare(op, inputs, attrs), **attrs)
    if GPUS and inputs and state.trace is None:
        device, inputs = _on_one_device(op, inputs)
        if device.memory != current_device().memory:
            with device:  # for the arrays that its rules make
                return apply(op, *inputs, **attrs)
    if op.in_training is not None and state.training:
        with modes(training=False):
            result = op.in_training(*inputs, **attrs)
        if result is not None:
            return result
    if state.trace is not None:
        return state.trace.apply(op, inputs, attrs)
    arrays = [*map(memory_of, inputs)]
    device = inputs[0]._storage.device if inputs else resolve_device()
    key = (op, *attrs.values(), *map(type_of, arrays)) if op.compute and not GPUS else None
    if (dtype := _routine.get(key)) is not None:
        assert op.compute is not None
        result = wrap(_as_data(op.compute(*arrays, **attrs), dtype), Storage(device))
        if state.recording:
            tape.record_operator(op, attrs, inputs, (result,))
        return result
    backend = BACKENDS[device.memory]
    is_large = op in backend.eager and (
        None if state.reference else backend.eager[op](arrays, attrs)
    )
    if is_large and not tape.follows_integers(inputs):
        return op.bare(backend.run(op, inputs, attrs))
    if op.infer is None:
        assert op.formula is not None
        return op.formula(*inputs, **attrs)

    if device.memory != HOST:
        result = GPUS[device.memory].evaluate(op, arrays, attrs)
    else:
        result = evaluate(op, arrays, attrs)
        if key and is_large is False and op.outputs is None and not op.view:
            if len(_routine) > _MAX_CACHED:
                _routine.clear()
            _routine[key] = result.dtype
        # A large `reshape` may have copied already.
        is_view = op.view and (result.size < tape.LARGE or onp.may_share_memory(result, arrays[0]))
        if is_view and not state.shares_views:
            result = result.copy("K")
    if op.outputs is None:
        result = wrap(result, Storage(device))
        results: tuple[ndarray, ...] = (result,)
    else:
        result = results = tuple([wrap(data, Storage(device)) for data in result])
    if state.recording:
        tape.record_operator(op, attrs, inputs, results)
    return result


def is_movable(array: ndarray) -> bool:
    """Whether an operand follows the others to their device."""
    return not array.ndim or array.device is UNCOMMITTED


def _on_one_device(op: AnyOp, inputs: tuple[ndarray, ...]) -> tuple[Device, tuple[ndarray, ...]]:
    """Find a call's device, and move the inputs there that may be moved."""
    devices = {x._storage.device.memory: x._storage.device for x in inputs}
    if len(devices) == 1:
        return inputs[0]._storage.device, inputs
    firm = {x.device.memory: x.device for x in inputs if not is_movable(x)}
    if len(firm) > 1:
        raise DeviceError(
            f"{op.name} got arrays on {' and '.join(map(str, firm.values()))}; move them to one "
            "device with x.to_device(...), and a block's parameters with block.reset_device(...)"
        )
    device = next(iter(firm.values())) if firm else devices[max(devices)]  # a GPU
    return device, tuple([x.to_device(device) for x in inputs])


def evaluate(op: AnyOp, arrays: Sequence[Data], attrs: Attrs) -> Any:
    """Check and compute `op` on NumPy arrays."""
    key = (op, *attrs.values()) if attrs else (op,)
    for data in arrays:
        key += (data.shape, data.dtype)
    dtypes = _result_dtypes.get(key)
    if dtypes is None:
        if len(_result_dtypes) > _MAX_CACHED:
            _result_dtypes.clear()
        given = [ArrayType(data.shape, data.dtype) for data in arrays]
        dtypes = _result_dtypes[key] = [kind.dtype for kind in op.result_types(given, attrs)]

    if op.compute is None:
        result = _compute_decomposition(op, arrays, attrs)
    else:
        result = op.compute(*arrays, **attrs) if attrs else op.compute(*arrays)
    if op.outputs is None:
        return _as_data(result, dtypes[0])
    return tuple([_as_data(data, dtype) for data, dtype in zip(result, dtypes, strict=True)])


def _compute_decomposition(op: AnyOp, arrays: Sequence[Data], attrs: Attrs) -> Any:
    assert op.formula is not None
    with modes(recording=False, training=False, trace=None), CPU:
        result = op.formula(*map(wrap, arrays), **attrs)
    return op.bare([array._data for array in op.results(result)])


def check_arrays(op: AnyOp, inputs: Sequence[object]) -> None:
    """Raise unless all inputs are minigluon arrays."""
    for array in inputs:
        if not isinstance(array, ndarray):
            kind = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
            raise DTypeError(
                f"{op.name} expected a minigluon array, got {kind}; convert it with mx.np.array"
            ) from None

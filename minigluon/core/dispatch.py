"""Dispatch: every operator call is traced into a graph, or computed and put on the tape."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as onp

from minigluon.core import tape
from minigluon.core.array import Storage, ndarray, wrap
from minigluon.core.device import CPU, HOST, UNCOMMITTED, Device, current_device, resolve_device
from minigluon.core.errors import DeviceError, DTypeError
from minigluon.core.registry import BACKENDS, GPUS
from minigluon.core.replay import Replays, key_of, shared
from minigluon.core.state import modes, state
from minigluon.core.types import ArrayType, Data, DType, memory_of

if TYPE_CHECKING:
    from minigluon.core.op import AnyOp, Attrs

# Checking a call costs more than a small operation does, so type inference is cached.
_result_dtypes: dict[tuple[object, ...], list[DType]] = {}
# For small calls of one kind: a function of NumPy arrays, its result's dtype, and their VJPs.
_routines: dict[object, tuple[Callable[..., Data], DType | None, Replays | None]] = {}
_MAX_CACHED = 8192
_ONLY_ARRAYS = frozenset([ndarray])
_as_data = onp.asarray


def apply(op: AnyOp, /, *inputs: ndarray, **attrs: object) -> Any:
    """Apply `op` to arrays, giving an array or, if it has `outputs`, a tuple of them."""
    if op.attrs:
        attrs = op.attrs | attrs
    if state.trace is None and state.amp is None and not GPUS:
        key, arrays = _key_of(op, attrs) if attrs else (op,), []
        for array in inputs:
            if type(array) is not ndarray:
                break
            arrays.append(data := array._data)
            key += data.shape, data.dtype
        else:
            routine, recording = _routines.get(key), state.recording
            if (
                routine is None
                or (recording and op.infer is None)
                or (op.in_training and state.training)
            ):
                return _apply_in_full(op, inputs, attrs, key)
            compute, dtype, vjps = routine
            data = compute(*arrays, **attrs) if attrs else compute(*arrays)
            device = inputs[0]._storage.device if inputs else resolve_device()
            result = wrap(_as_data(data, dtype), Storage(device))
            if recording:
                tape.record_operator(op, attrs, inputs, (result,), vjps)
            return result
    return _apply_in_full(op, inputs, attrs, None)


def _key_of(op: AnyOp, attrs: Attrs) -> tuple[object, ...]:
    """A primitive gets each call's own attributes, but a replay has those of the traced call."""
    return (op, *attrs.values()) if op.compute else (op, key_of(attrs))


def _apply_in_full(op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs, key: Hashable) -> Any:
    """Apply an operator, and give the calls with this `key` a routine if they can have one."""
    for array in inputs:
        if type(array) is not ndarray:  # rules are written for NumPy's meanings, not mx.nd's
            check_arrays(op, inputs)
            inputs = tuple([each.as_np_ndarray() for each in inputs])
            if state.trace is None and _ONLY_ARRAYS.issuperset(map(type, inputs)):
                return apply(op, *inputs, **attrs)
            break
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
    backend = BACKENDS[device.memory]
    is_large = op in backend.eager and (
        None if state.reference else backend.eager[op](arrays, attrs)
    )
    if is_large and not tape.follows_integers(inputs):
        return op.bare(backend.run(op, inputs, attrs))
    is_plain = key is not None and is_large is False and op.outputs is None
    if (
        is_plain
        and op.compute is None
        and op.is_built_in
        and arrays
        and (op.infer or not state.recording)
    ):
        _find_replay(op, arrays, attrs, key)
    if op.infer is None:
        assert op.formula is not None
        return op.formula(*inputs, **attrs)

    if device.memory != HOST:
        result = GPUS[device.memory].evaluate(op, arrays, attrs)
    else:
        result = evaluate(op, arrays, attrs)
        if is_plain and op.compute and not (op.view and result.size >= tape.LARGE):
            _keep(key, op, attrs, owning(op), result.dtype)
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


def _keep(
    key: Hashable, op: AnyOp, attrs: Attrs, compute: Callable[..., Data], dtype: DType | None = None
) -> None:
    if len(_routines) > _MAX_CACHED:
        _routines.clear()
    may_differ = any(type(x) is float and not x for x in attrs.values())  # in the sign of zero
    _routines[key] = compute, dtype, Replays() if op.is_built_in and not may_differ else None


def _find_replay(op: AnyOp, arrays: Sequence[Data], attrs: Attrs, key: Hashable) -> None:
    replay = shared.count(key, lambda *inputs: [decomposed(op, inputs, attrs)], arrays)
    if replay is not None and (replay.outputs[0] or 0) >= len(arrays):  # it is no input
        _keep(key, op, attrs, replay.result)


def decomposed(op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> ndarray:
    """Apply the decomposition of an operator with one result, and give that its declared dtype."""
    assert op.formula is not None
    result: ndarray = op.formula(*inputs, **attrs)
    if op.infer is None:
        return result
    (kind,) = op.result_types([array.type for array in inputs], attrs)
    return result.astype(kind.dtype, copy=False)


def owning(op: AnyOp) -> Callable[..., Data]:
    """Return a primitive's `compute`, made to copy a result that would be a view."""
    compute = op.compute
    assert compute is not None
    return (lambda *arrays, **attrs: onp.array(compute(*arrays, **attrs))) if op.view else compute


def is_movable(array: ndarray) -> bool:
    """Whether an operand follows the others to their device."""
    return not array.ndim or array.device is UNCOMMITTED


def _on_one_device(op: AnyOp, inputs: Sequence[ndarray]) -> tuple[Device, Sequence[ndarray]]:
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

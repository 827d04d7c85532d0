"""Checks of symbols, blocks and optimizers.

A `location` holds a symbol's arguments, as a list in their order or as a dict by name.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as onp

from minigluon import autograd, nd, np, npx
from minigluon.core import tree
from minigluon.core.arguments import listed
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.types import Data, Shape
from minigluon.nn import Block, initializer
from minigluon.test_utils.comparisons import assert_almost_equal, compare_ndarray_tuple
from minigluon.test_utils.inputs import rand_ndarray

# fmt: off
__all__ = [
    "check_gluon_hybridize_consistency", "check_numeric_gradient", "check_speed",
    "check_symbolic_backward", "check_symbolic_forward", "compare_optimizer", "numeric_grad",
    "same_symbol_structure",
]
# fmt: on


def _by_name(names: Sequence[str], values: Any) -> dict[str, Any]:
    if isinstance(values, Mapping):
        return dict(values)
    if len(values or ()) != len(names):
        raise ArgumentError(f"got {len(values or ())} arrays for {list(names)}")
    return dict(zip(names, values or (), strict=True))


def _bound(
    sym: Any, location: Any, aux_states: Any, ctx: Device | None, dtype: Any, grad_req: Any = "null"
) -> Any:
    """An executor on copies. Floats, and what is no array yet, become `dtype`."""

    def copied(names: Sequence[str], values: Any) -> dict[str, Any]:
        arrays = {}
        for name, value in _by_name(names, values).items():
            is_kept = dtype == "asnumpy" or (hasattr(value, "stype") and value.dtype.kind != "f")
            arrays[name] = nd.array(onp.asarray(value), ctx, value.dtype if is_kept else dtype)
        return arrays

    args = copied(sym.list_arguments(), location)
    states = copied(sym.list_auxiliary_states(), aux_states)
    grads = {name: nd.zeros_like(array) for name, array in args.items()}
    return sym.bind(ctx, args, grads, grad_req, states)


def check_symbolic_forward(
    sym: Any,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Device | None = None,
    equal_nan: bool = False,
    dtype: Any = onp.float32,
) -> list[Any]:
    """Return the outputs in predict mode, and raise unless they are the `expected` ones."""
    outputs: list[Any] = _bound(sym, location, aux_states, ctx, dtype).forward()
    wanted = _by_name(sym.list_outputs(), expected)
    for name, output in zip(sym.list_outputs(), outputs, strict=True):
        assert_almost_equal(output, wanted[name], rtol, atol, (name, "the expected"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Any,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Device | None = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = onp.float32,
) -> dict[str, Any]:
    """Return the gradients by name, and raise unless they are the `expected` ones.

    `grad_stypes` has no effect: a symbol's gradients are dense.
    """
    executor = _bound(sym, location, aux_states, ctx, dtype, grad_req)
    outputs = executor.forward(is_train=True)
    heads = out_grads and _by_name(sym.list_outputs(), out_grads).values()
    pairs = zip(heads or (), outputs, strict=False)
    executor.backward([nd.array(dy, ctx, y.dtype) for dy, y in pairs] or None)
    found: dict[str, Any] = executor.grad_dict
    for name, gradient in _by_name(sym.list_arguments(), expected).items():
        if found[name] is not None:
            names = f"the gradient of {name}", "the expected"
            assert_almost_equal(found[name], gradient, rtol, atol, names, equal_nan)
    return found


def _differences(total: Callable[[], float], array: Any, step: float) -> Data:
    """The central differences of `total` by each element of an array that it reads."""
    values = array.asnumpy()
    slopes = onp.zeros(values.shape)
    for index in onp.ndindex(values.shape):
        for sign in (1, -1):
            moved = values.copy()
            moved[index] += sign * step / 2
            array[...] = moved
            slopes[index] += sign * total() / step
    array[...] = values
    return slopes


def numeric_grad(
    executor: Any,
    location: Mapping[str, Any],
    aux_states: Mapping[str, Any] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = onp.float32,
) -> dict[str, Data]:
    """Finite differences of the sum of the first output, by each float array of `location`."""

    def total() -> float:
        executor.copy_params_from({}, aux_states)
        return float(executor.forward(use_forward_train)[0].asnumpy().sum(dtype=float))

    arrays = {name: executor.arg_dict[name] for name in location}
    for name, array in arrays.items():
        array[...] = location[name]
    floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    return {name: _differences(total, array, eps).astype(dtype) for name, array in floats.items()}


def check_numeric_gradient(
    sym: Any,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Device | None = None,
    grad_stype_dict: Any = None,
    dtype: Any = onp.float32,
) -> None:
    """Raise unless the gradients of `grad_nodes`, or all, agree with finite differences.

    The differences are taken in float64. `grad_stype_dict` has no effect: gradients are dense.
    """
    names = list(grad_nodes or sym.list_arguments())
    requests = (
        dict(grad_nodes) if isinstance(grad_nodes, Mapping) else dict.fromkeys(names, "write")
    )
    executor = _bound(sym, location, aux_states, ctx, dtype, requests)
    heads = [nd.random.uniform(0.1, 1.1, y.shape, y.dtype, ctx) for y in executor.forward(True)]
    if not use_forward_train:
        executor.forward(False)
    executor.backward(heads)
    exact = _bound(sym, location, aux_states, ctx, "float64")

    def total() -> float:
        pairs = zip(exact.forward(use_forward_train), heads, strict=True)
        return float(sum((y.asnumpy() * dy.asnumpy()).sum() for y, dy in pairs))

    for name in names:
        if (found := executor.grad_dict[name]) is not None and found.dtype.kind == "f":
            slopes = _differences(total, exact.arg_dict[name], numeric_eps or 1e-6)
            labels = f"the gradient of {name}", "finite differences"
            assert_almost_equal(found, slopes, rtol, atol, labels)


def check_speed(
    sym: Any,
    location: Any = None,
    ctx: Device | None = None,
    N: int = 20,
    grad_req: Any = None,
    typ: str = "whole",
    **shapes: Shape,
) -> float:
    """The mean seconds of a "forward" pass, or a "whole" one with `backward`.

    Without a `location`, the inputs are random arrays of the given shapes.
    """
    check_choice("typ", typ, "whole", "forward")
    given = {} if location is None else _by_name(sym.list_arguments(), location)
    shapes |= {name: value.shape for name, value in given.items()}
    executor = sym.simple_bind(ctx, grad_req or "write", **shapes)
    for name, array in executor.arg_dict.items():
        array[...] = given[name] if name in given else rand_ndarray(array.shape, ctx=ctx)
    starts = []
    for _ in range(N + 1):  # the first pass compiles
        starts.append(time.perf_counter())
        outputs = executor.forward(is_train=typ == "whole")
        if typ == "whole":
            executor.backward(outputs)
        npx.waitall()
    return (time.perf_counter() - starts[1]) / N


def same_symbol_structure(sym1: Any, sym2: Any) -> bool:
    """Whether two symbols have the same operators in the same order."""
    first, second = ([node["op"] for node in json.loads(x.tojson())["nodes"]] for x in (sym1, sym2))
    return first == second


def check_gluon_hybridize_consistency(
    net_builder: Callable[[], Block],
    data_l: Sequence[Any],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """Raise unless a block gives the same hybridized as not, and as `numpy_func` gives."""
    net, passes = net_builder(), []
    net.initialize(initializer.Uniform())
    for is_hybridized in (False, True):
        net.hybridize(is_hybridized)
        inputs = [np.array(x, x.dtype) for x in data_l]
        for x in inputs:
            x.attach_grad("write" if test_grad and x.dtype.kind == "f" else "null")
        with autograd.record():
            outputs = tree.flatten(net(*inputs))[0]
        if test_grad:
            autograd.backward(outputs)
        passes.append((*outputs, *(x.grad for x in inputs)))
    compare_ndarray_tuple(passes[0], passes[1], rtol, atol)
    if numpy_func is not None:
        expected = listed(numpy_func(*map(onp.asarray, data_l)))
        compare_ndarray_tuple(tuple(outputs), tuple(expected), rtol, atol)


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shapes: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
) -> None:
    """Raise unless two optimizers take the same step from random weights of a shape, or of several.

    The second gets them in the given storage types.
    """
    for index, shape in enumerate(shapes if isinstance(shapes, list) else [shapes]):
        weight = rand_ndarray(shape, w_stype, 1, dtype)
        grad = rand_ndarray(shape, g_stype, dtype=dtype)
        steps = []
        dense = weight.tostype("default"), grad.tostype("default")
        for optimizer, (w, g) in ((opt1, dense), (opt2, (weight, grad))):
            state = optimizer.create_state_multi_precision(index, w)
            optimizer.update_multi_precision([index], [w], [g], [state])
            steps.append((w, state if compare_states else None))
        compare_ndarray_tuple(steps[0], steps[1], rtol, atol)

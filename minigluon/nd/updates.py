"""The update operators, of which optimizers written for MXNet are made.

Each overwrites its states and returns the new weight, which `out=weight` stores. An `mp_` operator
works on a float32 copy of the weight, its last array. A `multi_` one serves several weights.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter
from typing import Any, TypeAlias

import numpy as onp

from minigluon import np
from minigluon.core.arguments import listed
from minigluon.core.array import deliver, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.state import modes
from minigluon.graph.faces import plain
from minigluon.nd import update_rules as rules
from minigluon.nd.calls import Functions
from minigluon.nd.ndarray import face

Rule: TypeAlias = Callable[..., rules.Updated]

# With a row-sparse gradient these leave the other rows alone; the first three unless told not to.
_LAZY_BY_CHOICE = "sgd", "sgd_mom", "adam"
_LAZY = *_LAZY_BY_CHOICE, "ftrl", "adagrad", "group_adagrad"


@functools.cache
def _count_arrays(rule: Rule) -> int:
    return sum(each.annotation == "ndarray" for each in inspect.signature(rule).parameters.values())


def _run(
    rule: Rule, arrays: Sequence[Any], out: Any, lazy_update: bool = True, **options: Any
) -> Any:
    """Apply a rule. One array more than it takes is the float32 copy of the weight."""
    count = _count_arrays(rule)
    (weight, grad, *states), master = arrays[:count], arrays[count:]
    if weight.shape != grad.shape:
        raise ShapeError(f"the weight has shape {weight.shape}, and its gradient {grad.shape}")
    with modes(recording=False), weight.device:
        w, *old = map(plain, (*(master or [weight]), *states))
        g = plain(grad).astype(w.dtype, copy=False)
        new = rule(w, g, *old, **{name: plain(value) for name, value in options.items()})
        if lazy_update and rule.__name__ in _LAZY and getattr(grad, "stype", None) == "row_sparse":
            rows, kept = plain(grad.indices), [x.copy() for x in (w, *old)]
            for target, values in zip(kept, new, strict=True):
                target[rows] = values[rows]
            new = tuple(kept)
        for target, values in zip(states, new[1:], strict=False):
            deliver(values, target)
        if rule is rules.lamb_phase1:  # its result is no weight
            return face(new[0]) if out is None else deliver(new[0], out)
        for target in master:
            deliver(new[0], target)
        return face(new[0].astype(weight.dtype)) if out is None else deliver(new[0], out)


def operator_of(rule: Rule, mixed: bool = False) -> Callable[..., Any]:
    """Make the operator for one weight. With `mixed`, it is the `mp_` form."""
    parameters, count = list(inspect.signature(rule).parameters.values()), _count_arrays(rule)
    parameters[count:count] = [Parameter("weight32", Parameter.POSITIONAL_OR_KEYWORD)] * mixed
    last = {"lazy_update": True} if rule.__name__ in _LAZY_BY_CHOICE else {}
    parameters += [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default)
        for name, default in (last | {"out": None, "name": None}).items()
    ]
    signature = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])

    def update(*args: Any, **kwargs: Any) -> Any:
        options = signature.bind(*args, **kwargs).arguments
        arrays = [options.pop(each.name) for each in parameters[: count + mixed]]
        options.pop("name", None)
        return _run(rule, arrays, options.pop("out", None), **options)

    vars(update)["__signature__"], update.__doc__ = signature, inspect.getdoc(rule)
    return update


def _run_each(
    rule: Rule, groups: Iterable[Sequence[Any]], out: Any, each: dict[str, Any], **options: Any
) -> Any:
    """Apply a rule to each group of arrays, with its own item of the lists in `each`."""
    groups = list(groups)
    columns = {name: onp.ravel(values).tolist() for name, values in each.items()}
    columns["out"] = [None] * len(groups) if out is None else listed(out)
    for name, column in columns.items():
        if len(column) != len(groups):
            raise ArgumentError(f"got {len(column)} values of {name} for {len(groups)} weights")
    results = [
        _run(rule, arrays, **dict(zip(columns, row, strict=True)), **options)
        for arrays, *row in zip(groups, *columns.values(), strict=True)
    ]
    return results[0] if len(results) == 1 else results


def _interleaved(rule: Rule, mixed: bool, preloaded: bool) -> Callable[..., Any]:
    width = _count_arrays(rule) + mixed

    def update(
        *data: Any, num_weights: int = 1, out: Any = None, name: str | None = None, **options: Any
    ) -> Any:
        if preloaded:
            data, (lrs, wds) = data[:-2], data[-2:]
        else:
            lrs, wds = options.pop("lrs", ()), options.pop("wds", ())
        if len(data) != num_weights * width:
            raise ArgumentError(
                f"got {len(data)} arrays; expected {width} for each of {num_weights}"
            )
        groups = (data[start : start + width] for start in range(0, len(data), width))
        return _run_each(rule, groups, out, {"lr": lrs, "wd": wds}, **options)

    rates = "followed by an array each of" if preloaded else "with the lists"
    update.__doc__ = (
        f"`{'mp_' * mixed}{rule.__name__}_update` for the arrays of one weight after another, "
        f"{rates} `lrs` and `wds`."
    )
    return update


def _listed(rule: Rule, mixed: bool) -> Callable[..., Any]:
    is_layerwise = rule in (rules.lamb, rules.lans)
    arrays = ["weights", "grads", "mean", "var", *["weights32"] * mixed]
    others = "step_count lrs wds" if is_layerwise else "rescale_grad lrs wds etas"
    singular = {"step_count": "t", "lrs": "lr", "wds": "wd", "etas": "eta"}
    signature = inspect.Signature(
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in (*arrays, *others.split())]
        + [Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None)]
        + [Parameter("options", Parameter.VAR_KEYWORD)]
    )

    def update(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        options, out = given.pop("options", {}), given.pop("out", None)
        for unused in ("name", "size", "num_tensors"):
            options.pop(unused, None)
        groups = zip(*(given.pop(name) for name in arrays), strict=True)
        each = {one: given.pop(name) for name, one in singular.items() if name in given}
        return _run_each(rule, groups, out, each, **given, **options)

    vars(update)["__signature__"] = signature
    update.__doc__ = (
        f"{inspect.getdoc(rule)}\n\nIt takes lists, with an item for each weight. `size` and "
        "`num_tensors` have no effect."
    )
    return update


def multi_lars(
    lrs: Any,
    weights_sum_sq: Any,
    grads_sum_sq: Any,
    wds: Any,
    eta: float,
    eps: float,
    rescale_grad: float = 1,
    out: Any = None,
) -> Any:
    """Each learning rate times eta ‖w‖ / (rescale_grad ‖g‖ + wd ‖w‖ + eps), unless a norm is 0."""
    w, g = np.sqrt(plain(weights_sum_sq)), np.sqrt(plain(grads_sum_sq))
    trust = np.where((w > 0) & (g > 0), eta * w / (rescale_grad * g + plain(wds) * w + eps), 1)
    return deliver(face(plain(lrs) * trust), out)


def reset_arrays(*data: ndarray, num_arrays: int) -> None:
    """Set all elements of the `num_arrays` arrays to 0."""
    if num_arrays != len(data):
        raise ArgumentError(f"num_arrays is {num_arrays}, for {len(data)} arrays")
    for array in data:
        array[...] = 0


def _family(
    make: Callable[..., Any], pattern: str, names: str, mixed: bool = True, **options: bool
) -> Functions:
    """Make the operators of some rules; with `mixed`, in their `mp_` form too."""
    found = {}
    for name in names.split():
        for is_mixed in (False, True)[: 1 + mixed]:
            stem, joint, phase = ("mp_" * is_mixed + name).partition("_phase")
            function = make(getattr(rules, name), is_mixed, **options)
            function.__name__ = function.__qualname__ = pattern.format(stem) + joint + phase
            found[function.__name__] = function
    return found


FUNCTIONS: Functions = {
    **_family(operator_of, "{}_update", "sgd sgd_mom nag_mom lamb_phase1 lamb_phase2"),
    **_family(operator_of, "{}_update", "signsgd signum adam rmsprop rmspropalex ftrl ftml", False),
    **_family(_interleaved, "multi_{}_update", "sgd sgd_mom", preloaded=False),
    **_family(_interleaved, "preloaded_multi_{}_update", "sgd sgd_mom", preloaded=True),
    "multi_lars": multi_lars,
    "reset_arrays": reset_arrays,
}
CONTRIB: Functions = {
    **_family(operator_of, "{}_update", "adamw adabelief"),
    **_family(operator_of, "{}_update", "group_adagrad", False),
    **_family(_listed, "multi_{}_update", "adamw adabelief lamb lans"),
}
SPARSE = _family(operator_of, "{}_update", "adagrad", False)

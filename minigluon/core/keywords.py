"""Errors for PyTorch's keyword arguments, which name ours."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, cast

from minigluon.core.introspection import Function

# For each of PyTorch's keywords, ours. The first that a function has is the one to name.
_OURS = {
    "affine": "scale",
    "approximate": "approximation",
    "attn_mask": "mask",
    "batch_first": "layout",
    "betas": "beta1",
    "bias": "use_bias",
    "collate_fn": "batchify_fn",
    "d_model": "units",
    "dim": "axis axes",
    "dim0": "axis1",
    "dim1": "axis2",
    "dim_feedforward": "hidden_size",
    "dims": "axes axis",
    "drop_last": "last_batch",
    "dropout_p": "dropout",
    "embed_dim": "units",
    "embedding_dim": "output_dim",
    "eps": "epsilon",
    "in_features": "in_units",
    "is_causal": "causal",
    "keepdim": "keepdims",
    "kernel_size": "pool_size",
    "lr": "learning_rate optimizer_params",
    "negative_slope": "alpha slope",
    "nhead": "num_heads",
    "num_embeddings": "input_dim",
    "num_features": "in_channels",
    "out_channels": "channels",
    "out_features": "units",
    "p": "rate",
    "stride": "strides",
    "weight_decay": "wd optimizer_params",
}
# Where the value changes too.
_ADVICE = {
    ("affine", "scale"): "scale= and center=",
    ("batch_first", "layout"): 'layout="NTC" for batch first',
    ("betas", "beta1"): "beta1= and beta2=",
    ("drop_last", "last_batch"): 'last_batch="discard"',
    ("lr", "optimizer_params"): 'optimizer_params={"learning_rate": ...}',
    ("weight_decay", "optimizer_params"): 'optimizer_params={"wd": ...}',
}
_WATCHED = {name for names in _OURS.values() for name in names.split()}


def _advice(error: TypeError, given: Iterable[str], function: Callable[..., Any]) -> str | None:
    """What to write for the keyword that `function` has refused, if it is one of PyTorch's."""
    theirs = next((x for x in given if f"unexpected keyword argument '{x}'" in str(error)), "")
    for ours in _OURS.get(theirs, "").split():
        if ours in inspect.signature(function).parameters:
            return (
                f"{theirs}= is PyTorch's spelling; write {_ADVICE.get((theirs, ours), ours + '=')}"
            )
    return None


def explaining(function: Function) -> Function:
    """Wrap a function, so that it says what to write in place of a keyword of PyTorch's."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if (advice := _advice(error, kwargs, function)) is None:
                raise
            is_constructor = function.__name__ == "__init__"
            name = type(args[0]).__name__ if is_constructor else function.__name__
            raise TypeError(f"{name}: {advice}") from None

    vars(call)["explains"] = True
    return cast("Function", call)


def _needs_wrapping(function: object) -> bool:
    if not isinstance(function, FunctionType) or "explains" in vars(function):
        return False
    code = inspect.unwrap(function).__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return function.__module__.startswith("minigluon.") and not _WATCHED.isdisjoint(names)


def explain_keywords(*namespaces: str | type) -> None:
    """Apply `explaining` to the functions and constructors of modules, by name, or of classes."""
    for each in namespaces:
        _wrap_members(sys.modules[each] if isinstance(each, str) else each)


def _wrap_members(namespace: object) -> None:
    wrapped: dict[object, Any] = {}  # a function may have several names
    for name, value in list(vars(namespace).items()):
        if name.startswith("_"):
            continue
        if _needs_wrapping(value):
            setattr(namespace, name, wrapped.setdefault(value, explaining(value)))
            home = vars(sys.modules[value.__module__])
            if home.get(own := value.__qualname__) is value:  # where `pickle` looks for it
                home[own] = wrapped[value]
        for base in value.__mro__ if isinstance(value, type) else ():
            if _needs_wrapping(vars(base).get("__init__")):
                base.__init__ = explaining(vars(base)["__init__"])  # type: ignore[misc]

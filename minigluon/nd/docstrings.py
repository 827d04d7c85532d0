"""The signatures and docstrings of the classic functions, from their rows and `Op` records."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from minigluon import np, npx
from minigluon.core.op import ANY_VALUE, REQUIRED, Attrs
from minigluon.formats.mxnet import spellings
from minigluon.nd import meanings
from minigluon.nd.table import Signature


def meaning(row: Signature) -> str:
    """What an operator computes: in words of its own, or those of our function for its `Op`."""
    if sampler := re.fullmatch(r"_(random|sample)_(\w+?)(_like)?", row.operator):
        kind, name, like = sampler.groups()
        if name in meanings.DISTRIBUTIONS:
            parameters = row.inputs if kind == "sample" else row.attributes
            text = f"Samples {meanings.DISTRIBUTIONS[name].format(*parameters)}."
            if kind == "sample":
                return f"{text} Each element of the parameters gets its own `shape` of them."
            return f"{text} They have the shape and dtype of `data`." if like else text
    op = spellings.by_name()[row.operator][0][0]
    if own := meanings.MEANINGS.get(row.operator) or meanings.MEANINGS.get(op.name):
        return own
    home = next(module for module in (npx, np, np.linalg) if hasattr(module, op.name))
    summary = (inspect.getdoc(getattr(home, op.name)) or "").split("\n\n")[0]
    if len(row.inputs) == 2:
        summary = summary.replace("x1", row.inputs[0]).replace("x2", row.inputs[1])
    if home is npx and row.attributes:
        return f"{summary}\n\nSee also `npx.{op.name}`."
    return summary


@functools.cache
def _description(row: Signature, extras: tuple[str, ...]) -> tuple[inspect.Signature, str]:
    forms = spellings.by_name()[row.operator]
    defaults: Attrs = {}
    for op, spelling in reversed(forms):
        defaults |= {name: value for name, value in op.attrs.items() if name not in spelling.fixed}
    if "val" in row.attributes:
        defaults["val"] = defaults.pop("value")
    defaults.pop("num_args", None)

    def shown(name: str, kind: Any) -> Parameter:
        default = defaults.get(name)
        return Parameter(name, kind, default=None if default is REQUIRED else default)

    ordered = row.inputs + row.attributes
    parameters = [
        Parameter(name[1:], Parameter.VAR_POSITIONAL)
        if name.startswith("*")
        else shown(name, Parameter.POSITIONAL_OR_KEYWORD)
        for name in ordered
    ]
    selecting = [name for _, spelling in forms for name in spelling.fixed if name.endswith("type")]
    named = [
        name for name in dict.fromkeys([*selecting, *defaults, *extras]) if name not in ordered
    ]
    parameters += [shown(name, Parameter.KEYWORD_ONLY) for name in named]

    first, spelling = forms[0]
    needed = [name for name in defaults if first.attrs.get(name, defaults[name]) is REQUIRED]
    unused = [
        name
        for name in row.attributes
        if spelling.tolerated.get(name) == ANY_VALUE and name not in (*defaults, "ctx")
    ]
    notes = [
        f"{label}: {', '.join(f'`{name}`' for name in names)}."
        for label, names in (("Required", needed), ("Without effect", unused))
        if names
    ]
    return inspect.Signature(parameters), f"{meaning(row)}\n\n{' '.join(notes)}".strip()


def describe(function: Callable[..., Any], row: Signature, apply: Callable[..., Any]) -> None:
    """Give a function its row's signature and text. It also takes the keywords of `apply`."""
    extras = tuple(apply.__kwdefaults__ or ())
    vars(function)["__signature__"], function.__doc__ = _description(row, extras)

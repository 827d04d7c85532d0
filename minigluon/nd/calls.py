"""What `mx.nd` and `mx.sym` share: reading a call, and making functions and methods."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as onp

from minigluon import np, npx
from minigluon.core.array import dtype_name
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError
from minigluon.core.op import ANY_VALUE, REQUIRED, AnyOp, Attrs
from minigluon.formats.mxnet import attributes, spellings
from minigluon.formats.mxnet.model import PLAIN_HINTS
from minigluon.nd import meanings, table
from minigluon.nd.table import Signature
from minigluon.npx.faces import VARIADIC, parse_call

Functions = dict[str, Callable[..., Any]]

NUMBERS = (int, float, onp.generic)
_OF_NUMBERS: Functions = {"maximum": max, "minimum": min, "power": pow}


@dataclass
class Call:
    """A call of a classic operator. `inputs` are by name, and None where they were left out."""

    operator: str
    op: AnyOp
    inputs: dict[str, Any]
    attrs: Attrs
    given: Attrs  # as a file would have them


def is_hint(key: str) -> bool:
    """Whether a keyword is a note on a symbol, such as `__layout__`, and no attribute."""
    return key in PLAIN_HINTS or (key.startswith("__") and key.endswith("__"))


def read_call(signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    _, operator, names, order = signature
    if names == VARIADIC:
        args += tuple(
            kwargs.pop(name) for name in ("data", "weight", "crop_like") if name in kwargs
        )
        is_bilinear = kwargs.get("sample_type") == "bilinear"
        names = ("data", "weight") if is_bilinear else names
        kwargs = {"num_args": 2 if is_bilinear else len(args)} | kwargs
    inputs, arguments = parse_call(operator, names, order, args, kwargs)
    given = {
        "value" if name == "val" else name: _attribute(name, value)
        for name, value in arguments.items()
        if value is not None or name == "axis"
    }
    op, attrs = spellings.resolve(operator, given, operator)
    for name in inputs.keys() & table.OPTIONAL.keys():
        if not table.OPTIONAL[name](attrs | given) and inputs.pop(name) is not None:
            raise ArgumentError(f"{operator} takes no {name} with the attributes {given}")
    return Call(operator, op, inputs, attrs, given)


def _attribute(name: str, value: Any) -> Any:
    if name.endswith("dtype"):
        return dtype_name(value)
    if isinstance(value, str):
        return attributes.from_mxnet(value)
    if isinstance(value, list | tuple | range):
        return tuple([_attribute(name, item) for item in value])
    if isinstance(value, onp.generic | onp.ndarray):
        return _attribute(name, value.tolist())
    if value is None or isinstance(value, int | float | Device):
        return value
    raise ArgumentError(f"{name} is {type(value).__name__}; expected numbers, text or a tuple")


def functions(apply: Callable[..., Any], signatures: dict[str, Signature]) -> Functions:
    """A function for each signature. `apply(signature, *args, **kwargs)` does the work."""

    def function(name: str, signature: Signature) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return apply(signature, *args, **kwargs)

        call.__name__ = call.__qualname__ = name
        describe(call, signature, apply)
        return call

    return {name: function(name, signature) for name, signature in signatures.items()}


def _operands(function: str, lhs: Any, rhs: Any, named: dict[str, Any]) -> tuple[Any, Any]:
    """Two operands, which some of MXNet's functions know by other names."""
    for first, second in (("left", "right"), ("base", "exp")):
        lhs, rhs = named.pop(first, lhs), named.pop(second, rhs)
    if named:
        raise TypeError(f"{function} takes lhs and rhs; got {', '.join(named)}")
    return lhs, rhs


def main_functions(apply: Callable[..., Any]) -> Functions:
    """The functions of `mx.nd` or of `mx.sym` itself."""

    def between(name: str, of_arrays: str, right: str, left: str) -> Callable[..., Any]:
        def call(lhs: Any = None, rhs: Any = None, **named: Any) -> Any:
            if named:
                return call(*_operands(name, lhs, rhs, named))
            if name in _OF_NUMBERS and isinstance(lhs, NUMBERS) and isinstance(rhs, NUMBERS):
                return _OF_NUMBERS[name](lhs, rhs)
            for array, number, stem in ((lhs, rhs, right), (rhs, lhs, left)):
                if isinstance(number, NUMBERS):
                    signature = Signature(f"_{stem}scalar", f"_{stem}_scalar", ("data",), ())
                    return apply(signature, array, scalar=number, is_int=isinstance(number, int))
            return apply(Signature(f"_{right}", of_arrays, ("lhs", "rhs"), ()), lhs, rhs)

        call.__name__ = call.__qualname__ = name
        summary = meaning(Signature(name, of_arrays, ("lhs", "rhs"), ()))
        call.__doc__ = f"{summary}\n\nThe operands broadcast, and either may be a number."
        return call

    def split_v2(
        ary: Any, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False, **more: Any
    ) -> Any:
        """Split into a number of equal parts, or at the listed positions."""
        indices_or_sections = _attribute("indices_or_sections", indices_or_sections)
        if isinstance(indices_or_sections, tuple):
            more["indices"] = (0, *indices_or_sections)
        else:
            more["sections"] = indices_or_sections
        signature = Signature("split_v2", "_split_v2", ("data",), ())
        return apply(signature, ary, axis=axis, squeeze_axis=squeeze_axis, **more)

    found = functions(apply, table.FUNCTIONS) | {"split_v2": split_v2}
    return found | {name: between(name, *row) for name, row in table.BETWEEN.items()}


def add_methods(cls: type, found: Functions, operands: Any) -> None:
    """Give a class Python's operators, for `operands`, and the functions that it has none for."""

    def operator(name: str, step: int = 1) -> Callable[..., Any]:
        def method(self: Any, other: Any) -> Any:
            if not isinstance(other, operands):
                return NotImplemented
            return found[name](*(self, other)[::step])

        return method

    def reshape(self: Any, *sizes: Any, **attrs: Any) -> Any:
        """Besides sizes: 0 copy, -1 infer, -2 copy the rest, -3 merge two, -4 split in two."""
        return found["reshape"](self, *(sizes if len(sizes) < 2 else [sizes]), **attrs)

    methods = {"reshape": reshape, "__neg__": found["negative"], "__abs__": found["abs"]}
    methods["split_v2"] = found["split_v2"]
    for special, name in (table.ARITHMETIC | table.COMPARISONS).items():
        methods[f"__{special}__"] = operator(name)
    for special, name in table.ARITHMETIC.items():
        methods[f"__r{special}__"] = operator(name, -1)
    for name, signature in table.FUNCTIONS.items():
        if name.islower() and signature.inputs and signature.inputs != VARIADIC:
            methods.setdefault(name, found[name])
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])


# The signatures and docstrings of the functions, from their rows and `Op` records.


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
    if (name := row.operator.removeprefix("_random_pdf_")) != row.operator:
        return meanings.DENSITY.format(name.replace("_", " ")) + " `beta` is a rate." * (
            name == "gamma"
        )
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

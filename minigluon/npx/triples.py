"""From the declaration of an INT8 operator to a function that calls it."""

from __future__ import annotations

import functools
import inspect
from typing import Any, NamedTuple, cast

from minigluon.core.arguments import as_attribute, as_number
from minigluon.core.array import dtype_name
from minigluon.core.errors import ArgumentError
from minigluon.core.introspection import Function
from minigluon.formats.mxnet import spellings
from minigluon.npx.faces import into, one_or_list, takes_out


class Row(NamedTuple):
    """An operator's inputs and attributes in the order of a call, and what it does."""

    inputs: str
    attributes: str
    summary: str

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The inputs by name, None where they are missing, and the other arguments."""
        names, order = self.inputs.split(), self.attributes.split()
        if names == ["*data"]:
            inputs = {f"arg{index}": array for index, array in enumerate(args)}
            return inputs, {"num_args": len(args) // 3} | kwargs
        if kwargs.get("no_bias") and len(args) <= 6 and all(x is not None for x in args):
            names = [name for name in names if "bias" not in name]  # the ranges close the gap
        given = dict(zip(names + order, args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs.keys():
            raise TypeError(f"got too many arguments, or one twice; expected {names + order}")
        given = {name: value for name, value in (given | kwargs).items() if value is not None}
        if given.get("no_bias"):
            names = [name for name in names if "bias" not in name]
        for name in given.keys() & {"out_type", "dtype"}:
            given[name] = given[name] if isinstance(given[name], str) else dtype_name(given[name])
        return {name: given.pop(name, None) for name in names}, given


ROWS: dict[str, Row] = {}


def _attribute(value: Any) -> Any:
    return as_attribute(value) if isinstance(value, list | tuple) else as_number(value)


def _row(declaration: Any) -> Row:
    """The inputs are the parameters that are declared as arrays."""
    inputs, attributes = [], []
    for name, parameter in inspect.signature(declaration).parameters.items():
        if parameter.annotation.startswith("ndarray"):
            inputs.append("*" * (parameter.kind is parameter.VAR_POSITIONAL) + name)
        elif name not in ("out", "name"):
            attributes.append(name)
    return Row(" ".join(inputs), " ".join(attributes), inspect.getdoc(declaration) or "")


def declared(declaration: Function) -> Function:
    """Make a declaration call the operator of its name, with the arguments of `Row.read`."""
    own = declaration.__name__
    row = ROWS[own] = _row(declaration)
    operator = f"_npx_{own}" if own == "quantized_reshape" else f"_contrib_{own}"

    @functools.wraps(declaration)
    def function(*args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        inputs, given = row.read(args, kwargs)
        for role, array in inputs.items():
            if array is None:
                raise ArgumentError(f"{own} needs an array for {role!r}")
        given = {key: _attribute(value) for key, value in given.items()}
        op, attrs = spellings.resolve(operator, given, own)
        return into(out, one_or_list(op.results(op(*inputs.values(), **attrs))))

    return takes_out(cast("Function", function))

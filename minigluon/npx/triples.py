"""From the declaration of an INT8 operator to a function that calls it."""

from __future__ import annotations

import functools
import inspect
from typing import Any, NamedTuple, cast

from minigluon.core.arguments import as_attribute, as_number
from minigluon.core.array import dtype_name
from minigluon.core.introspection import Function
from minigluon.formats.mxnet import spellings
from minigluon.npx.calls import VARIADIC, parse_call, require_inputs
from minigluon.npx.faces import into, one_or_list, takes_out


class Row(NamedTuple):
    """An operator's inputs and attributes in the order of a call, and what it does."""

    name: str
    inputs: tuple[str, ...]
    attributes: tuple[str, ...]
    summary: str

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Do `parse_call`, with the ranges and biases of INT8 operators."""
        names = self.inputs
        if names == VARIADIC:
            kwargs = {"num_args": len(args) // 3} | kwargs
        elif kwargs.get("no_bias") and len(args) <= 6 and all(x is not None for x in args):
            names = tuple(name for name in names if "bias" not in name)  # the ranges close the gap
        inputs, given = parse_call(self.name, names, self.attributes, args, kwargs)
        if given.get("no_bias"):  # a bias is then an unknown argument
            given |= {name: inputs.pop(name) for name in names if "bias" in name}
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"out_type", "dtype"}:
            given[name] = given[name] if isinstance(given[name], str) else dtype_name(given[name])
        return inputs, given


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
    return Row(declaration.__name__, (*inputs,), (*attributes,), inspect.getdoc(declaration) or "")


def declared(declaration: Function) -> Function:
    """Make a declaration call the operator of its name, with the arguments of `Row.read`."""
    own = declaration.__name__
    row = ROWS[own] = _row(declaration)
    operator = f"_npx_{own}" if own == "quantized_reshape" else f"_contrib_{own}"

    @functools.wraps(declaration)
    def function(*args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        inputs, given = row.read(args, kwargs)
        require_inputs(own, inputs)
        given = {key: _attribute(value) for key, value in given.items()}
        op, attrs = spellings.resolve(operator, given, own)
        return into(out, one_or_list(op.results(op(*inputs.values(), **attrs))))

    return takes_out(cast("Function", function))

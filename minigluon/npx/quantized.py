"""INT8 operators on MXNet's triples of integers, min and max; see docs/quantization.md.

`mx.nd.contrib` and `mx.sym.contrib` are made from the same table.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from minigluon.core.array import dtype_name
from minigluon.core.calling import as_attribute, as_number
from minigluon.core.errors import ArgumentError
from minigluon.formats import spellings
from minigluon.npx.faces import one_or_list, takes_out

_DATA, _CALIBRATED = "data min_data max_data", "min_calib_range max_calib_range"
_LAYER = "data weight bias min_data max_data min_weight max_weight min_bias max_bias"
_PAIR = "lhs rhs lhs_min lhs_max rhs_min rhs_max"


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


ROWS = {
    "quantize": Row("data min_range max_range", "out_type", "Floats as a triple of this range."),
    "quantize_v2": Row(
        "data",
        f"out_type {_CALIBRATED}",
        "Floats as a triple of the calibrated range, or else of their own.",
    ),
    "dequantize": Row("data min_range max_range", "out_type", "The floats of a triple."),
    "requantize": Row(
        "data min_range max_range",
        f"out_type {_CALIBRATED}",
        "An int32 triple as an 8-bit one of the calibrated range, or else of its values' own.",
    ),
    "quantized_conv": Row(
        _LAYER,
        "kernel stride dilate pad num_filter num_group workspace no_bias cudnn_tune cudnn_off"
        " layout",
        "A convolution's exact sums, as an int32 triple. `workspace` and `cudnn_*` have no effect.",
    ),
    "quantized_fully_connected": Row(
        _LAYER, "num_hidden no_bias flatten", "A dense layer's exact sums, as an int32 triple."
    ),
    "quantized_pooling": Row(
        _DATA,
        "kernel pool_type global_pool cudnn_off pooling_convention stride pad p_value"
        " count_include_pad layout output_size",
        "Max or average pooling in the same range. `cudnn_off` and `p_value` have no effect.",
    ),
    "quantized_act": Row(_DATA, "act_type", "ReLU in the same range."),
    "quantized_flatten": Row(_DATA, "", "A triple as a matrix with the same first axis."),
    "quantized_reshape": Row(_DATA, "shape reverse", "A triple in another shape."),
    "quantized_transpose": Row(_DATA, "axes", "A triple with its axes in another order."),
    "quantized_concat": Row(
        "*data", "dim", "Joins integers, each with a min and a max after all, in the widest range."
    ),
    "quantized_elemwise_add": Row(
        _PAIR, _CALIBRATED, "A sum: 8-bit in the calibrated range, or else int32."
    ),
    "quantized_elemwise_mul": Row(
        _PAIR,
        f"{_CALIBRATED} enable_float_output",
        "A product: floats if asked, int8 in the calibrated range, or else int32.",
    ),
    "quantized_batch_dot": Row(
        _PAIR,
        f"transpose_a transpose_b {_CALIBRATED} enable_float_output",
        "Matrix products: floats if asked, int8 in the calibrated range, or else int32.",
    ),
    "quantized_embedding": Row(
        "data weight min_weight max_weight",
        "input_dim output_dim dtype sparse_grad",
        "Rows of a quantized table. `dtype` and `sparse_grad` have no effect.",
    ),
    "quantized_batch_norm": Row(
        "data gamma beta moving_mean moving_var min_data max_data",
        f"eps momentum fix_gamma use_global_stats output_mean_var axis cudnn_off {_CALIBRATED}",
        "BatchNorm to int8 by the stored statistics, so `momentum` and `use_global_stats` have no"
        " effect.",
    ),
}


def _attribute(value: Any) -> Any:
    return as_attribute(value) if isinstance(value, list | tuple) else as_number(value)


def _function(name: str, operator: str, row: Row) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        inputs, given = row.read(args, kwargs)
        for role, array in inputs.items():
            if array is None:
                raise ArgumentError(f"{name} needs an array for {role!r}")
        given = {key: _attribute(value) for key, value in given.items()}
        op, attrs = spellings.resolve(operator, given, name)
        return one_or_list(op.results(op(*inputs.values(), **attrs)))

    parameter = inspect.Parameter
    if row.inputs != "*data":
        vars(function)["__signature__"] = inspect.Signature(
            [
                parameter(argument, parameter.POSITIONAL_OR_KEYWORD, default=None)
                for argument in f"{row.inputs} {row.attributes}".split()
            ]
        )
    function.__name__ = function.__qualname__ = name
    function.__doc__ = row.summary
    return takes_out(function)


_FUNCTIONS = {
    name: _function(name, f"_contrib_{name}", row)
    for name, row in ROWS.items()
    if name != "quantized_reshape"
}
_FUNCTIONS |= {f"contrib_{name}": _FUNCTIONS[name] for name in ("quantize", "quantize_v2")}
_FUNCTIONS["quantized_reshape"] = _function(
    "quantized_reshape",
    "_npx_quantized_reshape",
    ROWS["quantized_reshape"]._replace(attributes="newshape reverse order"),
)
globals().update(_FUNCTIONS)
__all__ = list(_FUNCTIONS)

"""INT8 operators on MXNet's triples of integers, min and max; see docs/quantization.md.

`declared` gives each declaration its body. `mx.nd.contrib` and `mx.sym.contrib` follow them too.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any, NamedTuple, cast

from minigluon.core.arguments import as_attribute, as_number
from minigluon.core.array import dtype_name, ndarray
from minigluon.core.introspection import Function
from minigluon.formats.mxnet import spellings
from minigluon.npx.faces import VARIADIC, into, one_or_list, parse_call, require_inputs, takes_out

# fmt: off
__all__ = [
    "contrib_quantize", "contrib_quantize_v2", "dequantize", "quantize", "quantize_v2",
    "quantized_act", "quantized_batch_dot", "quantized_batch_norm", "quantized_concat",
    "quantized_conv", "quantized_elemwise_add", "quantized_elemwise_mul", "quantized_embedding",
    "quantized_flatten", "quantized_fully_connected", "quantized_pooling", "quantized_reshape",
    "quantized_transpose", "requantize",
]
# fmt: on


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


@declared
def quantize(
    data: ndarray,
    min_range: ndarray,
    max_range: ndarray,
    out_type: Any = "uint8",
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """Floats as a triple of this range."""


@declared
def quantize_v2(
    data: ndarray,
    out_type: Any = "int8",
    min_calib_range: Any = None,
    max_calib_range: Any = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """Floats as a triple of the calibrated range, or else of their own."""


@declared
def dequantize(
    data: ndarray,
    min_range: ndarray,
    max_range: ndarray,
    out_type: Any = "float32",
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """The floats of a triple."""


@declared
def requantize(
    data: ndarray,
    min_range: ndarray,
    max_range: ndarray,
    out_type: Any = "int8",
    min_calib_range: Any = None,
    max_calib_range: Any = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """An int32 triple as an 8-bit one of the calibrated range, or else of its values' own."""


@declared
def quantized_conv(
    data: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    min_data: ndarray | None = None,
    max_data: ndarray | None = None,
    min_weight: ndarray | None = None,
    max_weight: ndarray | None = None,
    min_bias: ndarray | None = None,
    max_bias: ndarray | None = None,
    kernel: Any = None,
    stride: Any = (),
    dilate: Any = (),
    pad: Any = (),
    num_filter: Any = None,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: Any = None,
    cudnn_off: bool = False,
    layout: Any = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """A convolution's exact sums, as an int32 triple. `workspace` and `cudnn_*` have no effect."""


@declared
def quantized_fully_connected(
    data: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    min_data: ndarray | None = None,
    max_data: ndarray | None = None,
    min_weight: ndarray | None = None,
    max_weight: ndarray | None = None,
    min_bias: ndarray | None = None,
    max_bias: ndarray | None = None,
    num_hidden: Any = None,
    no_bias: bool = False,
    flatten: bool = True,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """A dense layer's exact sums, as an int32 triple."""


@declared
def quantized_pooling(
    data: ndarray,
    min_data: ndarray,
    max_data: ndarray,
    kernel: Any = (),
    pool_type: str = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: str = "valid",
    stride: Any = (),
    pad: Any = (),
    p_value: Any = None,
    count_include_pad: Any = None,
    layout: Any = None,
    output_size: Any = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """Max or average pooling in the same range. `cudnn_off` and `p_value` have no effect."""


@declared
def quantized_act(
    data: ndarray,
    min_data: ndarray,
    max_data: ndarray,
    act_type: str = "relu",
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """ReLU in the same range."""


@declared
def quantized_flatten(
    data: ndarray, min_data: ndarray, max_data: ndarray, *, out: Any = None, name: str | None = None
) -> Any:
    """A triple as a matrix with the same first axis."""


@declared
def quantized_reshape(
    data: ndarray,
    min_data: ndarray,
    max_data: ndarray,
    newshape: Any = None,
    reverse: bool = False,
    order: str = "C",
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """A triple in another shape."""


@declared
def quantized_transpose(
    data: ndarray,
    min_data: ndarray,
    max_data: ndarray,
    axes: Any = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """A triple with its axes in another order."""


@declared
def quantized_concat(*data: ndarray, dim: int = 1, out: Any = None, name: str | None = None) -> Any:
    """Joins integers, each with a min and a max after all, in the widest range."""


@declared
def quantized_elemwise_add(
    lhs: ndarray,
    rhs: ndarray,
    lhs_min: ndarray,
    lhs_max: ndarray,
    rhs_min: ndarray,
    rhs_max: ndarray,
    min_calib_range: Any = None,
    max_calib_range: Any = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """A sum: 8-bit in the calibrated range, or else int32."""


@declared
def quantized_elemwise_mul(
    lhs: ndarray,
    rhs: ndarray,
    lhs_min: ndarray,
    lhs_max: ndarray,
    rhs_min: ndarray,
    rhs_max: ndarray,
    min_calib_range: Any = None,
    max_calib_range: Any = None,
    enable_float_output: bool = False,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """A product: floats if asked, int8 in the calibrated range, or else int32."""


@declared
def quantized_batch_dot(
    lhs: ndarray,
    rhs: ndarray,
    lhs_min: ndarray,
    lhs_max: ndarray,
    rhs_min: ndarray,
    rhs_max: ndarray,
    transpose_a: bool = False,
    transpose_b: bool = False,
    min_calib_range: Any = None,
    max_calib_range: Any = None,
    enable_float_output: bool = False,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """Matrix products: floats if asked, int8 in the calibrated range, or else int32."""


@declared
def quantized_embedding(
    data: ndarray,
    weight: ndarray,
    min_weight: ndarray,
    max_weight: ndarray,
    input_dim: Any = None,
    output_dim: Any = None,
    dtype: Any = None,
    sparse_grad: bool = False,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """Rows of a quantized table. `dtype` and `sparse_grad` have no effect."""


@declared
def quantized_batch_norm(
    data: ndarray,
    gamma: ndarray,
    beta: ndarray,
    moving_mean: ndarray,
    moving_var: ndarray,
    min_data: ndarray,
    max_data: ndarray,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: Any = None,
    max_calib_range: Any = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """BatchNorm to int8 by the stored statistics, so `momentum` and `use_global_stats` have no
    effect.
    """


contrib_quantize = quantize
contrib_quantize_v2 = quantize_v2

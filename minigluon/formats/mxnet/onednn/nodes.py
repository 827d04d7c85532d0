"""The nodes that MXNet's oneDNN backend leaves in a file, in float and in INT8.

A symbol keeps such a node whole, as MXNet does. A block runs its formula, and so sees the
ordinary operators inside, which our own passes fuse again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import ANY_VALUE, REQUIRED, Arrays, Op, Spelling, Trait
from minigluon.core.registry import OPS
from minigluon.core.types import INT8, INT32, Shape
from minigluon.graph.interpreter import Environment, interpret, run_node
from minigluon.graph.ir import Graph, Node
from minigluon.graph.passes import is_non_negative
from minigluon.graph.shape_inference import infer_types
from minigluon.ops import quantized, quantized_ranges as ranges
from minigluon.ops.activation import relu
from minigluon.ops.attention import batch_dot
from minigluon.ops.convolution import convolution, per_channel
from minigluon.ops.linear import fully_connected
from minigluon.ops.normalization import batch_norm
from minigluon.ops.quantized_ranges import Triple

_LAYERS = {"conv": convolution, "fully_connected": fully_connected, "batch_dot": batch_dot}
_LIBRARIES = ("onednn", "mkldnn")
# What MXNet calls a layer once it has fused it. Its users' lists of operators go by that.
FUSED_LAYERS = {f"_sg_{name}_{kind}": op for name in _LIBRARIES for kind, op in _LAYERS.items()}
_QUANTIZING = {"quantized": False, "enable_float_output": False, **ranges.CALIBRATED}
# These only repeat what the subgraph and the inputs' dtypes show.
_SUMMARY = dict.fromkeys(
    (
        *("with_bn", "with_act", "with_relu", "with_eltwise", "with_sum", "with_postsum_act"),
        *("with_postsum_relu", "dedup_sum", "channel_wise_quantize", "first_quantization_pass"),
        *("transpose_a", "transpose_b", "forward_stype"),
    ),
    ANY_VALUE,
)
_ON_INTEGERS = {
    convolution: quantized.quantized_convolution,
    fully_connected: quantized.quantized_fully_connected,
}


def _spellings(*kinds: str, tolerated: Any = None) -> list[Spelling]:
    names = itertools.product(_LIBRARIES, kinds)
    return [Spelling(f"_sg_{backend}_{kind}", {}, tolerated or {}) for backend, kind in names]


def _count_results(quantized: bool, enable_float_output: bool, **_: Any) -> int:
    return 3 if quantized and not enable_float_output else 1


def _triples(inputs: Sequence[ndarray], count: int) -> dict[int, Triple]:
    """The integer ones of `count` tensors by position. Their ranges follow the tensors."""
    positions = [index for index, x in enumerate(inputs[:count]) if x.dtype.kind in "iu"]
    if len(inputs) != count + 2 * len(positions):
        raise ArgumentError(
            f"got {len(inputs)} arrays; expected {count}, then a min and a max for each of the "
            f"{len(positions)} that hold integers"
        )
    ends = zip(positions, inputs[count::2], inputs[count + 1 :: 2], strict=True)
    return {index: (inputs[index], low, high) for index, low, high in ends}


def _reals(inputs: Sequence[ndarray], count: int) -> list[ndarray]:
    triples = _triples(inputs, count)
    return [ranges.real(*triples[i]) if i in triples else inputs[i] for i in range(count)]


def _results(y: ndarray, unsigned: bool, **attrs: Any) -> Sequence[ndarray]:
    """Floats, bytes in the calibrated range, or else int32."""
    if _count_results(**attrs) == 1:
        return [y]
    if ranges.is_calibrated(**attrs):
        calibration = {name: attrs[name] for name in ranges.CALIBRATED}
        return ranges.to_triple(y, "auto" if unsigned else "int8", **calibration)
    largest = abs(y).max().reshape(1) if y.type.size else ranges.number(0)
    return ranges.rounded(y, INT32, -largest, largest)


def _with_scale(triple: Triple) -> tuple[ndarray, ndarray]:
    return triple[0], ranges.scale_of(triple[0].dtype, *triple[1:])


def _integer_weight(weight: ndarray, stored: Triple | None) -> tuple[ndarray, ndarray]:
    """With a scale for each output channel.

    A BatchNorm that follows need not be folded in first: it would only change these scales.
    """
    if stored:
        integers, scale = _with_scale(stored)
        return integers, call("broadcast_to", scale, shape=weight.shape[:1])
    scales = ranges.scale_of_largest(INT8, abs(weight).max(range(1, weight.ndim)))
    return call("rint", weight / per_channel(scales, weight.ndim, axis=0)).astype(INT8), scales


def _subgraph(*inputs: ndarray, body: Graph, **attrs: Any) -> Sequence[ndarray]:
    if not attrs["quantized"]:
        return interpret(body, inputs)
    count = len(body.inputs)
    triples = {body.inputs[index]: triple for index, triple in _triples(inputs, count).items()}

    def visit(node: Node, arrays: Environment) -> Any:
        if node.op not in _ON_INTEGERS or node.inputs[0] not in triples:
            return run_node(node, arrays)
        data, weight, *bias = node.inputs
        return _ON_INTEGERS[node.op](
            *_with_scale(triples[data]),
            *_integer_weight(arrays[weight], triples.get(weight)),
            *(arrays[value] for value in bias),
            **node.attrs,
        )

    (y,) = interpret(body, _reals(inputs, count), visit)
    return _results(y, is_non_negative(body.nodes[-1]), **attrs)


def _subgraph_weights(shape: Shape, body: Graph, **_: Any) -> list[Shape]:
    types = infer_types(body, {body.inputs[0]: shape}, {})
    return [types[v].shape for v in itertools.takewhile(types.__contains__, body.inputs[1:])]


# Its inputs are those of its body, and in INT8 the ranges after them.
subgraph = Op[Arrays](
    "subgraph",
    attrs={"body": REQUIRED, **_QUANTIZING},
    formula=_subgraph,
    weights=_subgraph_weights,
    outputs=lambda body, **attrs: len(body.outputs) * _count_results(**attrs),
    mxnet=[
        *_spellings(*_LAYERS, tolerated=_SUMMARY),
        Spelling("_CachedOp", {}, dict.fromkeys(["static_alloc", "static_shape"], ANY_VALUE)),
    ],
    in_files=False,  # under a name of our own
)


def _heads(x: ndarray, part: int, heads: int) -> ndarray:
    """Queries, keys or values, as (batch, heads, time, size)."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % (3 * heads):
        raise ShapeError(f"shape {x.shape} is not (batch, time, 3 × {heads} heads × size)")
    parts = x.reshape(*x.shape[:2], 3, heads, x.shape[2] // (3 * heads))
    return parts[:, :, part].swapaxes(1, 2)


def _scores(x: ndarray, heads: int) -> ndarray:
    return _heads(x, 0, heads) @ _heads(x, 1, heads).mT


def _attended(weights: ndarray, x: ndarray, heads: int) -> ndarray:
    y = (weights @ _heads(x, 2, heads)).swapaxes(1, 2)
    return y.reshape(*x.shape[:2], x.shape[2] // 3)


def _attention(name: str, kind: str, function: Callable[..., Any], count: int) -> Op[Arrays]:
    """With `interleaved`, it is what 1.x has under the same name: an operator with time first."""

    def formula(*inputs: ndarray, heads: int, interleaved: bool, **attrs: Any) -> Sequence[ndarray]:
        chosen = OPS[f"interleaved_matmul_{kind}"] if interleaved else function
        y = chosen(*(_reals(inputs, count) if attrs["quantized"] else inputs), heads=heads)
        return _results(y, False, **attrs)

    attrs = {"heads": REQUIRED, "interleaved": None, **_QUANTIZING}
    return Op[Arrays](
        name,
        attrs=attrs,
        formula=formula,
        outputs=_count_results,
        mxnet=_spellings(kind),
        traits=Trait.CONTRACTION,
    )


_attention("attention_scores", "selfatt_qk", _scores, 1)
_attention("attended_values", "selfatt_valatt", _attended, 2)

Op(
    "batch_norm_with_relu",
    attrs=batch_norm.attrs,
    formula=lambda *inputs, **attrs: relu(batch_norm(*inputs, **attrs)),
    weights=batch_norm.weights,
    statistics=batch_norm.statistics,
    mxnet=Spelling("_contrib_BatchNormWithReLU", {}, batch_norm.spellings[0].tolerated),
)

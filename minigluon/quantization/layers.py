"""Which layers can compute in INT8, and why the others do not."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from minigluon.core.errors import ArgumentError
from minigluon.core.op import Trait
from minigluon.core.registry import OPS
from minigluon.core.types import FLOAT32
from minigluon.formats.mxnet import spellings
from minigluon.formats.mxnet.onednn.nodes import FUSED_LAYERS
from minigluon.graph.control_flow.rnn import rnn
from minigluon.graph.ir import Node, Value
from minigluon.graph.source import warn
from minigluon.ops.attention import batch_dot
from minigluon.ops.convolution import convolution
from minigluon.ops.indexing import embedding
from minigluon.ops.linear import fully_connected, matmul
from minigluon.ops.quantized import LONGEST_SUM
from minigluon.quantization.network import Network

# The operators that have an INT8 form, besides `embedding`.
WITH_WEIGHTS = (convolution, fully_connected)
MATMULS = (batch_dot, matmul)  # of two activations
_SOFTMAXES = {
    OPS[name]
    for name in (
        *("softmax", "log_softmax", "masked_softmax", "softmax_of_prefixes"),
        *("classic_softmax", "classic_log_softmax", "classic_SoftmaxOutput"),
    )
}


def is_layer(node: Node) -> bool:
    """Whether it is one of the nodes that a report lists."""
    return Trait.LAYER in node.op.traits or node.op in (*MATMULS, rnn)


def is_softmax(node: Node) -> bool:
    return node.op in _SOFTMAXES


def layer_names(nodes: Iterable[Node]) -> dict[Node, str]:
    """Name each layer by its block's path, and by its operator too if the block holds others."""
    found = list(filter(is_layer, nodes))
    names, counts = {}, Counter[str]()
    for layer in found:
        inside = (other for other in found if _is_under(other, layer.scope))
        if layer.scope and all(
            (other.scope, other.op) == (layer.scope, layer.op) and other.op not in MATMULS
            for other in inside
            if other is not layer
        ):
            names[layer] = layer.scope
            continue
        name = f"{layer.scope}.{layer.op.name}".lstrip(".")
        names[layer] = f"{name}{counts[name] or ''}"
        counts[name] += 1
    return names


def mixing_products(nodes: Iterable[Node]) -> set[Node]:
    """The products of activations whose left operand follows from a softmax, as in attention."""
    weights, found = set[Value](), set[Node]()
    for node in nodes:
        if node.op in MATMULS and node.inputs[0] in weights:
            found.add(node)
        elif is_softmax(node) or not (is_layer(node) or weights.isdisjoint(node.inputs)):
            weights.update(node.outputs)
    return found


def activations(layer: Node) -> tuple[Value, ...]:
    """The inputs that an INT8 layer takes as integers."""
    if layer.op in MATMULS:
        return layer.inputs[:2]
    return layer.inputs[:1] if layer.op in WITH_WEIGHTS else ()  # an embedding takes indices


def obstacle(network: Network, layer: Node, smart: bool) -> str | None:
    """Why a layer cannot compute in INT8, if it cannot."""
    if layer.op not in (*WITH_WEIGHTS, *MATMULS, embedding):
        return "the operator has no INT8 form"
    if smart and layer.op not in WITH_WEIGHTS:
        return "quantize_mode is 'smart'"
    weights = [network.weights.get(value) for value in layer.inputs[1:]]
    kinds = [array.type for array in weights if array is not None]
    kinds += [value.known_type for value in activations(layer) if value.known_type]
    for kind in kinds:
        if kind.dtype != FLOAT32:
            return f"it computes in {kind.dtype}"
    if not network.weights.keys().isdisjoint(activations(layer)):
        return "it multiplies by a constant that is not a layer's weight"
    if layer.op in MATMULS:
        if any(kind.ndim < 3 for kind in kinds) or (layer.op is matmul and not kinds):
            return "it is not a batch of matrix products"
        length = max((max(kind.shape[-2:]) for kind in kinds), default=0)
    elif any(array is None for array in weights):
        return "its weights depend on the data"
    elif not kinds[0].size:
        return "it has no weights"
    else:
        length = 0 if layer.op is embedding else math.prod(kinds[0].shape[1:])
    return f"its sums of {length} products could overflow int32" if length > LONGEST_SUM else None


class Exclusions:
    """The three lists of what is to stay in float, checked against the network's nodes."""

    def __init__(
        self,
        nodes: Sequence[Node],
        names: Mapping[Node, str],
        paths: Iterable[str] | None,
        patterns: Iterable[str] | None,
        operators: Iterable[str] | None,
    ) -> None:
        if any(isinstance(given, str) for given in (paths, patterns, operators)):
            raise TypeError("give the layers or operators to exclude in a list")
        self._paths, self._patterns = list(paths or ()), [*map(_compiled, patterns or ())]
        self._operators = {op for name in operators or () for op in _operators(name)}
        self._names, known = names, list(dict.fromkeys(names.values()))
        for path in self._paths:
            if path not in known and not any(_is_under(node, path) for node in nodes):
                raise ArgumentError(f"there is no layer {path!r}; these can be quantized: {known}")
        for pattern in self._patterns:
            if not any(map(pattern.search, [*known, *(node.scope for node in nodes)])):
                warn(f"the pattern {pattern.pattern!r} matches no layer")

    def reason(self, node: Node) -> str | None:
        """What excludes a node, if anything does."""
        names = node.scope, self._names.get(node, node.scope)
        found = [f"as {path!r}" for path in self._paths if path in names or _is_under(node, path)]
        found += [f"by {x.pattern!r}" for x in self._patterns if any(map(x.search, names))]
        found += ["by its operator"] * (node.op in self._operators)
        return f"excluded {found[0]}" if found else None


def _is_under(node: Node, path: str) -> bool:
    return f"{node.scope}.".startswith(f"{path}.")


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ArgumentError(f"{pattern!r} is not a regular expression: {error}") from None


def _operators(name: str) -> list[object]:
    if name in FUSED_LAYERS:
        return [FUSED_LAYERS[name]]
    if name not in spellings.by_name():
        raise ArgumentError(
            f"there is no operator {name!r}; use MXNet's names, such as 'Convolution', "
            "'FullyConnected' and 'Pooling'"
        )
    return [op for op, _ in spellings.by_name()[name]]

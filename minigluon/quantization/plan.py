"""Which tensors exist as integers, and which of them share a scale.

An INT8 layer reads integers and makes floats, and the compiler fuses all that follows up to the
next rounding. So a tensor stays out of memory as floats only if every reader takes its integers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from minigluon.core.op import Trait
from minigluon.core.registry import OPS
from minigluon.core.types import FLOAT32
from minigluon.graph.constants import constant_values
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.passes import is_non_negative
from minigluon.ops.activation import elu, gelu, leaky_relu, mish, prelu, relu, sigmoid
from minigluon.ops.convolution import convolution
from minigluon.ops.elementwise import add, clip, multiply, tanh
from minigluon.ops.normalization import batch_norm
from minigluon.ops.pooling import pooling
from minigluon.quantization.collectors import Range
from minigluon.quantization.layers import MATMULS, WITH_WEIGHTS, activations
from minigluon.quantization.network import graphs_in, nodes_in

# The usual steps between a layer and a residual sum, besides data movement.
_EPILOGUE = {
    *(add, multiply, OPS["multiply_scalar"], batch_norm, pooling),
    *(relu, clip, leaky_relu, prelu, elu, gelu, mish, sigmoid, tanh),
}
_WIDEST_RATIO = 4  # sharing a scale may cost a tensor two bits


@dataclass
class Plan:
    layers: Collection[Node]  # that read integers of a calibrated scale
    # Where integers are read as numbers, with a reader of each. These are what is calibrated.
    ends: dict[Value, Node] = field(default_factory=dict)
    carriers: set[Node] = field(default_factory=set)  # from integers to integers of one scale
    dequantizing: set[tuple[Node, Value]] = field(default_factory=set)  # floats read from integers
    signed: set[Value] = field(default_factory=set)  # ends that are int8 whatever their range
    # For each tensor that exists as integers, all those with its scale.
    groups: dict[Value, list[Value]] = field(default_factory=dict)

    def share_scale(self, *values: Value) -> None:
        members = (member for value in values for member in self.groups.get(value, [value]))
        group = list(dict.fromkeys(members))
        self.groups |= dict.fromkeys(group, group)

    def coarsening(self, ranges: Mapping[Value, Range]) -> set[Node]:
        """The carriers that tie a tensor, which is read on its own too, to a far wider one."""

        def is_uneven(group: list[Value]) -> bool:
            sizes = [max(map(abs, ranges[value])) for value in group if value in self.ends]
            return max(sizes) > _WIDEST_RATIO * min(sizes)

        return {node for node in self.carriers if is_uneven(self.groups[node.output])}


def plan_graph(
    plan: Plan,
    graph: Graph,
    weights: Collection[Value],
    is_calibrated: Callable[[Value], bool],
    is_excluded: Callable[[Node], bool],
    smart: bool,
) -> None:
    """Add the tensors of one graph, without those of its bodies, to `plan`.

    A tensor whose range is only known at run time is rounded for the layers that read it alone.
    If `smart`, nothing is rounded earlier than a layer needs it unless an INT8 layer made it.
    """
    layers = [node for node in graph.nodes if node in plan.layers]
    origins = _origins(graph, layers)
    wanted = {value for layer in layers for value in activations(layer)}
    before_layers = set(graph.pruned(list(wanted), keep_effects=False).nodes)
    constant = constant_values(graph, weights)
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    integer_uses = Counter[Value]()

    def read(node: Node, value: Value) -> None:
        plan.ends[value] = node if node.op in WITH_WEIGHTS else plan.ends.get(value, node)
        plan.share_scale(value)
        integer_uses[value] += is_calibrated(value)

    def can_round_early(value: Value) -> bool:
        is_float = value.known_type is None or value.type.dtype == FLOAT32
        has_range = value not in wanted or is_calibrated(value)
        return is_float and has_range and value not in constant and (value in origins or not smart)

    def reads_as_integers(node: Node) -> Iterator[Value]:
        if _is_window_mean(node) and node in before_layers:
            yield from (x for x in node.inputs if x in origins and uses[x] == 1)
        if node.op is add and all(x in origins for x in node.inputs):
            shortcuts = [x for x in node.inputs if x in wanted]
            yield from shortcuts
            # Of two convolutions, the sum fuses with the later. The earlier has to be stored.
            first, second = sorted(node.inputs, key=origins.__getitem__)
            is_pair = all(layers[origins[x]].op is convolution for x in node.inputs)
            is_pair &= origins[first] != origins[second] and uses[first] == 1
            if is_pair and not shortcuts and node in before_layers:
                yield first

    for node in reversed(graph.nodes):
        if node in plan.layers:
            for value in activations(node):
                read(node, value)
            plan.signed.update(node.inputs[1:] if node.op in MATMULS else ())
        elif is_excluded(node):
            continue
        elif _only_moves(node):
            if 0 < uses[node.output] == integer_uses[node.output] and all(
                map(can_round_early, node.inputs)
            ):
                plan.carriers.add(node)
                plan.share_scale(node.output, *node.inputs)
                integer_uses.update(node.inputs)
        else:
            for value in reads_as_integers(node):
                if is_calibrated(value) and can_round_early(value):
                    read(node, value)
                    plan.dequantizing.add((node, value))


def _only_moves(node: Node) -> bool:
    """Whether it only moves values or picks the largest, so that rounding may come before it."""
    is_max = node.op is pooling and node.attrs["pool_type"] == "max"
    return is_max or Trait.MOVEMENT in node.op.traits


def _is_window_mean(node: Node) -> bool:
    """A global mean reads each value once and leaves few, so rounding for it would gain little."""
    return node.op is pooling and node.attrs["pool_type"] == "avg" and not node.attrs["global_pool"]


def _origins(graph: Graph, layers: list[Node]) -> dict[Value, int]:
    """For each value that follows closely from INT8 layers, the number of the last of them."""
    origins = {layer.output: number for number, layer in enumerate(layers)}
    for node in graph.nodes:
        found = [origins[value] for value in node.inputs if value in origins]
        if found and (node.op in _EPILOGUE or Trait.MOVEMENT in node.op.traits):
            origins[node.output] = max(found)
    return origins


def convolution_results(graph: Graph, layers: Collection[Node]) -> dict[Node, Value]:
    """For each convolution that leads to another layer, its result after any ReLU or clipping."""
    found = {}
    for part in graphs_in(graph):
        inputs = [node.inputs[0] for node in part.nodes if node in layers]
        before_layers, uses = part.pruned(inputs, keep_effects=False).nodes, part.uses()
        clamps = {node.inputs[0]: node for node in part.nodes if node.op in (relu, clip)}
        for node in before_layers:
            if node in layers and node.op is convolution:
                is_clamped = node.output in clamps and uses[node.output] == 1
                found[node] = clamps[node.output].output if is_clamped else node.output
    return found


def never_negative(graph: Graph) -> set[Value]:
    """The values that cannot be negative, whatever the data."""
    found: set[Value] = set()
    for node in nodes_in(graph):
        keeps = node.op in (pooling, add) or Trait.MOVEMENT in node.op.traits
        if is_non_negative(node) or (keeps and found.issuperset(node.inputs)):
            found.add(node.output)
    return found

"""Which operands AMP rounds: the one rule behind eager calls, traces and converted graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.op import AnyOp, Attrs, Trait
from minigluon.core.registry import OPS
from minigluon.core.types import FLOAT32, precision_name
from minigluon.formats.mxnet import attributes, spellings
from minigluon.formats.mxnet.onednn.nodes import FUSED_LAYERS
from minigluon.graph.control_flow.rnn import rnn
from minigluon.graph.edits import with_bodies
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.source import warn
from minigluon.ops.precision import NARROW_DTYPES, amp_cast

Names = Sequence[str] | None
Conditions = Sequence[tuple[str, str, Sequence[Any]]] | None


def contractions() -> list[AnyOp]:
    """The operators whose operands are rounded by default."""
    return [op for op in OPS.values() if Trait.CONTRACTION in op.traits or op is rnn]


@dataclass(frozen=True)
class Policy:
    """`exceptions` are an operator, an attribute, and the values as text that keep it float32."""

    dtype: str
    narrowed: frozenset[AnyOp]
    exceptions: tuple[tuple[AnyOp, str, tuple[str, ...]], ...] = ()

    @staticmethod
    def of(dtype: Any, narrowed: Names, kept: Names, conditions: Conditions) -> Policy:
        """From the arguments that MXNet's functions take."""
        name = precision_name(dtype)
        check_choice("target_dtype", name, *NARROW_DTYPES)
        chosen = frozenset(contractions()) if narrowed is None else _operators(narrowed)
        wide = _operators(kept)
        if both := set(narrowed or ()) & set(kept or ()):
            raise ArgumentError(f"{sorted(both)} cannot be both in {name} and in float32")
        exceptions = tuple(each for row in conditions or () for each in _exceptions(row))
        _note_if_no_faster(name)
        return Policy(name, chosen - wide, exceptions)

    def positions(self, op: AnyOp, count: int, attrs: Attrs) -> list[int]:
        """Those of a call's `count` inputs that are rounded."""
        if op not in self.narrowed or op is amp_cast or attrs.get("quantized"):
            return []
        for each, name, values in self.exceptions:
            if each is op and attributes.to_mxnet((_fixed(op) | attrs).get(name)) in values:
                return []
        if Trait.LAYER | Trait.CONTRACTION in op.traits or op is rnn:
            count = min(count, 2)  # the data and the weight; biases and states are only added
        return [n for n in range(count) if n not in op.statistics]

    def prepare(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Sequence[ndarray]:
        operands = list(inputs)
        for index in self.positions(op, len(inputs), attrs):
            if inputs[index].dtype == FLOAT32:
                operands[index] = amp_cast(inputs[index], dtype=self.dtype)
        return operands

    def convert(self, graph: Graph, is_excluded: Callable[[Node], bool] = lambda _: False) -> Graph:
        """The graph with `amp_cast` before each operand that is rounded, in bodies too."""
        done = {
            n.output for n in graph.nodes if n.op is amp_cast and n.attrs["dtype"] == self.dtype
        }
        nodes = []
        for node in graph.nodes:
            if is_excluded(node) or node.attrs.get("quantized"):
                nodes.append(node)
                continue
            inputs = list(node.inputs)
            for index in self.positions(node.op, len(inputs), node.attrs):
                kind = inputs[index].known_type
                if inputs[index] not in done and (kind is None or kind.dtype == FLOAT32):
                    attrs, result = {"dtype": self.dtype}, Value(kind)
                    nodes.append(Node(amp_cast, (inputs[index],), attrs, (result,), node.scope))
                    inputs[index] = result
            rounded = replace(node, inputs=tuple(inputs))
            nodes.append(with_bodies(rounded, lambda body: self.convert(body, is_excluded)))
        return replace(graph, nodes=nodes)


def _operators(names: Iterable[str] | None) -> frozenset[AnyOp]:
    """The operators of these names, which are MXNet's or ours."""
    if isinstance(names, str):
        raise ArgumentError(f"operators go in a list; write [{names!r}]")
    found: set[AnyOp] = set()
    for name in names or ():
        spelled = [op for op, _ in spellings.by_name().get(name, ())]
        spelled += [FUSED_LAYERS[name]] if name in FUSED_LAYERS else []
        if not spelled and name not in OPS:
            raise ArgumentError(f"there is no operator {name!r}; 'Convolution' is one, for example")
        found.update(spelled, [OPS[name]] if name in OPS else [])
    return frozenset(found)


def _fixed(op: AnyOp) -> dict[str, Any]:
    """The attributes by which MXNet tells this operator from others of one name."""
    return {name: value for each in reversed(op.spellings) for name, value in each.fixed.items()}


def _exceptions(row: Any) -> list[tuple[AnyOp, str, tuple[str, ...]]]:
    if not isinstance(row, list | tuple) or len(row) != 3 or not isinstance(row[2], list | tuple):
        raise ArgumentError(
            f"conditional_fp32_ops has {row!r}; expected an operator, an attribute and a list of "
            "values, as in ('FullyConnected', 'no_bias', ['True'])"
        )
    name, attribute, values = row
    ops = [op for op in _operators([name]) if attribute in _fixed(op) | op.attrs]
    if not ops:
        raise ArgumentError(f"the operator {name!r} has no attribute {attribute!r}")
    texts = tuple(attributes.to_mxnet(attributes.from_mxnet(str(value))) for value in values)
    return [(op, attribute, texts) for op in sorted(ops, key=repr)]


_noted: set[str] = set()


def _note_if_no_faster(dtype: str) -> None:
    from minigluon.backends.cpu.kernels.target import current_target  # noqa: PLC0415 (loads LLVM)

    if dtype not in _noted and (dtype != "bfloat16" or current_target().bfloat16 is None):
        _noted.add(dtype)
        warn(
            f"there is no {dtype} dot product for this CPU, so AMP gives the results of {dtype} "
            "but is no faster than float32"
        )

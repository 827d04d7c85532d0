"""The format version of each node of our own: the oldest whose readers understand it."""

from __future__ import annotations

from minigluon.core.op import Attrs
from minigluon.graph.ir import Node

FIRST, NEWEST = 1, 2

# What came after the first version, with the version that brought it.
_OPERATORS = dict.fromkeys(
    (
        *("quantize_rows", "simulate_int8_rows", "dequantize_weight", "calibrated_range"),
        *("dynamic_fully_connected", "dynamic_convolution", "dynamic_batch_dot", "restore_columns"),
    ),
    2,
)
_ATTRIBUTES = {"zero_point": 2, "small_pairs": 2}


def written_attrs(node: Node) -> Attrs:
    """A later attribute is left out while it has its default, so that older releases can read."""
    return {
        name: value
        for name, value in node.attrs.items()
        if name not in node.bodies and (name not in _ATTRIBUTES or value != node.op.attrs[name])
    }


def version_of(node: Node) -> int:
    later = (_ATTRIBUTES.get(name, FIRST) for name in written_attrs(node))
    return max([_OPERATORS.get(node.op.name, FIRST), *later])

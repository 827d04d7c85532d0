"""Storing a matrix once although a model reads it both ways, as it does a tied table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as onp
from onnx import NodeProto, helper

from minigluon.core.types import Data

_SMALL = 1024  # bytes


def untied(constants: Mapping[str, Data]) -> tuple[dict[str, Data], list[NodeProto]]:
    """The constants to store, and nodes that make the others of them. Runtimes fold such nodes."""
    stored, nodes = {}, []
    matrices: dict[object, list[str]] = defaultdict(list)
    for name, data in constants.items():
        if data.ndim != 2 or data.nbytes <= _SMALL:
            stored[name] = data
            continue
        alike = matrices[data.dtype, frozenset(data.shape), data[0, 0].tobytes()]
        twins = (
            helper.make_node(operator, [other], [name], name)
            for other in alike
            for operator, turned in (("Identity", data), ("Transpose", data.T))
            if onp.array_equal(stored[other], turned)
        )
        if (node := next(twins, None)) is not None:
            nodes.append(node)
        else:
            stored[name] = data
            alike.append(name)
    return stored, nodes

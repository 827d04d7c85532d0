"""Cutting a symbol file before it is read, so that the rest may hold operators that we lack."""

from __future__ import annotations

import json
from collections.abc import Callable


def up_to(content: bytes, is_wanted: Callable[[str], bool]) -> str | None:
    """Return the file of the nodes with wanted names and all that they need; None without any."""
    document = json.loads(content)
    nodes = document["nodes"]
    heads = [number for number, node in enumerate(nodes) if is_wanted(node["name"])]
    needed = set(heads)
    for number in reversed(range(len(nodes))):
        if number in needed:
            needed.update(entry[0] for entry in nodes[number].get("inputs", ()))
    numbers = {old: new for new, old in enumerate(sorted(needed))}
    for old in numbers:
        inputs = nodes[old].get("inputs", ())
        nodes[old]["inputs"] = [[numbers[source], *rest] for source, *rest in inputs]
    document["nodes"] = [nodes[old] for old in numbers]
    document["heads"] = [[numbers[old], 0] for old in heads]
    return json.dumps(document) if heads else None

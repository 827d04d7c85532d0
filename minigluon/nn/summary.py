"""The table that `Block.summary` prints."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from minigluon.core.array import ndarray
from minigluon.nn.parameter import Parameter

if TYPE_CHECKING:
    from minigluon.nn.block import Block

_WIDTH = 80


def _shapes(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(
            f"[{_shapes(x)}]" if isinstance(x, list | tuple) else _shapes(x) for x in value
        )
    return str(value.shape) if isinstance(value, ndarray) else type(value).__name__


def _count(params: Iterable[Parameter]) -> int:
    return sum(math.prod(param.shape or ()) for param in params if param.has_shape)


def _line(layer: str, shapes: str, count: object) -> str:
    return f"{layer:>20}  {shapes:>42} {count!s:>15}"


def summarize(root: Block, inputs: Sequence[Any]) -> str:
    """Call `root`, and list each call of a block in it, in the order in which they end."""
    rows = [_line("Input", _shapes(inputs), 0)]
    used: list[Parameter] = []

    def note(block: Block, _: Any, output: Any) -> None:
        own = block._reg_params.values()  # a modifier cell's `params` are those of its child
        rows.append(_line(f"{type(block).__name__}-{len(rows)}", _shapes(output), _count(own)))
        used.extend(own)

    with ExitStack() as hooks:
        for block in {id(block): block for _, block in root._walk_blocks()}.values():
            if block._is_summarized:
                hooks.enter_context(block.register_forward_hook(note))
        root(*inputs)

    total, unique = _count(used), _count(set(used))
    trainable = _count(param for param in used if param.grad_req != "null")
    lines = [
        *("-" * _WIDTH, _line("Layer (type)", "Output Shape", "Param #"), "=" * _WIDTH),
        *rows,
        "=" * _WIDTH,
        f"Total params: {total} (a shared one counts for each use)",
        f"Trainable params: {trainable}",
        f"Non-trainable params: {total - trainable}",
        f"Shared params: {total - unique}",
        f"Unique params: {unique}",
        "-" * _WIDTH,
    ]
    return "\n".join(lines)

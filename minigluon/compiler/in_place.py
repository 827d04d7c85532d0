"""Storing results over a program's inputs, as an optimizer's update does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from minigluon.compiler.lowering import Fallback, KernelCall, LoweringTable
from minigluon.compiler.view import Buffer, View
from minigluon.core.sizes import same
from minigluon.graph.ir import Node

Steps = list[tuple[Node, Any]]  # each with a `KernelCall` or a `Fallback`


def overwrite(
    steps: Steps, pairs: Sequence[tuple[View, View]], table: LoweringTable[Any, Any]
) -> Steps:
    """Rewrite steps so that each (result, input) pair's result ends in the input's memory.

    The kernel that makes a result stores it there if that harms no read. Others are copied last.
    """
    steps, turns = list(steps), defaultdict[Buffer, list[int]](list)
    for turn, (_, step) in enumerate(steps):
        for buffer in {view.buffer for view in step.views}:
            turns[buffer].append(turn)
    for result, old in pairs:
        if same(result.size, 0):
            continue
        own = turns[result.buffer]
        moved = replace(result, buffer=old.buffer)
        if (
            moved.is_same(old)
            and result.fills_buffer
            and all(turn <= own[0] for turn in turns[old.buffer])
            and not any(isinstance(steps[turn][1], Fallback) for turn in own)
            and _reads_as_it_writes(steps[own[0]][1], result.buffer, old.buffer)
        ):
            for turn in own:
                node, step = steps[turn]
                views = [_rebased(view, result.buffer, old.buffer) for view in step.views]
                steps[turn] = node, replace(step, views=views)
        else:
            steps.append((steps[own[-1]][0], table.copy(result, old)))
    return steps


def _rebased(view: View, source: Buffer, destination: Buffer) -> View:
    return replace(view, buffer=destination) if view.buffer is source else view


def _reads_as_it_writes(step: KernelCall, result: Buffer, old: Buffer) -> bool:
    """Whether each old element is read, if at all, just before its own place is written."""
    if not any(view.buffer is old for view in step.views):
        return True
    first, *others = (_rebased(x, result, old) for x in step.views if x.buffer in (result, old))
    return step.is_elementwise and all(map(first.is_same, others)) and first.is_plain

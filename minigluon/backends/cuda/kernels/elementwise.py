"""The elementwise kernel: a thread runs a pointwise program on one element, or on one vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from minigluon.backends.cuda.kernels.kernel import (
    LANES,
    Code,
    Launch,
    Loops,
    Thread,
    Variant,
    Walk,
    axes_of,
    count_numbers,
    describe,
    elements,
    widened,
)
from minigluon.backends.cuda.kernels.pointwise import run_program
from minigluon.backends.cuda.nvidia import THREADS
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.types import ceil_div


@dataclass(frozen=True)
class ElementwiseKernel:
    """The arrays are the inputs, then the outputs."""

    body: PointwiseProgram
    loops: Loops
    lanes: int

    def generate(self) -> Code:
        thread = Thread(len(self.loops[0]), count_numbers(self.loops))
        walk = Walk(self.loops, thread.numbers)
        position = (thread.block * THREADS + thread.lane) * self.lanes
        with thread.code.when(position < walk.size):
            here = walk.locate(thread.addresses, position)
            run_program(self.body, [], [*zip(here, walk.steps, strict=True)], self.lanes)
        return Code(thread.code)


def memory_order(view: View) -> list[int]:
    """List all axes as they lie in memory, outermost first."""
    order = view.order
    return [axis for axis in range(len(view.shape)) if axis not in order] + order


def plan_elementwise(
    body: PointwiseProgram, inputs: Sequence[View], outputs: Sequence[View]
) -> Launch:
    """Plan `outputs = body(inputs)`, with the inputs broadcast."""
    views = [*(view.broadcast_to(outputs[0].shape) for view in inputs), *outputs]
    axes, dtypes = axes_of(views, memory_order(outputs[0])), [view.dtype for view in views]
    loops, numbers = describe(axes, dtypes)
    plain, wide = (
        Variant(ElementwiseKernel(body, loops, lanes), ceil_div(elements(axes), lanes * THREADS))
        for lanes in (1, LANES)
    )
    return widened(Launch(plain, tuple(numbers)), wide, axes[-1], axes[:-1], dtypes)


def plan_copy(source: View, destination: View) -> Launch:
    """Plan a copy between views of one dtype."""
    return plan_elementwise(PointwiseProgram.identity(source.dtype), [source], [destination])

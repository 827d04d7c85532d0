"""Control steps: a program's jumps and registers, of which its loops and branches are made.

Kernels find their arrays through a table of buffer addresses, of which each run has its own copy.
A *register* is a buffer with an entry there but no memory. It holds a count, or is a cursor that
points into another buffer. The *value* of a view is its buffer's entry plus its offset.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from minigluon.compiler.view import Buffer, View
from minigluon.core.types import INT64

ZERO = Buffer(0)  # a register that is never set


class Action(IntEnum):
    """What a row does, if it calls no kernel; a, b and c are its views."""

    PYTHON = 0  # return to Python, for a fallback or at the end
    LABEL = 1  # nothing
    SET = 2  # the register a = b + c × stride
    LOAD = 3  # the register a = the int64 at b
    STORE = 4  # the int64 at a = b
    JUMP_UNLESS = 5  # the boolean at a holds
    JUMP_UNLESS_LESS = 6  # a < b


@dataclass(frozen=True, eq=False)
class Control:
    """A control step. A label's `views` only keep their memory from being reused before it."""

    action: Action
    views: Sequence[View] = ()
    stride: int = 0
    label: Control | None = None  # where a jump goes

    @property
    def register(self) -> Buffer | None:
        """The register that this step sets, if any."""
        return self.views[0].buffer if self.action in (Action.SET, Action.LOAD) else None


def value(register: Buffer = ZERO, plus: int = 0) -> View:
    """A view whose value is a register's, plus a number."""
    return View(register, plus, (), (), INT64)


def assign(register: Buffer, base: View, index: Buffer = ZERO, stride: int = 0) -> Control:
    return Control(Action.SET, [value(register), base, value(index)], stride)


def jump(label: Control) -> Control:
    return Control(Action.JUMP_UNLESS_LESS, [value(), value()], label=label)

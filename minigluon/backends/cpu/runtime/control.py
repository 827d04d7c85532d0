"""Control steps: the call table's jumps and registers, so that loops and branches are native.

Kernels find their arrays through a table of buffer addresses, of which each run has its own copy.
A *register* is a buffer with an entry there but no memory. It holds a count, or is a cursor that
points into another buffer. The *value* of a view is its buffer's entry plus its offset.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from minigluon.backends.cpu.kernels.builder import ADDRESS, INDEX, Reg, Type, Variable
from minigluon.compiler.view import Buffer, View
from minigluon.core.types import INT64, UINT8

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


def emit_actions(action: Reg, arguments: Reg, buffers: Reg, next_row: Variable) -> None:
    """Emit all the actions. `next_row` is the number of the next row.

    `arguments` has the stride or the label's row, then each view's buffer number and offset.
    """
    code, number = action.code, arguments.word(0)

    def entry(view: int) -> Reg:
        return buffers.plus(arguments.word(1 + 2 * view) * 8)

    def count(view: int) -> Reg:
        return entry(view).load(INDEX) + arguments.word(2 + 2 * view)

    def address(view: int) -> Reg:
        return entry(view).load(ADDRESS).plus(arguments.word(2 + 2 * view))

    with code.when(action.equals(Action.SET)):
        entry(0).store(count(1) + count(2) * number)
    with code.when(action.equals(Action.LOAD)):
        entry(0).store(address(1).load(INDEX))
    with code.when(action.equals(Action.STORE)):
        address(0).store(count(1))
    with code.when(action.equals(Action.JUMP_UNLESS)):
        next_row.set(address(0).load(Type(UINT8)).equals(0).select(number, next_row.get()))
    with code.when(action.equals(Action.JUMP_UNLESS_LESS)):
        next_row.set((count(0) < count(1)).select(next_row.get(), number))

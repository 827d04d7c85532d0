"""Native code for the call table's control steps, so that loops and branches need no Python."""

from __future__ import annotations

from minigluon.backends.cpu.kernels.builder import ADDRESS, INDEX, Reg, Type, Variable
from minigluon.compiler.control import Action
from minigluon.core.types import UINT8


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

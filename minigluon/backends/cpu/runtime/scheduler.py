"""The work-stealing scheduler, as native code, with which threads share a call table.

The calling thread leads. For each call it deals pieces of the tasks out to every thread's queue,
then works like the others: its own queue first, then what is left in theirs. It waits only for
pieces that have been started, so a worker that is asleep or has lost its core holds nobody up.
"""

from __future__ import annotations

import platform

from minigluon.backends.cpu.kernels.builder import ADDRESS, INDEX, Builder, Reg, Type, Variable
from minigluon.backends.cpu.kernels.kernel import memo_of
from minigluon.backends.cpu.runtime.control import emit_actions
from minigluon.compiler.control import Action
from minigluon.core.types import BOOL, INT32

# A row of the table, in 64-bit words. A control step has an `Action` for its function.
# The arguments are found by their distance from the row, so that a table can lie anywhere.
ROW_WORDS = 4
FUNCTION, ARGUMENTS, TASKS, MOST_PIECES = range(ROW_WORDS)

# The board is the threads' shared state, in 64-bit words. Writers are a line apart.
LINE = 16
ROW, BUFFERS, PIECES, SERIAL = range(4)  # the current call
THREADS, YIELD, SLEEPERS, STOP = range(LINE, LINE + 4)
DONE = 2 * LINE
# A line per thread. Its first word has the next piece in the low half, and the end in the high.
QUEUES = 3 * LINE
ASLEEP = 1  # in a thread's line

SMALLEST_PIECE = 12000  # cycles of work that are worth handing to another thread
_CYCLES_PER_ROW = 500  # a guess, for calls too small to have pieces
_PIECES_PER_THREAD = 8
_IDLE_SPINS = 1 << 15  # about a millisecond, which bridges the Python between two calls
_SPINS_PER_YIELD = 256


def _read(address: Reg) -> Reg:
    return address.code.emit(INDEX, f"load atomic i64, {address} acquire, align 8")


def _write(address: Reg, value: Reg) -> None:
    address.code.do(f"store atomic {value}, {address} release, align 8")


def _add(address: Reg, value: Reg) -> None:
    address.code.emit(INDEX, f"atomicrmw add {address}, {value} acq_rel")


def _compare_and_swap(address: Reg, old: Reg, new: Reg) -> Reg:
    """Whether `old` was still there, and is now `new`."""
    pair = address.code.emit(INDEX, f"cmpxchg {address}, {old}, {new} acq_rel acquire")
    return address.code.emit(Type(BOOL), f"extractvalue {{i64, i1}} {pair.name}, 1")


def _queue(board: Reg, thread: Reg) -> Reg:
    return board.plus((thread * LINE + QUEUES) * 8)


def _ends(queue: Reg) -> tuple[Reg, Reg]:
    return queue & 0xFFFFFFFF, queue >> 32


def _spin(code: Builder, board: Reg, spins: Variable) -> None:
    """Emit one turn of a spin wait, which now and then yields the core."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        code.do(code.declare("llvm.x86.sse2.pause", "void"))
    elif machine in ("aarch64", "arm64"):
        code.do(code.declare("llvm.aarch64.isb", "void", code.constant(Type(INT32), 15)))
    spins.set(spins.get() + 1)
    with code.when((spins.get() & (_SPINS_PER_YIELD - 1)).equals(0)):
        code.call_address(board.word(YIELD, ADDRESS))


def _work(code: Builder, board: Reg, me: Reg) -> None:
    """Run pieces until none is left: pop the front of one's own queue, steal the back of others."""
    threads, finished = board.word(THREADS), Variable(code.index(0))
    serial = Variable(code.index(-1))
    for turn in code.loop(0, threads):
        queue = _queue(board, divmod(me + turn, threads)[1])
        with code.forever() as carry_on:
            seen = _read(queue)
            front, back = _ends(seen)
            carry_on(front < back)
            own = turn.equals(0)
            with code.when(_compare_and_swap(queue, seen, seen + own.select(1, -(1 << 32)))):
                # The call cannot end before this piece is reported, so the board is now stable.
                piece, row = own.select(front, back - 1), board.word(ROW, ADDRESS)
                span = [end * row.word(TASKS) // board.word(PIECES) for end in (piece, piece + 1)]
                with code.when(board.word(SERIAL).differs(serial.get())):
                    serial.set(board.word(SERIAL))
                    memo_of(code).store(code.index(0))
                _call(row, board.word(BUFFERS, ADDRESS), *span)
                finished.set(finished.get() + 1)
    with code.when(finished.get() > 0):
        _add(board.plus(8 * DONE), finished.get())


def _call(row: Reg, buffers: Reg, begin: Reg, end: Reg) -> None:
    function, arguments = row.word(FUNCTION, ADDRESS), row.plus(row.word(ARGUMENTS))
    scratch = row.code.parameters[-1]  # of the thread, in both `lead` and `serve`
    row.code.call_address(function, arguments, buffers, begin, end, scratch)


def _run_call(code: Builder, row: Reg, buffers: Reg, board: Reg, threads: Reg) -> None:
    """Run a row's call, in parallel if that pays. A serial call never touches the board."""
    pieces = row.word(MOST_PIECES).at_most(threads * _PIECES_PER_THREAD)
    sharing = (pieces > 1) & (threads > 1)
    with code.when(sharing.equals(0)):
        memo_of(code).store(code.index(0))
        _call(row, buffers, code.index(0), row.word(TASKS))
    with code.when(sharing):
        for slot, value in ((ROW, row), (BUFFERS, buffers), (PIECES, pieces)):
            board.plus(8 * slot).store(value)
        board.plus(8 * SERIAL).store(board.word(SERIAL) + 1)
        _write(board.plus(8 * DONE), code.index(0))
        for thread in code.loop(0, threads):
            front, back = (end * pieces // threads for end in (thread, thread + 1))
            _write(_queue(board, thread), front | back << 32)
        _work(code, board, code.index(0))
        spins = Variable(code.index(0))
        with code.forever() as carry_on:
            carry_on(_read(board.plus(8 * DONE)) < pieces)
            _spin(code, board, spins)


def leader() -> Builder:
    """`lead(table, position, fuel, buffers, board, threads, scratch)`.

    It runs from the row whose number is at `position` until a fallback, or until the `fuel`, in
    cycles, is spent. It leaves the number of the next row there.
    """
    code = Builder("lead", ADDRESS, ADDRESS, INDEX, ADDRESS, ADDRESS, INDEX, ADDRESS)
    table, position, given, buffers, board, threads, _ = code.parameters
    next_row, fuel = Variable(position.load(INDEX)), Variable(given)
    with code.forever() as carry_on:
        row = table.plus(next_row.get() * (8 * ROW_WORDS))
        action = row.word(FUNCTION)
        carry_on(action.differs(Action.PYTHON) & (fuel.get() > 0))
        next_row.set(next_row.get() + 1)
        fuel.set(fuel.get() - row.word(MOST_PIECES) * SMALLEST_PIECE - _CYCLES_PER_ROW)
        is_call = (action < 0) | (action > max(Action))
        with code.when(is_call):
            _run_call(code, row, buffers, board, threads)
        with code.when(is_call.equals(0)):
            emit_actions(action, row.plus(row.word(ARGUMENTS)), buffers, next_row)
    position.store(next_row.get())
    return code


def worker() -> Builder:
    """`serve(board, me, scratch)`: works until there has been nothing to do for a while."""
    code = Builder("serve", ADDRESS, INDEX, ADDRESS)
    board, me, _ = code.parameters
    spins = Variable(code.index(0))
    with code.forever() as carry_on:
        carry_on((spins.get() < _IDLE_SPINS) & _read(board.plus(8 * STOP)).equals(0))
        front, back = _ends(_read(_queue(board, me)))
        with code.when(front < back):
            _work(code, board, me)
            spins.set(code.index(0))
        _spin(code, board, spins)
    _write(_queue(board, me).plus(8 * ASLEEP), code.index(1))
    _write(board.plus(8 * SLEEPERS), code.index(1))
    return code

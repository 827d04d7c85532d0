"""Work that grows in proportion to the program. It is counted here, and never timed."""

import sys
import tracemalloc

import pytest

from minigluon import autograd, np, npx
from minigluon.backends.cpu.runtime import allocator

from support import assert_close, block_of


def python_calls(function):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


def filled(self, x):
    y = np.zeros_like(x)
    for t in range(len(x)):
        y[t] = x[t] * 2
    return y


def test_filling_rows_takes_one_array():
    block, x = block_of(filled), np.ones((64, 1 << 14))
    block.hybridize()
    tracemalloc.start()
    try:
        y = block(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (y == 2).all()
    assert peak < 8 * x.size * 4


def test_a_write_leaves_the_value_that_was_read_before(hybridize):
    def forward(self, x):
        y = x * 1
        before = y.copy()
        y[1:] = y[:-1] * 2
        y[0] += 5
        return before, y

    block = block_of(forward)
    block.hybridize(hybridize)
    assert [y.tolist() for y in block(np.arange(4.0))] == [[0, 1, 2, 3], [5, 0, 2, 4]]


def test_the_gradients_of_many_rows_add_up(hybridize):
    block = block_of(lambda self, x: sum(x[t % 5] * t for t in range(20)) + x.sum(0))
    block.hybridize(hybridize)
    x = np.ones((5, 3))
    x.attach_grad()
    with autograd.record():
        y = block(x)
    y.backward()
    assert_close(x.grad[:, 0], [31, 35, 39, 43, 47])


def test_a_long_chain_of_views():
    def forward(self, x):
        view = y = x * 1
        for _ in range(1500):
            view = view.detach()
        y += 1
        view *= 3
        return y

    block = block_of(forward)
    block.hybridize()
    assert block(np.ones(2)).tolist() == [6, 6]


def test_many_branches_are_traced_in_linear_time():
    def work(count):
        def forward(self, x):
            for _ in range(count):
                x = npx.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, [x])
            return x

        block = block_of(forward)
        block.hybridize()
        return python_calls(lambda: block(np.ones(2)))

    work(2)
    assert work(120) < 4.6 * work(30)


@pytest.mark.parametrize("kept", [0, 500])
def test_freeing_a_block_runs_no_python_and_results_that_are_kept_cost_nothing(kept):
    """Python would swallow a Ctrl-C that came in such a callback."""
    blocks = allocator.Blocks()
    leases = [blocks.take(allocator.SMALL) for _ in range(kept + 1)]
    assert python_calls(lambda: leases.pop() and None) == 1
    assert python_calls(lambda: blocks.take(allocator.SMALL)) < 10

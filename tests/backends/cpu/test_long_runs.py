"""What a process holds stops growing. benchmarks/endurance.py measures its resident memory."""

import gc
import sys

import pytest

import minigluon as mx
from minigluon import autograd, gluon, nn, np
from minigluon.backends.cpu.runtime import jit
from minigluon.backends.cpu.runtime.allocator import Blocks, blocks
from minigluon.backends.cpu.runtime.program import Program

from support import assert_close, block_of, chain


def growth(step, count):
    """Python's memory blocks gained over so many steps, plus the objects left in cycles."""
    for _ in range(50):
        step()
    gc.collect()
    gc.disable()
    try:
        before = sys.getallocatedblocks()
        for _ in range(count):
            step()
        return gc.collect() + sys.getallocatedblocks() - before
    finally:
        gc.enable()


def alive(kind):
    gc.collect()
    return sum(type(each) is kind for each in gc.get_objects())


def test_100_000_calls_leave_nothing_behind():
    net, x = chain(nn.Dense(8, activation="relu")), np.ones((2, 8))
    net.hybridize()
    assert growth(lambda: net(x), 100_000) < 1000


def test_training_steps_leave_nothing_behind(hybridize):
    net = chain(nn.Dense(64), nn.BatchNorm(), nn.Dropout(0.1), nn.Dense(2))
    net.hybridize(hybridize)
    trainer, x = gluon.Trainer(net.collect_params(), "adam"), np.random.normal(size=(8, 32))

    def step():
        with autograd.record():
            y = net(x)
        y.backward()
        trainer.step(8)
        net(x)  # which packs the new weights

    assert growth(step, 1500) < 1500


@pytest.mark.filterwarnings("ignore:.*has been traced")
def test_1000_shapes_keep_few_programs():
    net, before = block_of(lambda self, x: x * 2), alive(Program)
    net.hybridize()
    for rows in range(1, 1001):
        assert net(np.ones((rows, 16))).sum() == 32 * rows
    assert alive(Program) - before <= 64


def test_many_layouts_of_one_shape_keep_few_programs():
    net, before = block_of(lambda self, x: x * 2), alive(Program)
    net.hybridize()
    for width in range(5, 45):
        x = np.from_dlpack(np.ones((3, width)).asnumpy()[:, :4])
        assert_close(net(x), [[2] * 4] * 3)
    assert 0 < alive(Program) - before <= 16


def test_code_is_unloaded_once_neither_a_block_nor_the_bounded_cache_holds_it():
    assert jit.compiled.cache_info().maxsize
    net = block_of(lambda self, x: np.tanh(x) * x - np.exp(x))
    net.hybridize()
    expected = net(np.ones(3))
    jit.compiled.cache_clear()
    loaded = alive(jit.Function)
    assert_close(net(np.ones(3)), expected, 0)
    del net
    assert alive(jit.Function) < loaded


def test_spare_memory_is_bounded_by_what_was_once_in_use():
    blocks = Blocks()
    for size in range(1, 1001):
        blocks.take(size << 16)
    assert sum(
        len(block.memory) for spare in blocks._spare for _, block in spare if not block.is_from_slab
    ) <= 2.5 * (1000 << 16)


def test_code_outlives_the_linker_that_loaded_it():
    net = block_of(lambda self, x: np.tanh(x) * x - np.exp(x))
    net.hybridize()
    expected, linkers = net(np.ones(3)), jit._linker.cache_info().misses
    for _ in range(2 * jit._LIBRARIES_PER_LINKER):
        jit.Function(lambda: "define void @nothing() { ret void }", "nothing")
    assert jit._linker.cache_info().misses == linkers + 2
    assert_close(net(np.ones(3)), expected, 0)


def test_results_that_are_kept_pin_no_more_than_the_first_slabs():
    blocks, kept = Blocks(), []
    for _ in range(6):
        kept += [blocks.take(800_000)[0] for _ in range(200)][::20]
    owners = {id(x): x.nbytes for x in (lease.base.obj.base for lease in kept)}
    assert sum(owners.values()) < 300e6


def test_emptying_the_cache_frees_the_spare_blocks():
    (np.ones(1 << 21) * 2).sum()
    mx.cpu().empty_cache()
    assert all(block.is_from_slab for spare in blocks._spare for _, block in spare)

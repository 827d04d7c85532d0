"""The thread count, the memory plan and the caching allocator."""

import math
import os

import pytest

from minigluon.backends.cpu.runtime.allocator import Blocks
from minigluon.compiler.memory_plan import plan_arena
from minigluon.compiler.view import Buffer
from minigluon.core.thread_count import cgroup_quota, thread_count

from support import run_python

TRAINING_STEP = """
import hashlib, minigluon as mx
mx.random.seed(0)
net = mx.nn.HybridSequential()
net.add(mx.nn.Conv2D(24, 3), mx.nn.BatchNorm(), mx.nn.MaxPool2D(), mx.nn.Dense(10))
net.initialize()
net.hybridize()
with mx.autograd.record():
    y = net(mx.np.random.normal(size=(16, 8, 30, 30)))
y.backward(y)
print(hashlib.sha256(y.asnumpy().tobytes() + net[0].weight.grad().asnumpy().tobytes()).hexdigest())
"""


def test_the_number_of_threads_changes_no_bit():
    results = {run_python(TRAINING_STEP, os.environ | {"MINIGLUON_NUM_THREADS": n}) for n in "125"}
    assert len(results) == 1


def test_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    monkeypatch.delenv("MINIGLUON_NUM_THREADS", raising=False)
    assert thread_count() == 3
    monkeypatch.setenv("MINIGLUON_NUM_THREADS", "5")
    assert thread_count() == 5
    monkeypatch.setenv("MINIGLUON_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="MINIGLUON_NUM_THREADS is 'many'"):
        thread_count()


@pytest.mark.parametrize(("text", "quota"), [("150000 100000\n", 1.5), ("max 100000\n", math.inf)])
def test_cgroup_quota(text, quota, tmp_path):
    (tmp_path / "cpu.max").write_text(text)
    assert cgroup_quota(tmp_path) == quota


def test_buffers_that_are_alive_together_never_overlap(rng):
    lifetimes = {
        Buffer(int(rng.integers(1, 5000))): (t, t + int(rng.integers(6))) for t in range(200)
    }
    offsets, total = plan_arena(lifetimes)
    for time in range(206):
        alive = [buffer for buffer, (first, last) in lifetimes.items() if first <= time <= last]
        edges = [
            x for b in sorted(alive, key=offsets.get) for x in (offsets[b], offsets[b] + b.size)
        ]
        assert [*edges, total] == sorted([*edges, total])
    assert total < sum(buffer.size for buffer in lifetimes) / 10


def test_a_block_of_memory_is_reused_only_when_no_array_is_left_on_it():
    blocks = Blocks()
    memory, address = blocks.take(1 << 20)
    view = memory[5:].view("int8")
    del memory
    other, other_address = blocks.take(1 << 20)
    assert other_address != address
    del view
    assert blocks.take(1 << 20)[1] == address
    assert len(other) >= 1 << 20

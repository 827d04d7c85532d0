"""One block among threads, processes and signals."""

import copy
import multiprocessing
import os
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import minigluon as mx
from minigluon import autograd, gluon, nn, np
from minigluon.backends.cpu.runtime.table import FilledTable

from support import assert_close, block_of, chain, run_python, scrambled

START_METHODS = multiprocessing.get_all_start_methods()
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def cnn():
    return chain(nn.Conv2D(16, 3), nn.BatchNorm(), nn.MaxPool2D(), nn.Dense(64), nn.Dense(4))


@pytest.fixture
def called():
    """A block after a compiled call, and that call's input and output."""
    x = np.random.normal(size=(16, 8, 16, 16))
    net = scrambled(cnn(), x)
    net.hybridize()
    return net, x, net(x)


def at_once(function, inputs):
    """In eight threads that start together, and are switched as often as Python will."""
    barrier, interval = threading.Barrier(8), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8, initializer=barrier.wait) as threads:
            return list(threads.map(function, inputs))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_share_a_block_whose_parameters_wait_for_the_first_call(hybridize):
    inputs = [np.random.normal(size=(rows, 8, 16, 16)) for rows in (16, 16, 16, 3) * 6]
    for _ in range(3):
        net = cnn()
        net.hybridize(hybridize)
        results = at_once(net, inputs)
        net.hybridize(False)
        for x, y in zip(inputs, results, strict=True):
            assert_close(y, net(x))


def test_eight_threads_take_gradients_and_predict_at_once(called):
    net, x, _ = called

    def job(number):
        own = x * (number + 1)
        if number % 2:
            return net(own)
        own.attach_grad()
        with autograd.record(train_mode=False):
            y = net(own)
        return autograd.grad(y, own, train_mode=False)

    for number, result in enumerate(at_once(job, range(16))):
        assert_close(result, job(number), 0)


FIRST_CALL_OF_A_PROCESS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import minigluon as mx
sys.setswitchinterval(1e-5)
def job(number):
    net = mx.nn.Dense(64, weight_initializer=mx.init.One())
    net.initialize()
    net.hybridize(number % 2 == 0)
    return int(net(mx.np.ones((64, 256)) * number).max().item())
with ThreadPoolExecutor(8, initializer=threading.Barrier(8).wait) as threads:
    print(*threads.map(job, range(8)))
"""


def test_eight_threads_load_the_compiler_at_once():
    assert run_python(FIRST_CALL_OF_A_PROCESS).split() == [str(256 * n) for n in range(8)]


@pytest.mark.parametrize("method", START_METHODS)
def test_a_block_that_has_been_called_is_sent_to_another_process(called, method):
    net, x, y = called
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as process:
        assert_close(process.submit(net, x).result(120), y, 0)


def in_a_fork(function):
    fork = multiprocessing.get_context("fork")
    receiver, sender = fork.Pipe(duplex=False)
    child = fork.Process(target=lambda: sender.send(function()))
    child.start()
    try:
        assert receiver.poll(120)
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.skipif("fork" not in START_METHODS, reason="needs fork")
def test_a_forked_child_runs_its_parents_graph_and_compiles_others(called):
    net, x, y = called
    whole, part = in_a_fork(lambda: (net(x), net(x[:5])))
    assert_close(whole, y, 0)
    assert_close(part, y[:5])


@pytest.mark.skipif("fork" not in START_METHODS, reason="needs fork")
def test_a_fork_while_another_thread_is_tracing():
    parent, tracing, forked = os.getpid(), threading.Event(), threading.Event()

    def forward(self, x):
        if os.getpid() == parent:
            tracing.set()
            forked.wait()
        return x + 1

    net = block_of(forward)
    net.hybridize()
    with ThreadPoolExecutor(1) as thread:
        ours = thread.submit(net, np.ones(2))
        tracing.wait()
        try:
            assert_close(in_a_fork(lambda: net(np.ones(2))), [2, 2])
        finally:
            forked.set()
    assert_close(ours.result(), [2, 2])


BLOCKS = {
    "lstm": lambda: gluon.rnn.LSTM(8, 2, bidirectional=True),
    "lambda": lambda: chain(nn.Dense(3), nn.HybridLambda("tanh"), nn.Dropout(0.5)),
    "imported": lambda: nn.SymbolBlock(*exported(chain(nn.Dense(3)))),
    "int8": lambda: mx.contrib.quantization.quantize_net(
        scrambled(chain(nn.Dense(3)), SEQUENCE), calib_data=[SEQUENCE], calib_mode="naive"
    ),
    "amp": lambda: mx.amp.convert_hybrid_block(
        scrambled(chain(nn.Dense(3)), SEQUENCE), SEQUENCE, "bfloat16"
    ),
}
SEQUENCE = np.arange(40).reshape(5, 2, 4) / 40


def exported(net):
    net.hybridize()
    net(SEQUENCE)
    return net.export(None)[0], "data"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
@pytest.mark.parametrize("kind", BLOCKS)
def test_every_kind_of_block_is_copied_after_a_compiled_call(kind, duplicate):
    net = BLOCKS[kind]()
    net.initialize()
    net.hybridize()
    expected = net(SEQUENCE)
    assert_close(duplicate(net)(SEQUENCE), expected, 0)


def interrupting(monkeypatch):
    """Ctrl-C as it shows during native code: raised once that has run."""
    run = FilledTable.__call__

    def interrupted(table, buffers):
        run(table, buffers)
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(FilledTable, "__call__", interrupted)
    return pytest.raises(KeyboardInterrupt)


def test_after_ctrl_c_in_an_update_the_graph_uses_the_weights_as_they_are(called, monkeypatch):
    net, x, before = called
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01})
    with autograd.record(train_mode=False):
        y = net(x)
    y.backward()
    with interrupting(monkeypatch):
        trainer.step(16)
    after = net(x)
    net.hybridize(False)
    assert_close(after, net(x))
    assert abs(after - before).max() > 0.01


def test_after_ctrl_c_in_a_first_call_the_block_works(called, monkeypatch):
    net, x, y = called
    with interrupting(monkeypatch):
        net(x[:7])
    assert_close(net(x[:7]), y[:7])


WORKERS = """
import os, threading, time
import minigluon as mx
from minigluon.backends.cpu.runtime import scheduler, thread_pool
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
net, x = mx.nn.Dense(256, weight_initializer=mx.init.One()), mx.np.ones((256, 256))
net.initialize()
net.hybridize()
for _ in range(3):
    print(*{net(x).min().item() for _ in range(20)})
    board = thread_pool.pool()._board
    flags = [scheduler.QUEUES + n * scheduler.LINE + scheduler.ASLEEP for n in range(1, 16)]
    while not all(board[flag] for flag in flags):  # they have left their spinning
        time.sleep(0.01)
"""


def test_sixteen_threads_on_one_core_work_then_sleep_and_wake_again():
    assert (
        run_python(WORKERS, os.environ | {"MINIGLUON_NUM_THREADS": "16"}).split() == ["256.0"] * 3
    )

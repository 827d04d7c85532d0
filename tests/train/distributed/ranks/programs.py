"""What the ranks of test_distributed.py run: `programs.py NAME`. A failed check fails the job."""

import os
import signal
import sys
import time

import numpy as onp
import pytest

import minigluon as mx
from minigluon import amp, autograd, gluon, nn, np
from minigluon.gluon.contrib.estimator import Estimator

from support import assert_close, chain

if sys.argv[1] == "never_joins" and os.environ["PMI_RANK"] == "1":
    sys.exit()
store = mx.kv.create("dist_sync")
rank = store.rank


def backward(net, x):
    with autograd.record():
        loss = np.sin(net(x))
    loss.backward()


def assert_same(net, other, tolerance=1e-5):
    for name, param in other.collect_params().items():
        assert_close(net.collect_params()[name].data(), param.data(), tolerance)


def check_joint_batch(hybridize, sizes):
    def model(norm, seed):
        mx.random.seed(seed)
        return chain(nn.Conv2D(3, 2), norm(), nn.Dense(2800), nn.Activation("tanh"), nn.Dense(2))

    x = np.array(onp.random.default_rng(0).normal(1, 2, (sum(sizes), 2, 3, 3)), "float32")
    alone, options = model(nn.BatchNorm, 0), {"learning_rate": 0.05, "momentum": 0.9}
    alone(x)
    net = model(nn.SyncBatchNorm, rank)
    net.hybridize(hybridize)
    runs = [
        (alone, x, gluon.Trainer(alone.collect_params(), "sgd", options)),
        (
            net,
            np.split(x, sizes[:1])[rank],
            gluon.Trainer(net.collect_params(), "sgd", options, store),
        ),
    ]
    for each, batch, trainer in runs:
        for _ in range(3):
            backward(each, batch)
            trainer.step(len(x))
    assert_same(net, alone)


def check_initial_values():
    loaded, late, deferred = nn.Dense(2), nn.Dense(2, in_units=3), nn.Dense(2)
    deferred.initialize(mx.init.Constant(rank + 1))
    loaded.initialize()
    if rank == 0:
        loaded.weight.set_data(np.full((2, 3), 7))
    mx.random.seed(rank)
    gluon.Trainer([loaded.weight, late.weight, deferred.weight], "sgd", kvstore="horovod")
    late.initialize()
    deferred(np.ones((1, 3)))
    assert loaded.weight.data().tolist() == [[7] * 3] * 2
    assert deferred.weight.data().tolist() == [[1] * 3] * 2
    first = np.zeros((2, 3))
    store.broadcast("late", late.weight.data(), first)
    assert late.weight.data().tolist() == first.tolist()


def check_row_sparse():
    table = chain(nn.Embedding(10_000, 16, weight_initializer="ones", sparse_grad=True))
    options = {"learning_rate": 1, "wd": 0.5, "lazy_update": True}
    trainer = gluon.Trainer(table.collect_params(), "sgd", options, store)
    with autograd.record():
        loss = table(np.array([[3, 5], [5, 8, 8]][rank]))
    loss.backward()
    trainer.step(1)
    assert table[0].weight.data()[:10, 0].tolist() == [1, 1, 1, -0.5, 1, -1.5, 1, 1, -1.5, 1]


def check_store():
    assert (store.num_workers, store.local_rank) == (2, rank)
    for dtype in ("float16", "float64", "int32"):
        x, scalar = np.full((2, 3), rank + 1, dtype), np.array(rank + 4, dtype)
        store.pushpull(["x", "scalar"], [[x, x.copy()], scalar])
        assert (x.tolist(), scalar.item()) == ([[6] * 3] * 2, 9)
    assert list(gluon.data.ShardedSampler(4, shuffle=False)) == [rank, rank + 2]


def dense_and_trainer(units=1):
    net = chain(nn.Dense(units, in_units=2))
    return net, gluon.Trainer(net.collect_params(), "sgd", kvstore="mpi")


def check_overflow_on_one_rank_skips_the_step_on_all():
    net, trainer = dense_and_trainer()
    amp.init_trainer(trainer)
    before = net[0].weight.data().tolist()
    backward(net, np.full((1, 2), onp.inf if rank else 1.0))
    trainer.step(2)
    assert net[0].weight.data().tolist() == before


def check_disagreements():
    with pytest.raises(mx.kv.RankError, match=r"'0.bias' is float32 \(1,\) on rank 0 but .*\(2,\)"):
        dense_and_trainer(rank + 1)
    net, trainer = dense_and_trainer()
    if rank == 0:
        backward(net, np.ones((1, 2)))
    with pytest.raises(mx.kv.RankError, match="new on rank 0 but stale on rank 1"):
        trainer.step(2, ignore_stale_grad=True)
    backward(net, np.ones((1, 2)))
    with pytest.raises(mx.kv.RankError, match=r"batch_size is 1.0 on rank 0 but 2.0"):
        trainer.step(rank + 1)
    net[0].bias.set_data(np.full(1, rank))
    with pytest.raises(mx.kv.RankError, match=r"checksum of parameter 0 '0.bias'"):
        trainer.step(2)
    with pytest.raises(mx.kv.RankError, match="waits to pass a barrier while rank 1 waits to sum"):
        trainer.allreduce_grads() if rank else store.barrier()


def check_the_estimator_steps_by_the_joint_batch():
    def fitted(x, kvstore):
        net = nn.Dense(1, in_units=1, weight_initializer="ones")
        net.initialize()
        trainer = gluon.Trainer(net.collect_params(), "sgd", kvstore=kvstore)
        loader = gluon.data.DataLoader(gluon.data.ArrayDataset(x, -x), len(x))
        Estimator(net, gluon.loss.L2Loss(), trainer=trainer).fit(loader, epochs=1)
        return net

    x = np.array([[1.0], [2.0], [3.0]])
    assert_same(fitted(np.split(x, [1])[rank], store), fitted(x, None))


def checks():
    for hybridize, sizes in (False, [3, 3]), (True, [4, 1]), (False, [4, 0]):
        check_joint_batch(hybridize, sizes)
    check_initial_values()
    check_store()
    check_row_sparse()
    check_overflow_on_one_rank_skips_the_step_on_all()
    check_the_estimator_steps_by_the_joint_batch()
    check_disagreements()
    sys.stdout.write("checked")


def interrupted_by(event):
    net, trainer = dense_and_trainer()
    if rank == 1:
        event()
    backward(net, np.ones((1, 2)))
    trainer.step(2)


PROGRAMS = {
    "checks": checks,
    "raises": lambda: interrupted_by(lambda: 1 / 0),
    "leaves": lambda: interrupted_by(sys.exit),
    "hangs": lambda: interrupted_by(lambda: time.sleep(100)),
    "killed": lambda: interrupted_by(lambda: os.kill(os.getpid(), signal.SIGKILL)),
}
PROGRAMS[sys.argv[1]]()

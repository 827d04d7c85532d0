"""Workers give the same batches as none, report every failure, and leave nothing running."""

import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, np
from minigluon.data import DataLoader, SimpleDataset
from minigluon.data.vision import transforms
from minigluon.data.workers import WorkerError, _attend

from support import run_python

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="sends local functions by fork")
both_kinds = pytest.mark.parametrize(
    "threads",
    [pytest.param(False, marks=needs_fork, id="processes"), pytest.param(True, id="threads")],
)


def loader_of(function, count=8, batch_size=2, **options):
    return DataLoader(SimpleDataset(range(count)).transform(function), batch_size, **options)


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    before = set(threading.enumerate())
    yield
    assert multiprocessing.active_children() == []
    for thread in set(threading.enumerate()) - before:
        if _attend.__name__ in thread.name:
            thread.join(60)
            assert not thread.is_alive()


@both_kinds
@pytest.mark.parametrize("prefetch", [0, None])
def test_batches_come_in_order(threads, prefetch):
    def early_ones_are_slow(n):
        time.sleep(0.02 * (n == 0))
        return np.full(100_000, n), n

    loader = loader_of(
        early_ones_are_slow, 7, num_workers=3, thread_pool=threads, prefetch=prefetch
    )
    batches = list(loader)
    assert [labels.tolist() for _, labels in batches] == [[0, 1], [2, 3], [4, 5], [6]]
    batches[1][0][:] += 1
    assert batches[1][0][:, -1].tolist() == [3, 4]


@both_kinds
def test_the_seed_fixes_random_transforms_for_any_number_of_workers(threads, hybridize):
    jitter = transforms.HybridCompose([transforms.RandomBrightness(0.5)])
    jitter.hybridize(hybridize)

    def run(seed, workers):
        mx.random.seed(seed)
        loader = loader_of(
            lambda n: jitter(np.ones((1, 1, 3))).sum() + np.random.uniform(),
            shuffle=True,
            num_workers=workers,
            thread_pool=threads,
        )
        epochs = (batch for _ in range(2) for batch in loader)
        return [n for batch in epochs for n in (*batch.tolist(), float(np.random.uniform()))]

    alone = run(1, 0)
    assert len(set(alone)) == len(alone)
    assert run(1, 1) == run(1, 3) == alone != run(2, 3)


@needs_fork
def test_processes_do_not_repeat_numpys_or_pythons_numbers():
    def run():
        mx.random.seed(1)
        loader = loader_of(lambda n: onp.array([onp.random.rand(), random.random()]), num_workers=2)
        return [n for _ in range(2) for batch in loader for n in batch.reshape(-1).tolist()]

    numbers = run()
    assert len(set(numbers)) == 32
    assert run() == numbers


@both_kinds
def test_workers_do_not_inherit_training_mode(threads):
    with autograd.record():
        loader = loader_of(lambda n: autograd.is_training(), 2, num_workers=1, thread_pool=threads)
        assert [batch.tolist() for batch in loader] == [[False, False]]


@both_kinds
def test_an_error_is_raised_at_its_batch(threads):
    def bad_fifth(n):
        return {}["label"] if n == 5 else n

    seen = []
    with pytest.raises(KeyError, match="label") as caught:
        for batch in loader_of(bad_fifth, num_workers=2, thread_pool=threads):
            seen += batch.tolist()
    assert seen == [0, 1, 2, 3]
    assert "bad_fifth" in str(caught.getrepr())


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "thread_pool": True}])
def test_stop_iteration_in_a_dataset_does_not_end_the_epoch_quietly(options):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader_of(lambda n: next(iter([])), **options))


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


def raise_awkward(n):
    raise Awkward("no ", "luck")


@needs_fork
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (raise_awkward, "Awkward: no luck"),
        (lambda n: os._exit(3), "exited with code 3"),
        (lambda n: sys.exit(), "exited with code 0"),
        (lambda n: os.kill(os.getpid(), 9), "signal 9.*memory"),
    ],
)
def test_a_process_that_cannot_answer_is_reported(function, message):
    with pytest.raises(WorkerError, match=message):
        list(loader_of(function, num_workers=2))


@needs_fork
def test_a_batch_that_cannot_be_sent_is_reported():
    with pytest.raises(TypeError, match="pickle"):
        list(loader_of(lambda n: threading.Lock(), batchify_fn=list, num_workers=1))


@both_kinds
def test_a_stuck_worker_times_out(threads):
    release = threading.Event()
    loader = loader_of(
        lambda n: release.wait(), 400_000, 200_000, num_workers=1, thread_pool=threads, timeout=0.1
    )
    with pytest.raises(TimeoutError, match=r"0\.1 s"):
        list(loader)
    release.set()


@needs_fork
def test_iterators_are_independent_and_end_their_processes_when_dropped():
    loader = loader_of(int, 40, num_workers=2)
    first, second = iter(loader), iter(loader)
    assert next(first).tolist() == next(second).tolist() == [0, 1]
    assert len(multiprocessing.active_children()) == 4
    del first
    assert len(multiprocessing.active_children()) == 2
    assert len(list(second)) == 19


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_workers_end_with_their_program(ending):
    script = f"""
import os
from minigluon.data import DataLoader
batches = iter(DataLoader(range(99), 2, num_workers=2))
print(next(batches), flush=True)
next(batches)  # both workers are up: on Windows, Python complains in one that is still starting
{ending}
"""
    # This returns only once every process that shares the output has gone.
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, timeout=120, check=True
    )
    assert (done.stdout.strip(), done.stderr) == (b"[0 1]", b"")


SCRIPT = """
import collections, multiprocessing
import mxnet as mx
from mxnet.gluon.data import ArrayDataset, DataLoader
def version():
    return mx.__version__
if __name__ == "__main__":
    multiprocessing.set_start_method("{}")
    Batch = collections.namedtuple("Batch", "total version")
    data = ArrayDataset(mx.nd.ones((4, 3))).transform(lambda x: 2 * x.sum())
    batchify = lambda samples: Batch(sum(samples).asnumpy().tolist(), version())
    batch, _ = DataLoader(data, 2, batchify_fn=batchify, num_workers=1)
    print(type(batch) is Batch, *batch)
"""


@pytest.mark.parametrize(
    ("method", "version"),
    [("spawn", "1.9.1"), (multiprocessing.get_all_start_methods()[-1], "2.0.0")],
)
def test_workers_of_an_mxnet_script_need_no_fork(method, version, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT.format(method))
    command = [
        sys.executable,
        "-m",
        "minigluon.compat",
        "--version",
        version,
        tmp_path / "train.py",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout.split() == ["True", "[12.0]", version], done.stderr


def test_workers_can_be_spawned():
    script = """
import multiprocessing, threading
import minigluon as mx
from minigluon.data import ArrayDataset, DataLoader
from minigluon.data.vision import transforms as T
multiprocessing.set_start_method("spawn")
steps = T.Compose([T.RandomBrightness(0.5), T.ToTensor()])
images = ArrayDataset(mx.np.ones((4, 1, 1, 3))).transform(steps)
def run(dataset, workers):
    mx.random.seed(1)
    return [batch.tolist() for batch in DataLoader(dataset, 2, num_workers=workers)]
print(run(images, 1) == run(images, 0))
lock = threading.Lock()
try:
    run(images.transform(lambda x: lock and x), 1)
except ValueError as error:
    print("thread_pool=True" in str(error))
"""
    assert run_python(script).split() == ["True", "True"]


class Drawing(mx.gluon.data.Dataset):
    def __init__(self, make):
        self.settings = {"generator": make(0)}

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.settings["generator"].random()


@pytest.mark.parametrize("make", [random.Random, onp.random.RandomState, onp.random.default_rng])
def test_a_datasets_own_generator_repeats_in_no_epoch_or_worker(make):
    loader = mx.gluon.data.DataLoader(Drawing(make), 1, num_workers=2)
    assert len({batch.item() for _ in range(2) for batch in loader}) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_progress_bar_does_not_choose_the_start_method(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text("""
from tqdm import tqdm
from minigluon import gluon
print([int(x.sum()) for x in tqdm(gluon.data.DataLoader([1, 2, 3, 4], 2, num_workers=2))])
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout == "[3, 7]\n"

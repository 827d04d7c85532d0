"""Data parallelism, on two real ranks of this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import minigluon as mx
from minigluon import np
from minigluon.core import launcher, thread_count
from minigluon.data import ShardedSampler

TESTS = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("ranks") / "programs.py"
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")


def run_ranks(program):
    if MPIEXEC is None and sys.platform == "win32":
        pytest.skip("the dev extra has no mpiexec for Windows")
    assert MPIEXEC, "install the dev extra, which brings mpiexec"
    paths = os.pathsep.join(map(str, [TESTS.parent, TESTS]))
    done = subprocess.run(
        [MPIEXEC, "-n", "2", sys.executable, PROGRAMS, program],
        env=os.environ | {"PYTHONPATH": paths, "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"},
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    return done.returncode, done.stdout + done.stderr


def test_two_ranks_match_one_process_and_report_disagreements():
    status, output = run_ranks("checks")
    assert (status, output.count("checked")) == (0, 2), output


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("raises", "rank 1 failed, which ends the job: ZeroDivisionError"),
        ("leaves", "rank 0 waits to take a step while rank 1 has exited"),
        ("never_joins", "a rank has exited before joining"),
        ("killed", "signal 9"),
        ("hangs", "for the others to take a step (MINIGLUON_WAIT_SECONDS)"),
    ],
)
def test_a_rank_that_stops_ends_the_job(program, message, monkeypatch):
    monkeypatch.setenv("MINIGLUON_WAIT_SECONDS", "3" if program == "hangs" else "100")
    status, output = run_ranks(program)
    assert status != 0
    assert message in output


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, (True, 8, 4)),
        ({"SLURM_NTASKS": "8"}, (False, 1, 1)),
        ({"SLURM_STEP_NUM_TASKS": "8", "PMI_SIZE": "1", "PMI_RANK": "0"}, (False, 1, 1)),
        ({"PMIX_RANK": "0"}, (True, 1, 1)),
    ],
)
def test_launchers_are_recognized(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    found = launcher.may_have_peers(), launcher.ranks_in_job(), launcher.ranks_on_this_machine()
    assert found == expected


def test_a_sampler_follows_a_job_that_shows_later(monkeypatch):
    sampler = ShardedSampler(4, shuffle=False)
    monkeypatch.setattr("minigluon.data.sampler.rank_and_size", lambda: (1, 2))
    assert (len(sampler), list(sampler)) == (2, [1, 3])


def test_a_local_store_sums_over_devices():
    store, out = mx.kvstore.create(), np.zeros(2)
    store.pushpull(0, [np.ones(2), np.full(2, 2)], out)
    assert (store.rank, store.num_workers, out.tolist()) == (0, 1, [3, 3])
    with pytest.raises(ValueError, match="key 0 has arrays of shapes"):
        store.pushpull(0, np.ones(1), out)


@pytest.mark.parametrize(
    ("remainder", "parts"),
    [
        ("pad", [[0, 3], [1, 0], [2, 1]]),
        ("discard", [[0], [1], [2]]),
        ("keep", [[0, 3], [1], [2]]),
    ],
)
def test_shards_in_order(remainder, parts):
    samplers = [ShardedSampler(4, 3, i, shuffle=False, remainder=remainder) for i in range(3)]
    assert [list(each) for each in samplers] == parts
    assert [len(each) for each in samplers] == [len(part) for part in parts]


def test_shuffled_shards_cover_each_epoch_in_a_new_order():
    left, right = ShardedSampler(20, 2, 0), ShardedSampler(20, 2, 1)
    first, second = [*left, *right], [*left, *right]
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))
    left.set_epoch(0)
    assert list(left) == first[:10]
    with pytest.raises(ValueError, match="part_index is 2 and num_parts 2"):
        ShardedSampler(20, 2, 2)


@pytest.mark.parametrize(("own", "ranks", "threads"), [(8, 1, 8), (8, 3, 2), (4, 2, 4), (8, 9, 1)])
def test_ranks_divide_the_cpus_of_their_launcher(own, ranks, threads, monkeypatch, tmp_path):
    for name in ("MINIGLUON_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MPI_LOCALNRANKS", str(ranks))
    monkeypatch.setattr(thread_count, "_CGROUP", tmp_path)
    monkeypatch.setattr(
        os, "sched_getaffinity", lambda pid: range(8 if pid else own), raising=False
    )
    assert thread_count.thread_count() == threads

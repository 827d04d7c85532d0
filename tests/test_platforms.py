"""What differs between operating systems."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from minigluon.backends.cpu.runtime import jit
from minigluon.core.thread_count import cgroup_quota, thread_count
from minigluon.train.distributed import watchdog

from support import run_python

# Leaves single free pages, 3 GB apart, as the first places where the system finds room.
SCATTERED_MEMORY = """
import ctypes, mmap
from minigluon import nn, np
def check(units):
    net, x = nn.Dense(units, activation="tanh"), np.ones((8, 16))
    net.initialize()
    expected = net(x)
    net.hybridize()
    return np.allclose(net(x), expected, atol=1e-5)
check(5)
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
start = reserve(60 << 30)
while reserve(mmap.PAGESIZE) > start:
    pass
for place in range(start, start + (60 << 30), 3 << 30):
    libc.munmap(ctypes.c_size_t(place), mmap.PAGESIZE)
print(check(6), check(7))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux places memory")
def test_kernels_load_between_large_arrays():
    assert run_python(SCATTERED_MEMORY) == "True True"


def test_code_for_windows_is_elf_and_reaches_its_constants_at_any_distance(monkeypatch):
    monkeypatch.setattr(jit.llvm, "get_process_triple", lambda: "x86_64-pc-windows-msvc")
    source = "define float @f(float %x) {\n %y = fmul float %x, 3.5\n ret float %y\n}"
    listing = jit.assembly(source, jit._host.__wrapped__()[0], "haswell")
    assert ".rodata" in listing and "movabsq" in listing and "%rip" not in listing


def test_threads_are_counted_where_the_system_tells_no_affinity(monkeypatch):
    for name in ("MINIGLUON_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 7)
    monkeypatch.setattr("minigluon.core.thread_count.cgroup_quota", lambda folder: 100)
    assert thread_count() == 7


def test_the_watchdog_needs_neither_select_nor_sigkill():
    as_on_windows = (
        "import runpy, select, signal, sys; vars(signal).pop('SIGKILL', 0); select.select = None;"
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    )
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]) as rank:
        numbers = map(str, (rank.pid, os.getpid(), 1, 0))
        command = [sys.executable, "-c", as_on_windows, watchdog.__file__, *numbers]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as watching:
            assert rank.wait(30) != 0
            assert watching.wait(30) == 0


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slice/job", {"slice/cpu.max": "200000 100000", "slice/job/cpu.max": "max 100000"}),
        ("0::/slice/job", {"cpu.max": "800000 100000", "slice/job/cpu.max": "200000 100000"}),
        (
            "3:memory:/other\n2:cpu,cpuacct:/job",
            {"cpu/job/cpu.cfs_quota_us": "200000", "cpu/job/cpu.cfs_period_us": "100000"},
        ),
    ],
)
def test_the_quota_is_the_least_from_the_own_cgroup_up(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership, "other/cpu.max": "1 1"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(f"{thread_count.__module__}._MEMBERSHIP", tmp_path / "membership")
    assert cgroup_quota(tmp_path) == 2


def _sysctl(name, value, *_):
    value.contents.value = name.endswith(b"DotProd")


@pytest.mark.parametrize("system", ["Linux", "Darwin", "Windows"])
def test_arms_features_come_from_the_operating_system(system, monkeypatch):
    library = SimpleNamespace(
        getauxval=lambda kind: {16: 1 << 20, 26: 1 << 13}[kind.value],
        sysctlbyname=_sysctl,
        IsProcessorFeaturePresent=lambda number: number == 43,
    )
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("ctypes.CDLL", lambda name: library)
    monkeypatch.setattr(jit.llvm, "get_process_triple", lambda: "aarch64-unknown-unknown")
    assert jit._host.__wrapped__()[2].endswith("+neon,+dotprod")

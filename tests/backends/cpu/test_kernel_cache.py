"""Whatever has become of the cache on disk, kernels give the right result."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from minigluon.backends.cpu.runtime import kernel_cache

from support import run_python

ONE_KERNEL = """
import minigluon as mx
net = mx.nn.Activation("relu")
net.hybridize()
print(net(mx.np.array([-1, 2])))
"""
ANOTHER_CPU = """
from minigluon.backends.cpu.runtime import jit
host = jit._host()[0], "generic", ""
jit._host = lambda: host
"""


def run(folder, prelude=""):
    """The cache's files after a process has computed with it."""
    env = os.environ | {"MINIGLUON_CACHE_DIR": str(folder), "MINIGLUON_TARGET": "portable"}
    assert run_python(prelude + ONE_KERNEL, env) == "[0. 2.]"
    return {path: path.read_bytes() for path in folder.glob("*.o") if path.is_file()}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGLUON_CACHE_DIR", str(tmp_path))
    kernel_cache.store("key", b"code" * 30)
    (path,) = tmp_path.iterdir()
    assert kernel_cache.load("key") == b"code" * 30
    return path


def test_damaged_files_are_written_again(tmp_path):
    whole = run(tmp_path)
    assert len(whole) > 1
    for path, content in whole.items():
        path.write_bytes(content[:100] + bytes(len(content) - 100))
    assert run(tmp_path) == whole


def test_no_cut_and_no_flipped_bit_goes_unnoticed(stored):
    whole = stored.read_bytes()
    for at in range(len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        for content in (whole[:at], flipped):
            stored.write_bytes(content)
            assert kernel_cache.load("key") is None


def test_a_file_under_another_kernels_name_is_not_used(stored):
    kernel_cache.store("other", b"other code")
    next(path for path in stored.parent.iterdir() if path != stored).replace(stored)
    assert kernel_cache.load("key") is None


def test_a_folder_in_a_files_place_is_harmless(stored):
    stored.unlink()
    stored.mkdir()
    kernel_cache.store("key", b"code")
    assert kernel_cache.load("key") is None
    assert [*stored.parent.iterdir()] == [stored]


def test_a_read_only_cache_is_still_read(stored, monkeypatch):
    def refuse(*_, **__):  # permissions would not stop root
        raise PermissionError

    monkeypatch.setattr(Path, "mkdir", refuse)
    kernel_cache.store("other", b"other code")
    assert (kernel_cache.load("key"), kernel_cache.load("other")) == (b"code" * 30, None)


def test_a_cache_that_cannot_be_made_is_done_without(stored):
    assert run(stored / "under a file") == {}


def test_processes_fill_one_cache_at_once(tmp_path):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, [tmp_path] * 3))
    files = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert {path: path.stat().st_mtime_ns for path in run(tmp_path)} == files


def test_another_cpus_kernels_are_left_alone(tmp_path):
    theirs = run(tmp_path, ANOTHER_CPU)
    both = run(tmp_path)
    assert len(both) == 2 * len(theirs)
    assert theirs.items() < both.items()


def test_the_oldest_kernels_go_when_there_are_too_many_and_nothing_else_does(stored, monkeypatch):
    folder = stored.parent
    for age in random.sample(range(12), 12):
        path = folder / (f"{age:064x}.o" if age else "notes.o")
        path.touch()
        os.utime(path, (age, age))
    monkeypatch.setattr(kernel_cache, "MOST_FILES", 6)
    kernel_cache.sweep(folder)
    kept = {"notes.o", stored.name, f"{10:064x}.o", f"{11:064x}.o"}
    assert {path.name for path in folder.iterdir()} == kept

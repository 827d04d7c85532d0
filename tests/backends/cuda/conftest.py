"""These tests use a real card where there is one, and otherwise the stand-in."""

import functools
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from unittest import mock

import pytest

import minigluon as mx
from minigluon.backends.cuda import nvidia
from minigluon.backends.cuda.runtime import allocator
from minigluon.core.device import resolve_device
from minigluon.core.registry import BACKENDS, GPUS

from gpu_stand_in import StandIn

_opened = {}  # the entries of `GPUS` and `BACKENDS`, for the stand-in (True) and for real cards


@functools.cache
def _ptxas():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc")
    except importlib.metadata.PackageNotFoundError:
        return shutil.which("ptxas")
    return next(str(file.locate()) for file in files if file.stem == "ptxas")


def _assemble(sources, folder):
    """Have `ptxas` compile kernels, all in one file. None may keep an array in local memory."""
    texts = [source.ptx() for source in sources]
    head = re.match(r".*?\.address_size 64\n", texts[0], re.S)[0]
    bodies = (
        re.sub(r"\bkernel|\bpool\b", rf"\g<0>{n}x", x[len(head) :]) for n, x in enumerate(texts)
    )
    (folder / "all.ptx").write_text(head + "".join(bodies))
    command = [_ptxas(), "-arch=sm_90", "-O1", "-v", folder / "all.ptx", "-o", folder / "all.cubin"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:2000]
    assert done.stderr.count("Compiling entry function") == len(texts)
    assert not any(".local" in text for text in texts)


def _using(is_stand_in):
    """Open gpu(0) for one test. The other tests of the process see no GPU in use."""
    gpus, backends = _opened.setdefault(is_stand_in, ({}, {}))
    with mock.patch.dict(GPUS, gpus), mock.patch.dict(BACKENDS, backends):
        yield resolve_device(mx.gpu())
        mx.npx.waitall()
        gpus.update(GPUS)
        backends.update({name: BACKENDS[name] for name in GPUS})


@pytest.fixture(scope="module")
def _assembling(tmp_path_factory):
    yield
    cards = [each.context.card for each in _opened.get(True, [{}])[0].values()]
    sources = [source for card in cards for source in card.sources]
    if sources and _ptxas():
        _assemble(sources, tmp_path_factory.mktemp("ptx"))
    for card in cards:
        card.sources.clear()


@pytest.fixture
def stand_in(monkeypatch, _assembling):
    """The stand-in for gpu(0), even where there is a card. Blocks end where their arrays do."""
    if sys.platform == "win32":
        pytest.skip("guard pages need mprotect")
    monkeypatch.setattr(nvidia, "Card", StandIn)
    monkeypatch.setattr(allocator, "block_size", lambda size: -(-max(size, 1) // 16) * 16)
    for device in _using(is_stand_in=True):
        context = GPUS[device.memory].context
        yield context.card
        context.allocator.release()
        context.card.log.clear()


@pytest.fixture
def gpu(request):
    """`mx.gpu()`, in full float32."""
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    if nvidia.Card is not StandIn and mx.num_gpus():
        yield from _using(is_stand_in=False)
    else:
        request.getfixturevalue("stand_in")
        yield mx.gpu()

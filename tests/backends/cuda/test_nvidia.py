"""The file that calls NVIDIA's libraries agrees with their headers, and the stand-in with it."""

import ctypes
import importlib.metadata
import inspect
import re

import pytest

import minigluon as mx
from minigluon import np
from minigluon.backends.cuda import nvidia
from minigluon.backends.cuda.kernels.elementwise import plan_copy
from minigluon.core.registry import GPUS

from gpu_stand_in import Refused, StandIn

PACKAGES = "nvidia-cublas", "nvidia-cudnn-cu13", "nvidia-cuda-runtime"
WIDE = {"int64_t": ctypes.c_int64, "long long int": ctypes.c_int64, "size_t": ctypes.c_size_t}


@pytest.fixture(scope="module")
def headers():
    try:
        files = [file for name in PACKAGES for file in importlib.metadata.files(name)]
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the wheels of the `cuda` extra")
    wanted = ("cublas_api.h", "cudnn_graph.h", "cudnn_graph_v9.h", "library_types.h")
    text = "".join(file.read_text() for file in files if file.name in wanted)
    return re.sub(r"/\*.*?\*/|//[^\n]*|CUDNN_DEPRECATED_ENUM", "", text, flags=re.S)


def test_constants_are_those_of_the_headers(headers):
    found = {name: int(x) for name, x in re.findall(r"\b(CU\w+)\s*=\s*(-?\d+)\s*[,}]", headers)}
    assert {name: found.get(name) for name in nvidia.CONSTANTS} == nvidia.CONSTANTS


def test_signatures_are_those_of_the_headers(headers):
    def as_ctype(parameter):
        kind = " ".join(parameter.replace("const", "").split()[:-1])
        is_pointer = "*" in parameter or re.search("(Handle|Stream|Descriptor)_t", kind)
        return ctypes.c_void_p if is_pointer else WIDE.get(kind, ctypes.c_int)

    for name, types in nvidia.SIGNATURES.items():
        parameters = re.search(rf"\b{name}\(([^)]*)\)", headers)[1].split(",")
        assert tuple(map(as_ctype, parameters)) == types, name


def test_the_stand_in_has_the_cards_methods():
    def methods(cls):
        members = inspect.getmembers(cls, inspect.isfunction)
        return {x: list(inspect.signature(f).parameters) for x, f in members if x[0] != "_"}

    assert methods(StandIn) == methods(nvidia.Card)


def test_the_stand_in_refuses_what_a_card_would(stand_in):
    context, x = GPUS[mx.gpu().memory].context, np.ones(64, device=mx.gpu())
    address = x._data.address
    assert address >> 48  # which no process can map
    for work in (stand_in.wait, lambda: stand_in.allocate(16), x.asnumpy):
        with stand_in, pytest.raises(Refused, match="during a capture"):
            stand_in.capture([work])
    with pytest.raises(Refused, match="outside `with card`"):
        stand_in.wait()
    with stand_in, pytest.raises(Refused, match="in no allocation"):
        stand_in.fill(address, 0, 65)

    half = x[:32]._data.view
    careless = plan_copy(half, half)._replace(alignments=(1, 1))
    with stand_in, pytest.raises(Refused, match="a misaligned access"):
        context.work(careless, [address + 4, address + 128])()

"""`import mxnet` under `minigluon.compat`, and the small modules that programs lean on."""

import functools
import importlib
import pickle
import struct
import subprocess
import sys

import pytest

import minigluon
import minigluon as mx
from minigluon import compat, nd, np, test_utils
from minigluon.core.errors import UnsupportedError

from support import run_python

SCRIPT = """
import sys
import mxnet as mx
import mxnet.gluon.nn as nn
import mxnet.numpy.random
from mxnet import autograd, context, init, np, npx
from mxnet.base import MXNetError
from mxnet.ndarray.ndarray import NDArray
from mxnet.symbol import Symbol
from mxnet.util import use_np
import neighbour, minigluon

@use_np
class Net(nn.HybridBlock):
    pass

assert nn.Dense is minigluon.nn.Dense and mx.nd.NDArray is NDArray and mx.sym.Symbol is Symbol
assert mx.MXNetError is MXNetError and mxnet.numpy is minigluon.np
minigluon.compat.install()
if __name__ == "__main__":
    print(mx.__version__, context.num_gpus(), mx.device.cpu(1), neighbour.ones, sys.argv[1:])
"""


def test_a_script_runs_unchanged(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").write_text("from mxnet import np\nones = np.ones(2)")
    command = [sys.executable, "-m", "minigluon.compat", tmp_path / "script.py", "--version", "7"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout == "2.0.0 0 cpu(1) [1. 1.] ['--version', '7']\n", done.stderr


def test_only_install_makes_a_module_named_mxnet():
    assert run_python("import sys, minigluon.compat; print('mxnet' in sys.modules)") == "False"


def test_install_refuses_another_version_or_another_mxnet(monkeypatch):
    with pytest.raises(UnsupportedError, match=r"2\.0"):
        compat.install("3.0")
    monkeypatch.setitem(sys.modules, "mxnet", sys)
    with pytest.raises(mx.MXNetError, match="imported already"):
        compat.install()


@pytest.mark.parametrize(
    ("parent", "name", "advice"),
    [(mx, "mod", "Trainer"), (mx, "kvstore_server", "mpiexec"), (mx.sym, "sparse", "dense")],
)
def test_a_name_that_is_left_out_says_what_to_use(parent, name, advice):
    assert not hasattr(parent, name)
    with pytest.raises(UnsupportedError, match=advice):
        getattr(parent, name)
    with pytest.raises(ImportError, match=advice):
        importlib.import_module(f"{parent.__name__}.{name}")


@pytest.mark.parametrize("path", [x for x in mx.aliases.LEFT_OUT if ".compat." not in x])
def test_every_name_that_is_left_out_has_its_advice(path):
    with pytest.raises(AttributeError, match="is not in minigluon"):
        functools.reduce(getattr, path.split(".")[1:], mx)


def test_numpy_semantics_cannot_be_switched_off():
    with mx.util.np_shape(), pytest.raises(UnsupportedError):
        mx.np_array(False)


def test_comparisons_suit_the_dtype():
    near = np.array([1 + 1e-4], dtype="float64")
    assert test_utils.almost_equal(nd.ones(3), near)
    assert not test_utils.almost_equal(nd.ones(3, dtype="float64"), near)
    assert not test_utils.almost_equal(nd.ones(3), near, use_broadcast=False)
    assert not test_utils.same(nd.ones(1), near)
    with pytest.raises(AssertionError, match="got differs from wanted"):
        test_utils.assert_almost_equal(near, 2, names=("got", "wanted"))
    with pytest.raises(AssertionError, match="did not raise"):
        test_utils.assert_exception(int, ValueError, "1")
    shapes = {test_utils.rand_ndarray(test_utils.rand_shape_2d(1, 2)).shape for _ in range(40)}
    assert shapes == {(1, 1), (1, 2)}


@pytest.mark.parametrize("name", ["mxnet.numpy\nndarray", "mxnet.ndarray.ndarray\nNDArray"])
def test_arrays_that_mxnet_pickled_load(name):
    content = struct.pack("<IiiqiiI2f", 0xF993FACA, 0, 1, 2, 2, 0, 0, 1.5, -2)
    fields = pickle.dumps({"handle": bytearray(content)}, 2)[2:-1]
    stream = b"c" + name.encode() + b"\nN\x85R" + fields + b"b."
    script = f"""
import pickle, minigluon.compat
minigluon.compat.install()
x = pickle.loads({stream!r})
assert (x * 2).asnumpy().tolist() == [3, -4] and type(x).__name__ == {name.split()[1]!r}
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_errors_have_the_types_that_programs_for_mxnet_catch():
    with pytest.raises(AssertionError, match="stype"):
        minigluon.gluon.Parameter(stype="dense")
    layer = minigluon.nn.LayerNorm(in_channels=3)
    layer.initialize()
    with pytest.raises(AssertionError, match="4 channels"):
        layer(minigluon.np.ones((2, 4)))
    for size in (3, 1 << 16):  # in NumPy, and in a kernel
        with pytest.raises(minigluon.MXNetError, match="out of bounds"):
            minigluon.nd.take(minigluon.nd.ones(2), minigluon.nd.arange(size), mode="raise")

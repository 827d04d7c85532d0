"""Gluon 1.x: the programs in `legacy/` give MXNet 1.9.1's results, and mistakes get errors."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as onp
import onnxruntime
import pytest
from safetensors.numpy import load_file

import minigluon
from minigluon import np
from minigluon.compat.v1.namespace import view
from minigluon.core.errors import (
    ArgumentError,
    FormatError,
    ShapeError,
    UnsupportedError,
)

from support import run_python

FOLDER = Path(__file__).with_name("legacy")

mx = view("minigluon")
gluon, nn, nd = mx.gluon, mx.gluon.nn, mx.nd


def results_of(script):
    command = [sys.executable, "-m", "minigluon.compat", "--version", "1.9", FOLDER / script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_agrees(found, expected):
    if isinstance(expected, list):
        assert len(found) == len(expected), (found, expected)
        for pair in zip(found, expected, strict=True):
            assert_agrees(*pair)
    else:
        near = isinstance(expected, float)
        assert found == (pytest.approx(expected, rel=2e-4, abs=5e-5) if near else expected)


@pytest.mark.parametrize(
    ("script", "record"), [("programs.py", "expected.json"), ("symbols.py", "symbols.json")]
)
def test_programs_give_the_results_of_mxnet(script, record):
    results, expected = (
        results_of(script),
        json.loads((FOLDER / record).read_text(encoding="utf-8")),
    )
    assert {name.split()[0] for name in results} == expected.keys()
    for name, found in results.items():
        try:
            assert_agrees(found, expected[name.split()[0]])
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


def test_modules_have_their_1x_paths_and_the_core_stays_as_it_is():
    script = """
import minigluon.compat
minigluon.compat.install("1.9")
minigluon.compat.install("1.9.1")
import mxnet as mx, mxnet.ndarray as F, mxnet.gluon.rnn.rnn_cell as cells, mxnet.metric
from mxnet.gluon.nn import *
from mxnet.gluon.data.dataloader import DataLoader
from mxnet.gluon.parameter import ParameterDict, DeferredInitializationError
try:
    minigluon.compat.install("2.0")
except mx.MXNetError as error:
    print(error)
print(mx.__version__, F is mx.nd, F.np is mx.np, cells.GRUCell is mx.gluon.rnn.GRUCell)
print(list(Dense(1).collect_params()), list(minigluon.nn.Dense(1).collect_params()))
"""
    assert run_python(script).splitlines() == [
        "mxnet is installed as 1.9.1; a process has only one",
        "1.9.1 True True True",
        "['dense0_weight', 'dense0_bias'] ['weight', 'bias']",
    ]


def test_the_core_refuses_hybrid_forward_and_shows_both_ways():
    class Old(minigluon.nn.HybridBlock):
        def hybrid_forward(self, F, x):
            return x

    with pytest.raises(TypeError, match=r'(?s)def forward.*install\(version="1.9"\)'):
        Old()


class Weighted(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__(prefix="own_")
        self.w = self.params.get("w", shape=(0,), allow_deferred_init=True, init="ones")
        self.function = function
        self.initialize()

    def hybrid_forward(self, F, x, w):
        return self.function(F, x, w)


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda F, x, w: x * F.exp(w), "exp does not settle"), (lambda F, x, w: x, "no operator")],
)
def test_a_shape_that_nothing_settles_is_named(function, reason):
    with pytest.raises(ShapeError, match=f"'own_w'.*{reason}"):
        Weighted(function)(nd.ones(3))


def test_shapes_follow_from_elementwise_operators_and_from_infer_shape():
    assert Weighted(lambda F, x, w: x + w)(nd.ones(3)).asnumpy().tolist() == [2, 2, 2]
    net = nn.HybridSequential()
    net.add(nn.Conv1D(2, 2), nn.Dense(1))
    net.infer_shape(nd.ones((1, 3, 5)))
    assert (net[0].weight.shape, net[1].weight.shape) == ((2, 3, 2), (1, 8))


def test_a_hybridized_block_that_reads_values_warns_and_runs_eagerly():
    net = nn.HybridLambda(lambda F, x: x if x.sum().asscalar() > 0 else -x)
    net.hybridize()
    with pytest.warns(UserWarning, match="runs eagerly.*reads an array's values"):
        assert net(nd.ones(1)).asscalar() == 1
    assert net(-2 * nd.ones(1)).asscalar() == 2


def test_a_graph_follows_the_switch_to_numpy_arrays():
    net = nn.HybridLambda(lambda F, x: x > 0)
    net.hybridize()
    assert net(np.ones(2)).dtype == "float32"
    assert mx.use_np(net.__call__)(np.ones(2)).dtype == "bool"
    assert not mx.is_np_array()


def test_parameters_that_clash_are_refused():
    net = nn.Sequential()
    net.add(nn.Dense(1, prefix="same_"), nn.Dense(1, prefix="same_"))
    with pytest.raises(ArgumentError, match="two different parameters are named 'same_weight'"):
        net.collect_params()
    with pytest.raises(ShapeError, match=r"'same_weight' has shape \(1, 0\)"):
        nn.Dense(2, params=net[0].params)
    with pytest.raises(ArgumentError, match="grad_req=write"):
        net[0].params.get("weight", grad_req="add")
    net.params.get_constant("c", [1])
    with pytest.raises(ArgumentError, match="not a constant of this value"):
        net.params.get_constant("c", [2])
    with pytest.raises(TypeError, match="ParameterDict"):
        nn.Dense(1, params=[1])


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    net = nn.Dense(1, in_units=2, weight_initializer="ones", prefix="d_")
    net.initialize()
    nd.save(tmp_path / "p", {"d_weight": nd.zeros((1, 2)), "d_bias": nd.zeros(3)})
    with pytest.raises(FormatError, match="'d_bias' has shape"):
        net.load_parameters(tmp_path / "p")
    with pytest.raises(ArgumentError, match="does not start with the prefix 'e_'"):
        net.collect_params().save(tmp_path / "p", strip_prefix="e_")
    assert net.weight.data().asnumpy().tolist() == [[1, 1]]


def test_a_layer_that_needs_shapes_refuses_a_symbol():
    with pytest.raises(UnsupportedError, match="cannot take a Symbol"):
        gluon.loss.SDMLLoss()(mx.sym.var("data"), mx.sym.var("label"))


def test_image_data_sets_hand_out_classic_arrays():
    folder = minigluon.data.vision.SAMPLE_FOLDER
    images = gluon.data.vision.FashionMNIST(folder, False, lambda x, y: (x.reshape((0, -3)), y))
    assert isinstance(images[0][0], nd.NDArray) and images[0][0].shape == (28, 28)
    with mx.util.np_array():
        assert gluon.data.vision.FashionMNIST(folder, False)[:3][1].asnumpy().shape == (3,)


class Small(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.conv, self.norm, self.out = nn.Conv2D(8, 3), nn.BatchNorm(), nn.Dense(4)

    def hybrid_forward(self, F, x):
        return self.out(F.relu(self.norm(self.conv(x))).reshape((0, -1)))


def test_a_1x_model_is_quantized_and_exported_to_onnx(tmp_path):
    net, x = Small(), nd.random.uniform(shape=(8, 3, 6, 6))
    net.initialize(mx.init.Xavier())
    expected = net(x).asnumpy()
    net.hybridize()
    net(x)
    net.export(tmp_path / "m")
    files = [str(tmp_path / name) for name in ("m-symbol.json", "m-0000.params", "m.onnx")]
    mx.onnx.export_model(*files[:2], [x.shape], [onp.float32], files[2])
    (found,) = onnxruntime.InferenceSession(files[2]).run(None, {"data": x.asnumpy()})
    onp.testing.assert_allclose(found, expected, atol=1e-5)
    batches = gluon.data.DataLoader(gluon.data.ArrayDataset(x), 4)
    small = mx.contrib.quantization.quantize_net(
        net, calib_data=batches, calib_mode="naive", num_calib_examples=5
    )
    assert any(param.dtype == "int8" for param in small.collect_params().values())
    onp.testing.assert_allclose(small(x).asnumpy(), expected, atol=0.05)


def test_contrib_has_the_operators():
    assert mx.contrib.nd is mx.contrib.ndarray is nd.contrib
    assert mx.contrib.sym is mx.contrib.symbol is mx.sym.contrib


def test_a_file_named_safetensors_is_one(tmp_path):
    net = nn.Dense(2, in_units=3)
    net.initialize()
    net.save_parameters(tmp_path / "net.safetensors")
    saved = load_file(tmp_path / "net.safetensors")
    assert saved["weight"].tolist() == net.weight.data().asnumpy().tolist()


def test_a_name_that_is_left_out_says_what_to_use():
    script = """
import minigluon.compat
minigluon.compat.install("1.9")
import mxnet as mx
for line in ["mx.io.ImageDetRecordIter", "import mxnet.rtc"]:
    try:
        exec(line)
    except (AttributeError, ImportError) as error:
        print(error)
"""
    refusal = "is not in minigluon:"
    assert run_python(script).splitlines() == [
        f"mx.io.ImageDetRecordIter {refusal} use mx.image.ImageDetIter",
        f"mx.rtc {refusal} subclass autograd.Function",
    ]


def test_the_flag_runs_gpus_on_the_cpu_and_says_so_once(tmp_path):
    (tmp_path / "train.py").write_text("""
import mxnet as mx
net = mx.gluon.nn.Dense(1, weight_initializer="ones")
net.initialize(ctx=[mx.gpu(0), mx.gpu(1)])
y = net(mx.nd.ones((1, 2), mx.gpu(1)))
print(y.context, y.asscalar(), mx.context.num_gpus())
""")
    command = [sys.executable, "-m", "minigluon.compat", "--version", "1.9"]
    options = {"capture_output": True, "text": True, "cwd": tmp_path}
    done = subprocess.run([*command, "--cpu-as-gpu", "train.py"], check=True, **options)
    assert done.stdout == "gpu(1) 2.0 1\n"
    assert done.stderr.count("UserWarning: mx.gpu() runs on the CPU") == 1
    if not minigluon.num_gpus():
        assert (
            "--cpu-as-gpu" in subprocess.run([*command, "train.py"], check=False, **options).stderr
        )


def test_packages_find_operators_in_the_dict_of_contrib():
    assert "box_encode" in nd.contrib.__dict__.keys() & mx.sym.contrib.__dict__.keys()

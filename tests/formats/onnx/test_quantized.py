"""Quantized blocks and tied tables in ONNX Runtime."""

from collections import Counter

import onnxruntime
import pytest

from minigluon import nn, np
from minigluon.model_zoo.vision.parts import branches
from minigluon.model_zoo.vision.resnet import BasicBlockV1
from minigluon.onnx import export_block
from minigluon.quantization import quantize_net, quantize_weights

from onnx_support import operators, runtime
from support import assert_close, block_of, chain, scrambled


def naive(net, x, **options):
    return quantize_net(net, calib_data=[x], calib_mode="naive", **options)


def optimized(block, x, folder, tolerance=0.03):
    """The operators that the runtime makes of the block, whose result is checked."""
    export_block(block, folder / "model.onnx", x[:1])
    assert_close(runtime(folder / "model.onnx")(x)[0], block(x), tolerance)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(folder / "model.onnx", options)
    return Counter(operators(folder / "optimized.onnx"))


def test_a_cnn_runs_in_integers_from_end_to_end(tmp_path):
    x = np.random.normal(size=(4, 3, 12, 12))
    stem = nn.Conv2D(8, 3, activation="relu"), nn.MaxPool2D()
    blocks = BasicBlockV1(8, 1, False, in_channels=8), BasicBlockV1(16, 1, True, in_channels=8)
    tail = branches(nn.Conv2D(4, 1), nn.Conv2D(4, 1)), nn.Conv2D(16, 1, activation="relu")
    net = scrambled(chain(*stem, *blocks, *tail, nn.GlobalAvgPool2D(), nn.Dense(3)), x)
    counts = optimized(naive(net, x), x, tmp_path)
    assert (counts["QLinearConv"], counts["QLinearAdd"], counts["QGemm"]) == (9, 2, 1)


def test_a_last_pointwise_convolution_runs_in_integers_and_gives_floats(tmp_path):
    x = np.random.normal(size=(4, 3, 5, 6))
    net = scrambled(chain(nn.Conv2D(8, 3, activation="relu"), nn.Conv2D(4, 1)), x)
    counts = optimized(naive(net, x), x, tmp_path, 0.01)
    assert (counts["QLinearConv"], counts["MatMulIntegerToFloat"]) == (1, 1)


@pytest.mark.parametrize("mode", ["naive", "none"])
def test_a_layer_that_is_called_twice(mode, tmp_path):
    x = np.random.normal(size=(4, 8))
    net = scrambled(block_of(lambda self, x: self.a(np.tanh(self.a(x))), a=nn.Dense(8)), x)
    optimized(quantize_net(net, calib_data=[x], calib_mode=mode), x, tmp_path)


def test_a_bias_that_int32_cannot_hold_is_added_in_float(tmp_path):
    x = np.random.normal(size=(4, 3, 4, 4))
    net = scrambled(chain(nn.Conv2D(4, 1), nn.Conv2D(4, 1)), x)
    net[0].weight.data()[...] *= 1e-9
    assert optimized(naive(net, x), x, tmp_path)["QLinearConv"] == 0


@pytest.mark.parametrize(
    "convert",
    [
        lambda net, x: net,
        naive,
        lambda net, x: quantize_net(net, calib_data=[x]),
        lambda net, x: quantize_weights(net, 4),
    ],
    ids=["float", "static", "dynamic", "weights"],
)
def test_a_tied_table_is_stored_once(convert, tmp_path):
    def forward(self, tokens):
        return self.dense(np.tanh(self.table(tokens))) @ self.table.weight.data().T

    tokens = np.random.randint(0, 512, (4, 16))
    members = {"table": nn.Embedding(512, 128), "dense": nn.Dense(128, flatten=False)}
    net = scrambled(block_of(forward, **members), tokens)
    block = convert(net, tokens)
    optimized(block, tokens, tmp_path)
    assert (tmp_path / "model.onnx").stat().st_size < 1.7 * 512 * 128 * (4 if block is net else 1)


@pytest.mark.parametrize("channels", [1, 3, 8])
def test_the_runtimes_fastest_kernels_do_not_saturate(channels, tmp_path):
    x = np.random.uniform(0.9, 1, (4, channels, 6, 6))
    net = scrambled(chain(nn.Conv2D(8, 3, activation="relu"), nn.Conv2D(8, 1), nn.Dense(4)), x)
    for layer in net:
        layer.weight.set_data(np.random.uniform(0.9, 1, layer.weight.shape))
    export_block(block := naive(net, x), tmp_path / "model.onnx", x)
    assert_close(runtime(tmp_path / "model.onnx")(x)[0], block(x), 0.01)

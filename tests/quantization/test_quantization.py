import copy
import json
import logging
import pickle
from pathlib import Path

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, cli, debug, gluon, nn, np, npx
from minigluon.compat.module import Module
from minigluon.contrib.quantization import quantize_net
from minigluon.core.errors import FormatError, GradientError

from support import assert_close, block_of, chain, kernels_of, scrambled


@pytest.fixture
def x():
    return np.random.normal(size=(16, 3, 10, 10))


@pytest.fixture
def net(x):
    first = nn.Conv2D(16, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D()
    rest = nn.Conv2D(32, 3, activation="relu"), nn.Dropout(0.5), nn.Dense(24, activation="relu")
    return scrambled(chain(*first, *rest, nn.Dense(5)), x)


def naive(net, x, **options):
    return quantize_net(net, calib_data=[x], calib_mode="naive", **options)


def assert_int8_close(actual, expected):
    assert 1e-5 < abs(actual - expected).max() / abs(expected).max() < 0.04


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"quantized_dtype": "int8"},
        {"quantize_granularity": "channel-wise"},
        {"calib_mode": "none"},
    ],
    ids=str,
)
def test_the_result_is_close_and_the_network_is_unchanged(net, x, options):
    expected = net(x)
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(x, np.arange(16)), batch_size=6)
    quantized = quantize_net(net, calib_data=loader, **{"calib_mode": "naive", **options})
    assert_int8_close(quantized(x), expected)
    assert_close(net(x), expected, 0)
    with debug.reference():
        reference = quantized(x)
    assert_close(quantized(x), reference, 0)


def test_only_integers_pass_between_layers(net, x):
    graph = debug.optimized_graph(naive(net, x), x)
    assert sum("gemm" in kernel for kernel in kernels_of(graph)) == 4
    kinds = [node.output.type.dtype.kind for node in graph.nodes if node.op.name == "fused"]
    assert set(kinds[:-1]) <= {"i", "u"}


def test_the_file_holds_int8_weights_with_a_scale_per_channel(net, x, tmp_path):
    quantized = naive(net, x)
    symbol_file, params_file = quantized.export(tmp_path / "int8")
    arrays = npx.load(params_file)
    weight, scales = arrays["arg:4.weight"], arrays["arg:4.weight_scale"]
    assert (weight.dtype, weight.shape, scales.shape) == ("int8", (32, 16, 3, 3), (32,))
    pairs = weight.astype("int32").reshape(32, 8, 2, 3, 3).sum(2)
    largest = np.maximum(abs(weight).max((1, 2, 3)), abs(pairs).max((1, 2, 3)))
    assert set(largest.tolist()) <= {126, 127, 128}
    assert_close(
        weight * scales.reshape(32, 1, 1, 1), net[4].weight.data(), float(scales.max()) / 1.99
    )
    assert max(array.size for array in arrays.values() if array.dtype != "int8") == 32

    imported = nn.SymbolBlock.imports(symbol_file, "data", params_file)
    assert_close(imported(x[:3]), quantized(x)[:3], 0)
    assert {param.grad_req for param in imported.collect_params().values()} == {"null"}

    document = json.loads(Path(symbol_file).read_text())
    own = [node for node in document["nodes"] if node["op"].startswith("_minigluon_quantize")]
    assert [node["attrs"]["format_version"] for node in own] == ["1", "2"] * 4
    own[0]["attrs"]["format_version"] = "3"
    Path(symbol_file).write_text(json.dumps(document))
    with pytest.raises(FormatError, match="upgrade minigluon"):
        nn.SymbolBlock.imports(symbol_file, "data", params_file)


def test_it_is_a_frozen_feature_extractor_with_no_gradient_through_it(net, x):
    quantized, head = naive(net, x), chain(nn.Dense(1))
    with autograd.record():
        features = quantized(x)
        y = head(features)
    y.backward()
    assert_close(features, quantized(x), 0)
    assert_close(head[0].weight.grad()[0], features.sum(0))
    x.attach_grad()
    with autograd.record():
        y = quantized(x)
    with pytest.raises(GradientError, match="quantized network has no gradient"):
        y.backward()


def test_shared_layers_residual_sums_and_sizes_in_forward(x):
    def forward(self, x):
        y = npx.relu(self.norm(self.conv(x)) + self.conv(x * 3) + x)
        return self.dense(y.reshape(y.shape[0], -1))

    members = {"conv": nn.Conv2D(3, 3, padding=1), "norm": nn.BatchNorm(), "dense": nn.Dense(4)}
    block = scrambled(block_of(forward, **members), x)
    assert_int8_close(naive(block, x)(x[:5]), block(x[:5]))


def test_dead_channels_dead_inputs_and_huge_biases():
    net = chain(nn.Dense(3, in_units=4))
    net[0].weight.set_data(np.array([[1e-9] * 4, [0] * 4, [1] * 4]))
    net[0].bias.set_data(np.array([1e6, -2, 0]))
    for x in (np.ones((2, 4)), np.zeros((2, 4))):
        onp.testing.assert_allclose(
            naive(net, x, quantize_granularity="channel-wise")(x), net(x), 1e-6
        )


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"exclude_layers": ["0"]}, 3),
        ({"exclude_layers_match": ["[67]"]}, 2),
        ({"exclude_operators": ["Convolution"]}, 2),
    ],
)
def test_excluded_layers_stay_float(net, x, options, count):
    quantized = naive(net, x, **options)
    assert sum(param.dtype == "int8" for param in quantized.collect_params().values()) == count
    assert_int8_close(quantized(x), net(x))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda net, x: quantize_net(net, calib_mode="naive"), "needs calib_data"),
        (lambda net, x: quantize_net(net, calib_data=[], calib_mode="naive"), "no samples"),
        (lambda net, x: naive(net, x[:0]), "no samples"),
        (lambda net, x: naive(net, x / 0), "batch 0, the input of layer '0'"),
        (lambda net, x: naive(net, x, exclude_layers=["head"]), "no layer 'head'"),
        (lambda net, x: naive(net, x, quantized_dtype="uint8"), "layer '0' goes down to"),
        (lambda net, x: naive(chain(nn.Flatten()), x), "no float32 convolution or dense layer"),
    ],
)
def test_bad_requests_name_the_cause(net, x, attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(net, x)


def test_calibration_takes_nested_inputs_and_data_iterators(net, x):
    batches = mx.io.NDArrayIter(x.asnumpy(), onp.arange(16), batch_size=8)
    assert_int8_close(quantize_net(net, calib_data=batches, calib_mode="naive")(x), net(x))
    cell, step = gluon.rnn.LSTMCell(8), np.random.normal(size=(4, 3))
    cell.initialize()
    states = [np.random.normal(size=(4, 8)) for _ in range(2)]
    quantized = quantize_net(cell, calib_data=[(step, states)], calib_mode="naive")
    assert_int8_close(quantized(step, states)[0], cell(step, states)[0])


def test_a_misspelled_operator_is_refused(net, x):
    with pytest.raises(ValueError, match="no operator 'fullyconnected'"):
        naive(net, x, exclude_operators=["fullyconnected"])


def test_a_tensor_of_zeros_in_calibration_finds_its_range_at_run_time():
    net, x = chain(nn.Dense(3, use_bias=False)), np.random.normal(size=(8, 16))
    block = quantize_net(scrambled(net, x), calib_data=[x * 0], calib_mode="naive")
    assert abs(block(x) - net(x)).max() < 0.05 * abs(net(x)).max()


def test_a_calibrated_range_must_be_finite_in_float32(x):
    with pytest.raises(ValueError, match="expected two finite numbers"):
        npx.quantize_v2(x, min_calib_range=0, max_calib_range=1e39)


def test_a_block_made_with_the_logging_module_can_be_copied(net, x):
    block = quantize_net(net, calib_data=[x], calib_mode="naive", logger=logging)
    for other in copy.deepcopy(block), pickle.loads(pickle.dumps(block)):
        assert_close(other(x), block(x))
        assert other.report().error == block.report().error


def test_casting_keeps_the_integers(net, x):
    block = quantize_net(net, calib_data=[x], calib_mode="naive")
    expected = block(x)
    block.cast("float32")
    with pytest.raises(TypeError, match="a quantized block cannot be cast to float16"):
        block.cast("float16")
    assert_close(block(x), expected)


def test_the_forms_of_data_shapes(net, x):
    expected = quantize_net(net, data_shapes=[x.shape])(x)
    assert_close(quantize_net(net, data_shapes=[("data", x.shape)])(x), expected)
    with pytest.raises(ValueError, match=r"write \[\("):
        quantize_net(net, data_shapes=x.shape)


def test_a_field_may_be_none(net, x):
    masked = block_of(lambda self, x, mask: self.net(x if mask is None else x * mask))
    masked.net = net
    block = quantize_net(masked, calib_data=[(x, None)], calib_mode="naive")
    assert_close(block(x, None), quantize_net(net, calib_data=[x], calib_mode="naive")(x))


@pytest.mark.parametrize("value", [0, -1, onp.nan, onp.inf])
def test_a_file_with_a_bad_scale_is_refused(net, x, value, tmp_path):
    symbol_file, params_file = naive(net, x).export(tmp_path / "int8")
    arrays = npx.load(params_file)
    arrays["arg:4.weight_scale"][3] = value
    mx.nd.save(params_file, arrays)
    for opening in (
        lambda: nn.SymbolBlock.imports(symbol_file, "data", params_file),
        lambda: mx.model.load_checkpoint(tmp_path / "int8", 0),
        lambda: Module(mx.sym.load(symbol_file)).load_params(params_file),
        lambda: mx.onnx.export_model(
            symbol_file, params_file, [x.shape], "float32", tmp_path / "x"
        ),
        lambda: cli.main(["run", symbol_file, "--traceback"]),
    ):
        with pytest.raises(
            FormatError, match=r"'4\.weight_scale' has a scale that is not positive"
        ):
            opening()

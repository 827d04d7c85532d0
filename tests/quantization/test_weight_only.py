"""`quantize_weights`."""

import copy
import math

import numpy as onp
import pytest

from minigluon import autograd, debug, nn, np, npx
from minigluon.graph.edits import all_nodes
from minigluon.model_zoo.text import GPT2, Generator
from minigluon.quantization import quantize_weights
from minigluon.quantization.fidelity import relative_error

from support import assert_close, block_of, chain, reimported, scrambled


def error(block, net, x):
    return relative_error([block(x).asnumpy()], [net(x).asnumpy()])


def count(block, x, name):
    return sum(node.op.name == name for node in all_nodes(debug.optimized_graph(block, x)))


@pytest.fixture
def x():
    return np.random.normal(size=(5, 3, 25))


@pytest.fixture
def net(x):
    return scrambled(chain(nn.Dense(64, activation="relu"), nn.Dense(7)), x)


@pytest.mark.parametrize(("bits", "most"), [(8, 0.01), (4, 0.15)])
def test_the_copy_is_close_and_the_same_in_every_mode(net, x, bits, most, tmp_path):
    expected, block = net(x), quantize_weights(net, bits)
    result = block(x)
    assert 1e-4 < error(block, net, x) < most
    assert_close(net(x), expected, 0)
    assert count(block, x, "widening_gemm") == 2
    assert_close(reimported(block, tmp_path, x)(x[:1]), result[:1])
    other = quantize_weights(scrambled(copy.deepcopy(net), x), bits)
    block.save_parameters(tmp_path / "narrow.params")
    other.load_parameters(tmp_path / "narrow.params")
    assert_close(other(x), result, 0)
    block.hybridize(False)
    assert_close(block(x), result)


def test_an_imported_model_is_quantized_alike(net, x, tmp_path):
    block = quantize_weights(reimported(net, tmp_path, x), 4, exclude_layers=["1"])
    expected = quantize_weights(net, 4, exclude_layers=["1"])(x)
    assert count(block, x, "widening_gemm") == 1
    assert_close(block(x), expected)
    assert_close(reimported(block, tmp_path, x)(x), expected)


def test_calibration_makes_rounding_errors_cancel():
    mixing = np.random.normal(size=(6, 40))
    x, fresh = (np.random.normal(size=(64, 6)) @ mixing for _ in range(2))
    net = scrambled(chain(nn.Dense(16)), x)
    for bits in 4, 8:
        plain, calibrated = (quantize_weights(net, bits, calib_data=data) for data in (None, [x]))
        assert error(calibrated, net, fresh) < 0.6 * error(plain, net, fresh)


def test_a_tied_table_stays_one_array_and_keeps_the_scores_apart():
    def forward(self, tokens):
        return self.norm(self.table(tokens)) @ self.table.weight.data().T

    tokens = np.random.randint(0, 200, (2, 8))
    net = scrambled(block_of(forward, table=nn.Embedding(200, 16), norm=nn.LayerNorm()), tokens)
    net.table.weight.data()[:, 3] = 0.5 + 0.002 * np.random.normal(size=200)
    net.norm.gamma.data()[3] = 100
    block = quantize_weights(net, 4)
    assert abs(npx.log_softmax(block(tokens)) - npx.log_softmax(net(tokens))).mean() < 0.02
    large = [v.type for v in debug.optimized_graph(block, tokens).inputs if v.type.size > 1000]
    assert {kind.dtype.name for kind in large} == {"int8"}


def test_a_language_model_generates_from_narrow_weights():
    model, prompt = GPT2(vocab_size=50, units=32, num_layers=1, num_heads=2), [1, 2, 3]
    model.initialize()
    expected = model.generate(prompt, 3, eos_token=())
    small = quantize_weights(model)
    assert small.generate(prompt, 3, eos_token=()) == expected
    tables = {p for p in small.collect_params().values() if p.shape == (50, 32)}
    assert [table.dtype for table in tables] == ["int8"]
    graph = debug.optimized_graph(Generator(small, 3, eos_token=()), np.array([prompt], "int32"))
    (loop,) = (node for node in graph.nodes if node.op.name == "native_loop")
    matrices = {p for p in model.collect_params().values() if len(p.shape) == 2}
    products = [node for node in all_nodes(loop.attrs["body"]) if node.op.name == "widening_gemm"]
    assert len(products) == len(matrices) - 1  # all but the positions


def test_gradients_pass_through_to_what_stays_in_float(net, x):
    block, gradients = quantize_weights(net), []
    for each in net, block:
        with autograd.record():
            y = each(x)
        y.backward()
        gradients.append(each[0].bias.grad())
    assert relative_error(gradients[1:], gradients[:1]) < 0.2
    assert block.collect_params()["0.weight_scale"].grad_req == "null"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 3}, "bits"),
        ({"group_size": 32}, "group_size is 32 with 8 bits"),
        ({"bits": 4, "group_size": 12}, "a multiple of 8"),
        ({"exclude_layers": ["head"]}, "no layer 'head'"),
        ({"exclude_layers": ["0", "1"]}, "no float32 dense layer"),
        ({"num_calib_batches": 1}, "needs calib_data"),
        ({"calib_data": [onp.full((1, 75), math.inf, "float32")]}, "layer '0' is not finite"),
    ],
)
def test_bad_requests_name_the_cause(net, options, message):
    with pytest.raises(ValueError, match=message):
        quantize_weights(net, **options)


def test_the_integers_cannot_be_cast_or_set(net):
    block = quantize_weights(net)
    with pytest.raises(TypeError, match="is quantized"):
        block.cast("float16")
    with pytest.raises(ValueError, match="cannot be set"):
        block[0].weight.set_data(net[0].weight.data())

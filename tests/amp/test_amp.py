"""Mixed precision: which operands are rounded, in each way of running, and loss scaling."""

import copy

import ml_dtypes
import numpy as onp
import pytest

import minigluon as mx
from minigluon import amp, autograd, gluon, nd, nn, np, npx, sym
from minigluon.core.errors import ArgumentError, DTypeError, MXNetError

from support import assert_close, block_of, chain, scrambled

pytestmark = pytest.mark.filterwarnings("ignore:there is no .* dot product")
FORMATS = {"bfloat16": ml_dtypes.bfloat16, "float16": onp.float16}


@pytest.fixture(autouse=True)
def _reset():
    yield
    amp.reset()


def rounded(x, dtype="bfloat16"):
    return onp.asarray(x).astype(FORMATS[dtype]).astype("float32")


def dense(x, layer, dtype="bfloat16"):
    return rounded(x, dtype) @ rounded(layer.weight.data(), dtype).T + layer.bias.data().asnumpy()


def wide(x, layer):
    return onp.asarray(x) @ layer.weight.data().asnumpy().T + layer.bias.data().asnumpy()


def two_layers():
    x = np.random.normal(size=(3, 8))
    return scrambled(chain(nn.Dense(8), nn.Dense(4, use_bias=True)), x), x


def casts(symbol):
    return symbol.tojson(remove_amp_cast=False).count('"op": "_minigluon_amp_cast"')


def test_astype_rounds_to_nearest_even():
    values = [1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, onp.nan, -0.0]
    expected = onp.array([1, 1 + 2**-6, onp.inf, onp.nan, -0.0], "float32")
    for array in (np.array(values), nd.array(values)):
        for name in ("bfloat16", ml_dtypes.bfloat16, onp.dtype([("bfloat16", "u2")])):
            result = array.astype(name)
            assert (type(result), result.dtype) == (type(array), "float32")
            onp.testing.assert_array_equal(result.asnumpy(), expected)
    assert np.array([257], "int32").astype("bfloat16").tolist() == [256]
    with pytest.raises(DTypeError, match="no array has the dtype bfloat16; astype"):
        np.zeros(2, "bfloat16")


def test_casting_a_block_rounds_its_parameters():
    net, _ = two_layers()
    expected = rounded(net[1].weight.data())
    net.cast("bfloat16")
    assert_close(net[1].weight.data(), expected, 0)


def test_batch_norm_is_cast_alone_as_it_is_in_a_network():
    norm = scrambled(chain(nn.BatchNorm()), np.ones((2, 3)))[0]
    expected = rounded(norm.gamma.data())
    norm.cast("bfloat16")
    assert_close(norm.gamma.data(), expected, 0)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("dtype", FORMATS)
def test_init_rounds_operands_and_their_gradients(dtype, hybridize):
    x, head = np.random.normal(size=(3, 8)), np.random.normal(size=(3, 4))
    layer = scrambled(chain(nn.Dense(4)), x)[0]
    layer.hybridize(hybridize)
    assert_close(layer(x), wide(x, layer))
    amp.init(dtype)
    x.attach_grad()
    with autograd.record():
        y = layer(x)
    y.backward(head)
    assert_close(y, dense(x, layer, dtype))
    assert_close(layer(x), dense(x, layer, dtype))
    assert_close(x.grad, rounded(head.asnumpy() @ rounded(layer.weight.data(), dtype), dtype))
    amp.reset()
    assert_close(layer(x), wide(x, layer))


def in_cond(self, x):
    return npx.cond(lambda y: abs(y).sum() > 0, self.layer, lambda y: y, [x])


def in_foreach(self, x):
    return npx.foreach(lambda rows, state: (self.layer(rows), state), x[None], x)[0][0]


def in_while_loop(self, x):
    step = lambda y: (None, self.layer(y))  # noqa: E731
    return npx.while_loop(lambda y: abs(y).sum() > 0, step, [x], 1)[1][0]


@pytest.mark.parametrize("forward", [in_cond, in_foreach, in_while_loop])
def test_the_lists_reach_into_control_flow(forward):
    x = np.random.normal(size=(3, 8))
    net = scrambled(block_of(forward, layer=nn.Dense(8)), x)
    expected = dense(x, net.layer)
    net.hybridize()
    net(x)
    symbol, params = net.export(None)
    converted = amp.convert_hybrid_block(net, x, "bfloat16", cast_params_offline=True)
    assert_close(converted(x), expected)
    assert_close(
        converted.collect_params()["layer.weight"].data(), rounded(net.layer.weight.data()), 0
    )
    assert_close(
        nn.SymbolBlock(amp.convert_symbol(symbol, "bfloat16"), "data", params)(x), expected
    )
    for kept in ({"fp32_ops": ["FullyConnected"]}, {"excluded_sym_names": ["layer"]}):
        assert_close(amp.convert_hybrid_block(net, "bfloat16", **kept)(x), wide(x, net.layer))
    amp.init("bfloat16")
    for block in (net, nn.SymbolBlock(symbol, "data", params)):
        for active in (True, False):
            block.hybridize(active)
            assert_close(block(x), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: chain(nn.Conv1D(4, 3), nn.BatchNorm()),
        lambda: chain(nn.Conv1DTranspose(4, 3), nn.BatchNorm()),
        lambda: chain(gluon.rnn.LSTM(4)),
        lambda: block_of(lambda self, x: npx.batch_dot(x, x * 3, transpose_b=True)),
        lambda: block_of(lambda self, x: np.einsum("abc,abd->cd", x, x) + x[0].T @ x[1]),
        lambda: block_of(lambda self, x: np.dot(x[x > 0], x[x > 0])),
    ],
)
def test_eager_hybridized_and_converted_agree(make):
    mx.random.seed(0)
    x = np.random.normal(size=(2, 3, 5))
    net = scrambled(make(), x)
    exact, converted = net(x), amp.convert_hybrid_block(net, x, "bfloat16")(x)
    amp.init("bfloat16")
    eager = net(x)
    net.hybridize()
    assert_close(net(x), eager, 2e-6)
    assert_close(converted, eager, 2e-6)
    assert_close(eager, exact, 0.02)
    assert abs(eager - exact).max() > 2e-5


def test_a_graph_inside_an_eager_block_and_other_dtypes():
    net, x = two_layers()
    net[0].hybridize()
    doubles = copy.deepcopy(net)
    doubles.cast("float64")
    expected = doubles(x.astype("float64"))
    amp.init("bfloat16")
    assert_close(net(x), dense(net[0](x), net[1]))
    assert_close(doubles(x.astype("float64")), expected, 0)


def test_the_lists_choose_the_operators():
    x = np.random.normal(size=(3, 8))
    net = scrambled(block_of(lambda self, x: np.exp(self.layer(x)), layer=nn.Dense(4)), x)
    full, narrow = wide(x, net.layer), dense(x, net.layer)
    for options, expected in [
        ({"fp32_ops": ["FullyConnected"]}, full),
        ({"fp32_ops": ["_sg_onednn_fully_connected"]}, full),
        ({"conditional_fp32_ops": [("FullyConnected", "num_hidden", ["4"])]}, full),
        ({"conditional_fp32_ops": [("FullyConnected", "no_bias", ["true"])]}, narrow),
        ({"target_precision_ops": ["exp"]}, rounded(full)),
    ]:
        amp.init("bfloat16", **options)
        assert_close(net(x), onp.exp(expected))


def test_converting_leaves_the_block_alone_and_honours_exclusions():
    net, x = two_layers()
    before = net[1].weight.data().copy()
    options = {"excluded_sym_names": ["0"], "cast_params_offline": True}
    converted = amp.convert_hybrid_block(net, x, target_dtype="bfloat16", **options)
    assert_close(converted(x[:2]), dense(net[0](x[:2]), net[1]))
    params = converted.collect_params()
    assert_close(params["0.weight"].data(), net[0].weight.data(), 0)
    assert_close(params["1.weight"].data(), rounded(before), 0)
    assert_close(params["1.bias"].data(), net[1].bias.data(), 0)
    assert_close(net[1].weight.data(), before, 0)
    with pytest.warns(UserWarning, match=r"\['2'\], which the graph lacks"):
        amp.convert_hybrid_block(net, x, excluded_sym_names=["2"])


@pytest.mark.parametrize("remove", [False, True])
@pytest.mark.parametrize("way", ["init", "convert"])
def test_export_keeps_or_removes_the_casts(way, remove, tmp_path):
    x = np.random.normal(size=(3, 8))
    net = block = scrambled(chain(nn.Dense(4)), x)
    if way == "init":
        amp.init("bfloat16")
        net.optimize_for(x, backend="ONEDNN")
    else:
        block = amp.convert_hybrid_block(net, x, "bfloat16")
    assert casts(block.export(None, remove_amp_cast=remove)[0]) == 2 * (not remove)
    symbol_file, params_file = block.export(tmp_path / "net", remove_amp_cast=remove)
    amp.reset()
    loaded = nn.SymbolBlock.imports(symbol_file, "data", params_file)
    assert_close(loaded(x), (wide if remove else dense)(x, net[0]))


def test_convert_model():
    first = sym.FullyConnected(sym.var("data"), num_hidden=4, no_bias=True, name="first")
    symbol = sym.FullyConnected(first, num_hidden=2, no_bias=True, name="second")
    args = {"first_weight": nd.random.normal(shape=(4, 8)), "second_weight": nd.ones((2, 4)) / 3}
    options = {"excluded_sym_names": ["second"], "cast_optional_params": True}
    converted, new, aux = mx.contrib.amp.convert_model(symbol, args, {}, "bfloat16", **options)
    assert (casts(converted), aux, converted.list_outputs()) == (2, {}, ["second_output"])
    assert converted.infer_shape(data=(3, 8)) == symbol.infer_shape(data=(3, 8))
    assert converted.infer_type(data="float32") == symbol.infer_type(data="float32")
    assert sym.fromjson(converted.tojson()).attr_dict() == symbol.attr_dict()
    assert_close(new["first_weight"].asnumpy(), rounded(args["first_weight"].asnumpy()), 0)
    x = nd.random.normal(shape=(3, 8))
    hidden = rounded(x.asnumpy()) @ new["first_weight"].asnumpy().T
    assert_close(converted.eval(data=x, **new)[0].asnumpy(), hidden @ onp.full((4, 2), 1 / 3))
    assert casts(amp.convert_symbol(converted, {"data": "float32"}, {}, "bfloat16")) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_dtype": "int8"}, "target_dtype is 'int8'"),
        ({"fp32_ops": ["Convolutoin"]}, "no operator 'Convolutoin'"),
        ({"fp32_ops": "Convolution"}, "go in a list"),
        ({"fp32_ops": ["RNN"], "target_precision_ops": ["RNN"]}, "cannot be both"),
        ({"conditional_fp32_ops": [("RNN", "kind", ["gru"])]}, "no attribute 'kind'"),
        ({"conditional_fp32_ops": ["RNN"]}, "expected an operator, an attribute and a list"),
    ],
)
def test_bad_lists(options, message):
    with pytest.raises(ArgumentError, match=message):
        amp.init(**options)


def test_it_says_once_that_it_is_no_faster(monkeypatch):
    monkeypatch.setattr(amp.policy, "_noted", set())
    with pytest.warns(UserWarning, match="no faster than float32") as caught:
        amp.init("float16"), amp.init("float16")
    assert len(caught) == 1


def test_a_conversion_warns_at_the_line_of_its_caller(monkeypatch):
    monkeypatch.setattr(amp.policy, "_noted", set())
    x, options = np.ones((1, 3)), {"target_dtype": "float16", "excluded_sym_names": ["absent"]}
    net = scrambled(chain(nn.Dense(2)), x)
    with pytest.warns(UserWarning, match="no faster|absent") as caught:
        amp.convert_hybrid_block(net, x, **options)
    assert [each.filename for each in caught] == [__file__] * 2


def scaled_step(layer, trainer, size, unscale=False):
    """One step on a loss whose gradient is `size` for the one weight."""
    with autograd.record():
        loss = layer(np.ones((1, 1))) * size
        with amp.scale_loss(loss, trainer) as scaled:
            autograd.backward(scaled)
    if unscale:
        amp.unscale(trainer)
        assert layer.weight.grad().item() == size
    trainer.step(1)
    return layer.weight.data().item()


@pytest.mark.parametrize("unscale", [False, True])
def test_loss_scaling_saves_small_gradients_and_skips_overflows(unscale):
    amp.init("float16")
    layer = nn.Dense(1, use_bias=False, in_units=1)
    layer.initialize("zeros")
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1})
    with pytest.raises(MXNetError, match=r"call amp.init_trainer\(trainer\) first"):
        amp.unscale(trainer)
    amp.init_trainer(trainer)
    assert scaled_step(layer, trainer, 2.0**-30, unscale) == -(2.0**-30)  # 0 in float16
    assert scaled_step(layer, trainer, 1.0) == -(2.0**-30)
    assert trainer._amp_loss_scaler.loss_scale == 2**15
    assert scaled_step(layer, trainer, 1.0, unscale) == -1


def test_training_goes_on_after_a_long_run_of_nan():
    layer = nn.Dense(1, use_bias=False, in_units=1)
    layer.initialize("zeros")
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1})
    amp.init_trainer(trainer)
    for _ in range(200):
        assert scaled_step(layer, trainer, onp.nan) == 0
    assert scaled_step(layer, trainer, 1.0) == -1


def test_the_scale_grows_after_a_run_of_good_steps():
    scaler = amp.LossScaler()
    assert not any(scaler.has_overflow([]) for _ in range(2000))
    assert scaler.loss_scale == 2**17

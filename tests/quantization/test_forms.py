"""The forms that the converter chooses, and what it says when none will do."""

import json
import math
import warnings
from pathlib import Path

import numpy as onp
import pytest

from minigluon import debug, nn, np, npx
from minigluon.backends.cpu.executable import CpuExecutable
from minigluon.compiler.executable import CompiledGraph
from minigluon.contrib.quantization import AccuracyWarning, quantization_aware, quantize_net
from minigluon.quantization.fidelity import output_error, relative_error

from support import assert_close, block_of, chain, reimported, scrambled

pytestmark = pytest.mark.filterwarnings("error::minigluon.quantization.AccuracyWarning")


def naive(net, *inputs, **options):
    return quantize_net(net, calib_data=[inputs], **{"calib_mode": "naive", **options})


def error(block, net, *inputs):
    return relative_error([block(*inputs).asnumpy()], [net(*inputs).asnumpy()])


def forms(block):
    return [row.form for row in block.report()]


def normal(*shape):
    return np.random.normal(size=shape)


@pytest.mark.parametrize("layer", [lambda: nn.Dense(8), lambda: nn.Conv1D(8, 3, padding=1)])
def test_without_ranges_a_row_does_not_depend_on_its_batch(layer):
    x = normal(3, 4, 8) * np.array([1, 300, math.nan]).reshape(3, 1, 1)
    net = scrambled(chain(layer()), x[:1])
    block = quantize_net(net, data_shapes=[x.shape])
    assert_close(block(x)[:1], block(x[:1]), 0)
    assert error(block, net, x[:1]) < 0.02
    assert np.isnan(block(x)[2]).all()
    assert block(x[:0]).shape == net(x[:0]).shape


def test_a_vector_is_a_batch_of_single_features():
    x = normal(5)
    net = scrambled(chain(nn.Dense(3)), x)
    assert error(quantize_net(net, data_shapes=[x.shape]), net, x) < 0.01


@pytest.fixture
def outliers():
    """As in BERT: a channel is 60 times the others and far from 0, and the weights make up."""
    x = normal(2, 64, 32)
    net = scrambled(chain(nn.LayerNorm(), nn.Dense(16, flatten=False)), x)
    net[0].gamma.data()[7], net[0].beta.data()[7] = 60, 200
    net[1].weight.data()[:, 7] /= 60
    return net, x


@pytest.mark.parametrize("mode", ["naive", "entropy", "none"])
def test_outlier_channels_are_moved_into_the_weights(outliers, mode, tmp_path):
    net, x = outliers
    block, fresh = naive(net, x, calib_mode=mode), normal(3, 5, 32)
    assert "smoothed" in forms(block)[0]
    assert error(block, net, fresh) < 0.03
    assert_close(reimported(block, tmp_path, x)(fresh), block(fresh), 0)


def test_aware_training_simulates_smoothing(outliers):
    net, x = outliers
    aware = quantization_aware(net, [x], calib_mode="none")
    assert error(aware.convert(), aware, x) < 1e-3
    trained = {name for name, param in aware.collect_params().items() if param.grad_req != "null"}
    assert trained == set(net.collect_params())


def test_without_data_a_network_like_a_transformer_gets_a_warning(outliers):
    with pytest.warns(AccuracyWarning, match="without calib_data"):
        quantize_net(outliers[0], data_shapes=[(1, 4, 32)])


def test_a_channel_that_was_quiet_in_calibration_may_wake_up(outliers):
    net, x = outliers
    net = net[1]
    x[..., 7] *= 60
    quiet = x * (np.arange(32) != 3)
    assert error(naive(net, quiet), net, x) < 0.05


def test_copies_of_one_sample_are_no_ground_for_smoothing(outliers):
    net, x = outliers
    assert forms(naive(net, x * 0 + x[0, 0], calib_mode="none", max_error=math.inf)) == ["dynamic"]


@pytest.mark.parametrize("groups", [1, 2, 16])
def test_uneven_channels_are_equalized_through_swish(groups):
    x = normal(4, 3, 6, 6)
    last = nn.Conv2D(16, 3, padding=1, groups=groups)
    net = scrambled(chain(nn.Conv2D(16, 1), nn.Swish(), last), x)
    spread = np.array(onp.geomspace(1, 1000, 16), "float32")
    net[0].weight.data()[...] *= spread.reshape(16, 1, 1, 1)
    last.weight.data()[...] /= spread.reshape(groups, -1, 1, 1).repeat(16 // groups, 0)
    block = naive(net, x)
    assert forms(block) == ["static", "static, smoothed"]
    assert error(block, net, x) < 0.04


def test_a_one_sided_input_gets_a_zero_point_and_a_newer_format(tmp_path):
    x = nn.GELU()(3 * normal(4, 8, 6, 6))
    net = scrambled(chain(nn.MaxPool2D(1), nn.Conv2D(8, 3, padding=1)), x)
    block, signed = naive(net, x), naive(net, x, quantized_dtype="int8")
    assert [each.report().layers[0].dtype for each in (block, signed)] == ["uint8", "int8"]
    assert error(block, net, x) < 0.85 * error(signed, net, x)
    assert_close(reimported(block, tmp_path, x)(x), block(x), 0)
    # One input channel has no pairs, which are of version 2 as well.
    oldest = naive(scrambled(chain(nn.Conv2D(8, 3)), x[:, :1]), x[:, :1], quantized_dtype="int8")
    for each, version in (block, 2), (oldest, 1):
        document = json.loads(Path(each.export(tmp_path / "int8")[0]).read_text())
        assert json.loads(document["attrs"]["minigluon"][1])["format_version"] == version


@pytest.mark.parametrize("options", [{}, {"quantize_mode": "full"}], ids=str)
def test_attention_keeps_weights_that_are_spread_thin(options):
    net = block_of(lambda self, q, k, v: npx.softmax(q @ k.mT / 4) @ v)
    q, k, v = 0.3 * normal(1, 4, 16), normal(1, 1024, 16), 1 + normal(1, 1024, 16)
    q[:, 0] = 1.5 * k[:, 0]
    block = naive(net, q, k, v, **options)
    assert forms(block) == (["static", "dynamic"] if options else ["float", "float"])
    assert relative_error([block(q, k, v)[0, 0]], [net(q, k, v)[0, 0]]) < 0.03


@pytest.fixture
def cancelling():
    """Layer 'b' takes differences of features that are nearly equal, which no rounding survives."""
    x = normal(64, 8)
    members = {"a": nn.Dense(64), "b": nn.Dense(1), "c": nn.Dense(64)}

    def forward(self, x):
        near = np.concatenate([300 * x + x[:, ::-1], 300 * x], 1)
        return self.a(x) + self.b(near) + self.c(x)

    net = scrambled(block_of(forward, **members), x)
    net.b.weight.set_data(np.array([[1] * 8 + [-1] * 8], "float32"))
    return net, x


def test_only_the_layer_at_fault_leaves_int8(cancelling):
    net, x = cancelling
    block = naive(net, x)
    report = block.report()
    assert [row.name for row in report if row.reason] == ["b"]
    assert "it alone gives an error of" in report.layers[1].reason
    assert report.error < 0.1


@pytest.mark.parametrize(("tame", "length"), [(1, 64), (1, 40), (7, 64)])
def test_a_fault_that_only_a_later_sample_shows_is_found_and_placed(cancelling, tame, length):
    def forward(self, x, gate):
        near = np.concatenate([300 * x[0] + x[0, :, ::-1], 300 * x[0]], 1)
        return self.a(x[0]) + gate * self.b(near) + self.c(x[0])

    layers, x = cancelling
    net = block_of(forward, a=nn.Dense(64), b=nn.Dense(1), c=nn.Dense(64))
    net.load_dict({name: param.data() for name, param in layers.collect_params().items()})
    batches = [(x[None], np.zeros(1))] * tame + [(x[None, :length], np.ones(1))]
    block = quantize_net(net, calib_data=batches, calib_mode="naive")
    assert [row.name for row in block.report() if row.reason] == ["b"]
    assert error(block, net, *batches[-1]) < 0.1


def test_explicit_options_are_obeyed_with_a_warning(cancelling):
    net, x = cancelling
    with pytest.warns(AccuracyWarning, match=r"most of all because of 'b' \("):
        block = naive(net, x, quantize_mode="full", quantize_granularity="tensor-wise")
    assert not any(row.reason for row in block.report())
    assert len(set(block.collect_params()["a.weight_scale"].data().tolist())) == 1
    assert not any(row.reason for row in naive(net, x, max_error=math.inf).report())


def test_a_limit_that_int8_cannot_meet_is_kept_and_reported(cancelling):
    net, x = cancelling
    with pytest.warns(AccuracyWarning, match="most of the work stays in float32"):
        block = naive(net, x, max_error=1e-3)
    assert error(block, net, x) <= 1e-3
    with pytest.raises(ValueError, match="max_error is 0"):
        naive(net, x, max_error=0)


def test_a_selection_is_judged_by_what_it_selects_from():
    x = normal(256, 16)
    net = scrambled(block_of(lambda self, x: self.a(x).argmax(1), a=nn.Dense(100)), x)
    assert 0 < naive(net, x).report().error < 0.03


@pytest.fixture
def tied():
    """As in GPT-2: all rows of the table agree in a column, where the last vector is huge."""

    def forward(self, tokens):
        x = self.norm(self.table(tokens))
        return x @ self.table.weight.data().T

    tokens = np.random.randint(0, 200, (4, 32))
    net = scrambled(block_of(forward, table=nn.Embedding(200, 16), norm=nn.LayerNorm()), tokens)
    net.table.weight.data()[:, 3] = 0.5 + 0.002 * normal(200)
    net.norm.gamma.data()[3] = 100
    return net, tokens


def test_a_tied_table_stays_one_array_and_keeps_the_scores_apart(tied):
    net, tokens = tied
    block = naive(net, tokens)
    assert [p.dtype for p in block.collect_params().values() if math.prod(p.shape) > 200] == [
        "int8"
    ]
    assert forms(block) == ["weight-only", "dynamic, smoothed"]
    assert abs(npx.log_softmax(block(tokens)) - npx.log_softmax(net(tokens))).mean() < 0.03
    assert not [x.op for x in debug.optimized_graph(block, tokens).nodes if x.op.formula]


def test_every_name_in_the_report_can_be_excluded(tied):
    def forward(self, tokens):
        x = self.inner(tokens)[..., :8]
        return self.dense(x @ self.matrix.data() @ self.matrix.data())

    members = {"dense": nn.Dense(4, flatten=False), "matrix": nn.Parameter(shape=(8, 8))}
    net, tokens = block_of(forward, **members), tied[1][:1, :4]
    net.inner = tied[0]
    scrambled(net, tokens)
    names = [row.name for row in naive(net, tokens).report()]
    assert len(set(names)) == 5
    for name in names:
        report = naive(net, tokens, exclude_layers=[name]).report()
        assert [row.name for row in report if "excluded" in (row.reason or "")] == [name]


def test_an_outlying_sample_does_not_hide_the_error_of_the_others(rng):
    exact = rng.standard_normal((200, 4))
    rough = exact + 0.3 * rng.standard_normal(exact.shape)
    exact[0] = rough[0] = 1e4
    assert output_error([rough], [exact]) == pytest.approx(0.3, rel=0.15)


def test_the_error_of_scores_is_not_hidden_by_their_offset(rng):
    scores, noise = 3 * rng.standard_normal((500, 50)), 0.3 * rng.standard_normal((500, 50))
    assert output_error([scores + noise - 100], [scores - 100]) == pytest.approx(0.1, rel=0.05)
    assert output_error([scores + 30], [scores]) == pytest.approx(10, rel=0.05)
    p, q = (npx.softmax(np.array(x)).asnumpy() for x in (scores, scores + noise))
    divergence = (p * onp.log(p / q)).sum(1).mean()
    assert output_error([scores + noise], [scores], [50]) ** 2 == pytest.approx(
        divergence, rel=0.01
    )


def test_an_error_spread_over_many_convolutions_is_only_mended_on_request():
    """The input is a ripple on a large level, which costs every layer alike."""
    net = block_of(
        lambda self, x: sum(layer(x) for layer in self.layers),
        layers=nn.HybridSequential(),
    )
    net.layers.add(*(nn.Conv1D(32, 1, use_bias=False, in_channels=32) for _ in range(8)))
    net.initialize()
    for layer in net.layers:
        layer.weight.data()[...] -= layer.weight.data().mean(1, keepdims=True)
    x = 50 + 0.4 * normal(1, 32, 16)
    with pytest.warns(AccuracyWarning, match="pass max_error=0.1"):
        assert set(forms(naive(net, x))) == {"static"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert error(naive(net, x, max_error=0.1), net, x) <= 0.1


def test_random_draws_count_as_no_error():
    def forward(self, x):
        mean = self.encoder(x)
        return self.decoder(mean + np.random.normal(size=mean.shape))

    x = normal(16, 8)
    net = scrambled(block_of(forward, encoder=nn.Dense(8), decoder=nn.Dense(8)), x)
    block = naive(net, x)
    assert forms(block) == ["static", "static"]
    assert block.report().error < 0.03


def test_uint8_takes_a_negative_input_only_from_a_converted_layer():
    x = np.random.uniform(size=(64, 64))
    net = scrambled(chain(nn.Dense(64), nn.Dense(64)), x)
    assert error(naive(net, x, quantized_dtype="uint8"), net, x) < 0.03
    with pytest.raises(ValueError, match="uint8"):
        naive(net, x, quantized_dtype="uint8", exclude_layers=["0"])


@pytest.mark.parametrize("mode", ["naive", "none"])
@pytest.mark.parametrize("channels", [2, 3, 5, 16])
def test_converted_weights_suit_the_pairwise_instruction(channels, mode, monkeypatch):
    monkeypatch.setenv("MINIGLUON_TARGET", "avx2")
    monkeypatch.delattr(CpuExecutable, "_repeat")
    monkeypatch.delattr(CompiledGraph, "_repeat")
    x = normal(2, channels, 7, 7)
    layers = nn.Conv2D(6, 3, 2), nn.Conv2D(6, 1, groups=2), nn.Dense(5)
    block = naive(scrambled(chain(*layers), x), x, calib_mode=mode, quantize_mode="full")
    assert str(debug.optimized_graph(block, x)).count("repeat_unless") == len(layers)
    with debug.reference():
        expected = block(x)
    assert_close(block(x), expected, 0.02)

"""Calibration, the report, tuning and quantization-aware training."""

import contextlib
import itertools
import math
import re
import tracemalloc

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, gluon, nn, np
from minigluon.contrib.quantization import (
    AccuracyWarning,
    CalibrationCollector,
    quantization_aware,
    quantize_net,
    tune_net,
)
from minigluon.ops.quantized_ranges import simulate_int8

from support import assert_close, block_of, chain, scrambled


def dense_layers(x, *widths):
    hidden = (nn.Dense(width, activation="relu") for width in widths[:-1])
    return scrambled(chain(*hidden, nn.Dense(widths[-1])), x)


def input_range(batches, **options):
    block = quantize_net(
        dense_layers(batches[0], 2), calib_data=batches, max_error=math.inf, **options
    )
    return block.report().layers[0].range


@pytest.mark.parametrize("mode", ["entropy", "percentile"])
def test_an_outlier_does_not_set_the_range_wherever_it_comes(mode, rng):
    batches = list(np.array(rng.standard_normal((5, 1000, 8)), "float32"))
    batches[0][0, 0] = 1e6
    low, high = input_range(batches, calib_mode=mode)
    assert 3 < -low <= high < 5
    assert input_range(batches[::-1], calib_mode=mode) == (low, high)
    assert input_range(batches, calib_mode="naive")[1] == 1e6
    assert input_range(batches[::-1], calib_mode="naive", num_calib_batches=4)[1] < 6


def test_the_percentile_is_numpys(rng):
    values = rng.exponential(size=(2000, 8)).astype("float32")
    high = input_range([np.array(values)], calib_mode="percentile", percentile=90)[1]
    assert high == pytest.approx(onp.percentile(values, 90), rel=0.01)


def test_mse_finds_the_range_with_the_least_squared_error(rng):
    values = rng.laplace(size=(20000, 8)).astype("float32")

    def error(high):
        return onp.square(
            (values / high * 127).round().clip(-127, 127) * high / 127 - values
        ).mean()

    best = min(map(error, onp.linspace(5, abs(values).max(), 40)))
    assert error(max(map(abs, input_range([np.array(values)], calib_mode="mse")))) < 1.03 * best


def test_calibration_keeps_no_batches():
    net = dense_layers(np.ones((1, 64)), 4, 2)

    def peak(count):
        batches = (np.random.normal(size=(256, 64)) for _ in range(count))
        tracemalloc.start()
        quantize_net(net, calib_data=batches, calib_mode="entropy")
        result = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result

    peak(1)
    assert peak(100) < peak(2) + 20 * 256 * 64 * 4


def test_rounded_weights_leave_no_bias_in_the_mean():
    """127.4 and 0.4 round to 127 and 0, so without correction every result would be too small."""
    net = chain(nn.Conv2D(2, 3, padding=1, groups=2, in_channels=2, use_bias=False))
    weight = np.full((2, 1, 3, 3), 0.4)
    weight[..., 1, 1] = 127
    net[0].weight.set_data(weight)
    x = np.random.randint(0, 256, (4, 2, 3, 3)).astype("float32") * np.array([1, 0]).reshape(
        2, 1, 1
    )
    x[0, 0, 0, 0] = 255
    lost = quantize_net(net, calib_data=[x], calib_mode="naive")(x) - net(x)
    assert abs(lost.mean((0, 2, 3))).max() < 0.01


class Fixed(CalibrationCollector):
    def __init__(self, ranges):
        super().__init__()
        self.ranges, self.calls = ranges, []

    def collect(self, name, op_name, arr):
        self.calls.append((name, op_name, arr.shape))

    def post_collect(self):
        return self.ranges


def test_a_custom_collector_sees_the_tensors_and_sets_the_ranges():
    x = np.random.normal(size=(5, 3))
    net, collector = dense_layers(x, 4, 2), Fixed({"data": (-1, 0.5)})
    options = {"calib_data": [x], "calib_mode": "custom"}
    block = quantize_net(net, LayerOutputCollector=collector, **options)
    assert collector.include_layers == ["data", "0.act_output"]
    assert [call[::2] for call in collector.calls] == [("data", (5, 3)), ("0.act_output", (5, 4))]
    assert [row.range for row in block.report()] == [(-1, 0.5), None]
    assert_close(block(x), net(x.clip(-1, 1)), 0.03)
    for ranges, message in (({"data": (1, 0)}, "range of 'data'"), ({}, "for none of")):
        with pytest.raises(ValueError, match=message):
            quantize_net(net, LayerOutputCollector=Fixed(ranges), **options)


def test_the_report_tells_what_happened_to_each_layer():
    x = np.random.uniform(-1, 1, (8, 6))
    layers = {"<b>": nn.Dense(8, activation="relu"), "kept": nn.Dense(8), "last": nn.Dense(3)}
    net = block_of(lambda self, x: self.last(self.kept(getattr(self, "<b>")(x))), **layers)
    block = quantize_net(
        scrambled(net, x), calib_data=[x], calib_mode="naive", exclude_layers=["kept"]
    )
    report = block.report(x[:4])
    first, kept, last = report
    assert (first.dtype, first.range, first.reason) == ("int8", (x.min(), x.max()), None)
    assert (kept.dtype, kept.range, kept.reason) == ("float", None, "excluded as 'kept'")
    error = np.linalg.norm(block(x[:4]) - net(x[:4])) / np.linalg.norm(net(x[:4]))
    assert last.error == report.error == pytest.approx(float(error), rel=0.01)
    assert min(row.seconds for row in report) > 0
    assert "excluded as 'kept'" in str(report).splitlines()[2]
    page = report._repr_html_()
    assert (page.count("<rect"), page.count("&lt;b&gt;"), "<b>" in page) == (6, 2, False)


def test_a_pause_in_each_call_stays_out_of_the_reports_times(monkeypatch):
    paused, hour = itertools.cycle("01"), 3600

    @contextlib.contextmanager
    def interrupted():
        with debug.profile() as steps:
            yield steps
        layer = next(paused)
        step = next(step for step in steps.timings if step.node.scope == layer)
        steps.timings.append(step._replace(end=step.end + hour))

    monkeypatch.setattr("minigluon.quantization.report.profile", interrupted)
    x = np.ones((4, 6))
    block = quantize_net(dense_layers(x, 8, 3), calib_data=[x], calib_mode="naive")
    assert [0 < row.seconds < hour for row in block.report()] == [True, True]


@pytest.mark.parametrize("length", [1, 80])
def test_the_reports_bars_start_beside_the_names(length):
    x, name = np.ones((4, 6)), "x" * length
    net = block_of(lambda self, x: getattr(self, name)(x), **{name: nn.Dense(2)})
    plot = quantize_net(scrambled(net, x), calib_data=[x], calib_mode="naive").report().svg()
    assert 6 * length < int(re.search(r'<rect x="(\d+)"', plot)[1]) < 8 * length + 20


@pytest.fixture
def fragile():
    """Layer 1 reads one huge feature that it ignores, so a shared scale wipes out the others."""
    x = np.random.normal(size=(64, 8))
    net = dense_layers(x, 8, 8, 4)
    net[0].bias.data()[0] = 1000
    net[1].weight.data()[:, 0] = 0
    expected = net(x)
    return (
        net,
        x,
        lambda block: -float(np.linalg.norm(block(x) - expected) / np.linalg.norm(expected)),
    )


@pytest.mark.parametrize(("loss", "in_float"), [(10, []), (0.05, ["1"]), (1e-5, ["0", "1", "2"])])
def test_tuning_leaves_only_what_it_must_in_float(fragile, loss, in_float):
    net, x, evaluate = fragile
    block = tune_net(net, evaluate, loss, [x[:16]])  # too few rows for smoothing
    assert evaluate(block) >= -loss
    assert [row.name for row in block.report() if row.reason] == in_float


def test_aware_training_recovers_accuracy_and_converts_to_what_it_simulated():
    x = np.random.normal(size=(64, 4, 5, 5))
    head = nn.MaxPool2D(), nn.Dense(3)
    net = scrambled(chain(nn.Conv2D(8, 2), nn.BatchNorm(), nn.Activation("relu"), *head), x)
    expected, options = net(x), {"calib_mode": "percentile", "percentile": 70}
    aware = quantization_aware(net, [x], **options)
    trainer = gluon.Trainer(aware.collect_params(), "adam", {"learning_rate": 0.01})
    for _ in range(40):
        with autograd.record():
            loss = np.square(aware(x) - expected).mean()
        loss.backward()
        trainer.step(1)
    with pytest.warns(AccuracyWarning):
        trained, untrained = aware.convert(), quantize_net(net, calib_data=[x], **options)
    assert_close(net(x), expected, 0)
    assert_close(trained(x), aware(x), 0.005)
    assert np.square(trained(x) - expected).mean() < np.square(untrained(x) - expected).mean() / 2
    assert str(trained._model.graph) == str(untrained._model.graph)


def test_the_gradient_passes_rounding_but_not_saturation():
    x = np.array([-3, 0.123, 3])
    x.attach_grad()
    with autograd.record():
        y = simulate_int8(x, min_calib_range=-1, max_calib_range=1)
    y.backward()
    assert_close(x.grad, [0, 1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calib_mode": "custom"}, "go together"),
        ({"percentile": 99}, "needs calib_mode='percentile'"),
        ({"calib_mode": "percentile", "percentile": 101}, "percentile is 101"),
        ({"exclude_layers_match": ["("]}, "not a regular expression"),
        ({"exclude_layers": ["0"]}, "'0': excluded as '0'"),
        ({"num_calib_batches": 0}, "num_calib_batches is 0"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    x = np.ones((2, 3))
    with pytest.raises(ValueError, match=message):
        quantize_net(dense_layers(x, 2), calib_data=[x], **{"calib_mode": "naive", **options})


def test_aware_training_has_no_dropout_inside_a_recurrent_layer():
    x = np.random.normal(size=(3, 2, 4))
    net = scrambled(chain(gluon.rnn.LSTM(5, 2, dropout=0.5), nn.Dense(3, flatten=False)), x)
    aware = quantization_aware(net, [x])
    with autograd.record():
        y = aware(x)
    y.backward()
    assert_close(y, aware.convert()(x))
    assert all(param.grad().any() for param in aware.collect_params().values())


def test_tuning_and_aware_training_take_a_device():
    x, device = np.ones((2, 3)), mx.cpu(1)
    net = scrambled(chain(nn.Dense(2)), x)
    tuned = tune_net(net, lambda block: 1, 0, [x], device=device)
    for block in tuned, quantization_aware(net, [x], ctx=device):
        assert all(param.list_device() == [device] for param in block.collect_params().values())

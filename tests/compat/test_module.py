"""`Module` and its relatives. `legacy/symbols.py` compares their training with MXNet's."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import nd, sym
from minigluon.compat.module import Module
from minigluon.compat.v1.feed_forward import FeedForward
from minigluon.compat.v1.module import BucketingModule
from minigluon.compat.v1.monitor import Monitor
from minigluon.core.errors import ArgumentError, MXNetError, ShapeError

from support import assert_close

X, WEIGHT = (onp.random.default_rng(0).standard_normal((n, 4), "float32") for n in (5, 3))
SCORES = onp.exp(X @ WEIGHT.T)
EXPECTED = SCORES / SCORES.sum(1, keepdims=True)


@pytest.fixture
def symbol():
    hidden = sym.FullyConnected(sym.Dropout(sym.var("data")), num_hidden=3, no_bias=True, name="fc")
    return sym.SoftmaxOutput(hidden, name="softmax")


@pytest.fixture
def module(symbol):
    module = Module(symbol, context=[mx.cpu(0), mx.cpu(1)])
    module.bind([("data", (2, 4))], for_training=False)
    module.set_params({"fc_weight": nd.array(WEIGHT)}, {})
    return module


def test_it_predicts_and_scores_without_the_padding(module):
    labels = EXPECTED.argmax(1)
    labels[0] = (labels[0] + 1) % 3
    batches = mx.io.NDArrayIter(X, labels, 2)
    assert module.output_shapes == [("softmax_output", (2, 3))]
    assert_close(module.predict(batches), EXPECTED)
    assert_close(module.predict(batches, num_batch=1), EXPECTED[:2])
    assert module.score(batches, "acc") == [("accuracy", 0.8)]
    assert_close(module.predict(X), EXPECTED)  # another batch size


@pytest.mark.parametrize("label_names", [None, ["softmax_label"]])
def test_a_checkpoint_comes_back(module, tmp_path, label_names):
    module.save_checkpoint(str(tmp_path / "net"), 3)
    loaded = Module.load(str(tmp_path / "net"), 3, label_names=label_names)
    loaded.bind([("data", (1, 4))], for_training=False)
    loaded.forward(mx.io.DataBatch([nd.array(X)]))
    assert_close(loaded.get_outputs()[0], EXPECTED)
    module.set_params({"fc_weight": nd.zeros((3, 4))}, None)
    module.load_params(tmp_path / "net-0003.params")
    assert_close(module.get_params()[0]["fc_weight"], WEIGHT)


def test_steps_out_of_order_say_what_is_missing(symbol):
    module = Module(symbol)
    with pytest.raises(MXNetError, match="not bound"):
        module.predict(X)
    with pytest.raises(ArgumentError, match="image"):
        module.bind([("image", (2, 4))])
    module.bind([("data", (2, 4))])
    with pytest.raises(ArgumentError, match="fc_weight"):
        module.set_params({}, {})
    with pytest.raises(MXNetError, match="no parameters"):
        module.predict(X)


def test_the_calls_of_the_prediction_tutorials(symbol, module, tmp_path):
    module.save_params(tmp_path / "net.params")
    other = Module(symbol, label_names=None)
    other.bind([("data", (2, 4))], label_shapes=other._label_shapes, for_training=False)
    other.load_params(tmp_path / "net.params")
    assert_close(other.predict(X), EXPECTED)


def test_score_calls_back(module):
    seen = []

    def note(event):
        seen.append((event.epoch, event.nbatch, event.eval_metric.num_inst))

    batches = mx.io.NDArrayIter(X, EXPECTED.argmax(1), 2)
    module.score(batches, "acc", batch_end_callback=note, score_end_callback=[note], epoch=7)
    assert seen == [(7, 0, 2), (7, 1, 4), (7, 2, 5), (7, 3, 5)]


def test_a_monitor_sees_forward_results_and_arguments(module):
    monitor = Monitor(2, lambda x: x.sum(), pattern="fc")
    module.install_monitor(monitor)
    seen = []
    for _ in range(2):
        monitor.tic()
        module.predict(X[:4])
        seen.append([(name, float(text)) for _, name, text in monitor.toc()])
    assert [name for name, _ in seen[0]] == ["fc_output"] * 2 + ["fc_weight"] * 2  # on two devices
    assert seen[0][0][1] == pytest.approx((X[:2] @ WEIGHT.T).sum(), abs=1e-5)
    assert seen[1] == []


def test_a_bucket_must_fit_the_default_one():
    def generate(size):
        return sym.FullyConnected(sym.var("data"), num_hidden=size, name="fc"), ["data"], []

    buckets = BucketingModule(generate, 2)
    buckets.bind([("data", (1, 4))])
    with pytest.raises(ShapeError, match=r"'fc_weight' would be f32\[3,4\]"):
        buckets.switch_bucket(3, [("data", (1, 4))])


def test_feed_forward_trains_on_arrays(symbol):
    labels = EXPECTED.argmax(1)
    mx.random.seed(0)
    model = FeedForward.create(symbol, X, labels, num_epoch=40, learning_rate=0.5)
    assert model.predict(X).argmax(1).tolist() == labels.tolist()

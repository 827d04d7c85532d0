"""The estimator and its event handlers."""

import io
import json
import math
import os

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nn, np
from minigluon.gluon.contrib import estimator as est

from support import assert_close

X = np.array(onp.random.default_rng(0).normal(size=(11, 3)), "float32")
Y = X[:, :2].argmax(1)
BATCHES = [(X[start : start + 5], Y[start : start + 5]) for start in (0, 5, 10)]
LOSS = gluon.loss.SoftmaxCrossEntropyLoss()


def make(**options):
    mx.random.seed(0)
    net = nn.Dense(2)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1})
    return est.Estimator(net, LOSS, trainer=trainer, **options)


def scores(metrics):
    return dict(each.get() for each in metrics)


class Scripted(gluon.metric.EvalMetric):
    """Has the next of the given scores after each epoch."""

    def __init__(self, name, values):
        self.values = iter([math.nan, *values])
        super().__init__(name)

    def reset(self):
        self.num_inst, self.sum_metric = 1, next(self.values)

    def update(self, labels, preds):
        pass


def scripted(name, values):
    return make(train_metrics=Scripted(name, values), val_metrics=gluon.metric.Loss())


def test_fit_is_the_plain_loop(hybridize, capsys):
    estimator = make()
    estimator.net.hybridize(hybridize)
    estimator.fit(BATCHES, BATCHES, epochs=3)
    plain = make()
    for x, y in BATCHES * 3:
        with autograd.record():
            loss = LOSS(plain.net(x), y)
        loss.backward()
        plain.trainer.step(len(x))
    assert_close(estimator.net.weight.data(), plain.net.weight.data())
    accuracy = float((plain.net(X).argmax(1) == Y).sum()) / len(X)
    assert scores(estimator.val_metrics) == pytest.approx(
        {
            "validation accuracy": accuracy,
            "validation SoftmaxCrossEntropyLoss": float(LOSS(plain.net(X), Y).mean()),
        }
    )
    out, err = capsys.readouterr()
    assert f"validation accuracy: {accuracy:.4f}" in out
    assert "[Epoch 2] Finished" in out
    assert not err  # no bar, as this is no terminal


def test_events_come_in_order_of_priority():
    seen = []

    class Early(est.TrainBegin, est.EpochBegin, est.BatchBegin, est.BatchEnd):
        priority = -3000

    class Late(est.BatchEnd, est.EpochEnd, est.TrainEnd):
        pass

    def note(event):
        return lambda self, estimator, **details: seen.append(
            (event, estimator.trainer.optimizer.num_update, *details)
        )

    for event in ("train_begin", "epoch_begin", "batch_begin", "batch_end"):
        setattr(Early, event, note(event))
    for event in ("batch_end", "epoch_end", "train_end"):
        setattr(Late, event, note(event))
    make().fit(BATCHES, batches=1, event_handlers=[Late(), Early()])
    details = ("batch", "pred", "label", "loss")
    assert seen == [
        *[("train_begin", 0), ("epoch_begin", 0), ("batch_begin", 0, "batch")],
        *[("batch_end", 0, *details), ("batch_end", 1, *details)],
        *[("epoch_end", 1), ("train_end", 1)],
    ]


def test_periods_limits_and_reports(capsys):
    estimator, validated, screen = make(), [], io.StringIO()

    def validate(**options):
        validated.append(estimator.trainer.optimizer.num_update)

    handlers = [
        est.ValidationHandler(BATCHES, validate, epoch_period=2, batch_period=4),
        est.StoppingHandler(max_batch=8),
        est.LoggingHandler(2),
        est.ProgressBarHandler(estimator.train_metrics, file=screen, disable=False, mininterval=0),
    ]
    estimator.fit(BATCHES, epochs=5, event_handlers=handlers)
    assert validated == [4, 6, 8]
    assert "[Epoch 1][Batch 2][Samples 22]" in capsys.readouterr().out
    assert "3/3" in screen.getvalue()
    assert "training accuracy" in screen.getvalue()


@pytest.mark.parametrize(
    ("name", "values", "options", "last_epoch"),
    [
        ("error", [3, 2, 2, 1, 1, 1], {}, 2),
        ("error", [3, 2, 2, 1, 1, 1, 0], {"patience": 2}, 5),
        ("accuracy", [1, 2, 2.25, 9], {"min_delta": 0.5}, 2),
        ("error", [1, 2, 1, 9], {"mode": "max"}, 2),
        ("error", [3, 2, 1], {"baseline": 2, "patience": 2}, 1),
        ("error", [3, math.nan, 1], {}, 1),
    ],
)
def test_early_stopping(name, values, options, last_epoch):
    estimator = scripted(name, values)
    handler = est.EarlyStoppingHandler(estimator.train_metrics[0], **options)
    estimator.fit(BATCHES[:1], epochs=len(values), event_handlers=handler)
    assert handler.stopped_epoch == last_epoch == estimator.trainer.optimizer.num_update - 1


def test_a_monitor_without_scores_gives_a_warning():
    estimator = make()
    handler = est.EarlyStoppingHandler(estimator.val_metrics[0])
    with pytest.warns(UserWarning, match="'validation accuracy' has not been computed"):
        estimator.fit(BATCHES, epochs=2, event_handlers=handler)
    assert handler.current_epoch == 2


def test_checkpoints_resume_exactly_and_keep_the_best(tmp_path):
    def run(values, epochs, folder):
        estimator = scripted("error", values)
        estimator.net.hybridize()
        options = {"save_best": True, "max_checkpoints": 1, "resume_from_checkpoint": True}
        handler = est.CheckpointHandler(folder, "m", estimator.train_metrics[0], **options)
        estimator.fit(BATCHES, epochs=epochs, event_handlers=handler)
        return estimator.net.weight.data().tolist()

    best = run([2, 1], 2, tmp_path)
    assert run([3, 4], 4, tmp_path) == run([2, 1, 3, 4], 4, tmp_path / "whole") != best
    assert run([], 4, tmp_path) == run([], 4, tmp_path / "whole")  # nothing is left to do
    assert sorted(os.listdir(tmp_path / "whole")) == [
        *["m-best.json", "m-best.params", "m-best.states"],
        *["m-epoch3batch12.params", "m-epoch3batch12.states", "m-symbol.json"],
    ]
    assert mx.npx.load(tmp_path / "m-best.params")["weight"].tolist() == best
    assert json.loads((tmp_path / "m-best.json").read_text())["checkpoint"] == "epoch1batch6"


def test_checkpoints_by_batch(tmp_path):
    handler = est.CheckpointHandler(tmp_path, epoch_period=None, batch_period=2)
    make().fit(BATCHES, batches=5, event_handlers=handler)
    assert handler.saved_checkpoints == ["epoch0batch2", "epoch1batch4"]


def test_several_devices_share_each_batch():
    one = make()
    one.fit(BATCHES, epochs=2)
    three = make(device=[mx.cpu(n) for n in range(3)])
    three.fit(BATCHES, epochs=2)
    assert_close(three.net.weight.data(mx.cpu(2)), one.net.weight.data())
    assert scores(three.train_metrics) == pytest.approx(scores(one.train_metrics))


def test_defaults_and_replacements():
    net = nn.Dense(1)
    with pytest.warns(UserWarning, match="no trainer"):
        estimator = est.Estimator(
            net, gluon.loss.L2Loss(), initializer="ones", val_loss=gluon.loss.L1Loss()
        )
    estimator.evaluate([(np.ones((2, 3)), np.zeros(2))])
    assert scores(estimator.val_metrics) == {"validation L2Loss": 3}
    assert estimator.trainer.learning_rate == 0.001


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train_data": BATCHES}, "either epochs or batches"),
        ({"train_data": iter(BATCHES), "batches": 9}, "no batches"),
        ({"train_data": [X], "epochs": 1}, r"\(data, label\)"),
        ({"train_data": BATCHES, "epochs": 1, "event_handlers": print}, "no event class"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        make().fit(**arguments)


@pytest.mark.parametrize(
    ("monitor", "worst"),
    [
        (gluon.metric.Accuracy(name="top-1"), -math.inf),
        (gluon.metric.MAE("acceleration"), math.inf),
        (Scripted("cost", []), math.inf),
        (Scripted("Cosine", []), -math.inf),
    ],
)
def test_auto_mode_goes_by_class_and_then_by_name(monitor, worst):
    assert est.EarlyStoppingHandler(monitor).best == worst


def test_a_score_for_each_class_is_logged(capsys):
    estimator = make(train_metrics=gluon.metric.F1(class_type="multiclass", average=None))
    estimator.fit(BATCHES, epochs=1)
    first, second = estimator.train_metrics[0].get()[1]
    assert f"training f1: {first:.4f} {second:.4f}" in capsys.readouterr().out

"""Metrics, against values worked out by hand or by NumPy."""

import json
import math

import numpy as onp
import pytest

from minigluon import np
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.gluon import metric

from support import assert_close

LABELS = [0, 1, 2, 2]
SCORES = [[0.6, 0.3, 0.1], [0.5, 0.4, 0.1], [0.1, 0.1, 0.8], [0.2, 0.7, 0.1]]  # choose 0, 0, 2, 1
TAGS = [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, 1]]
BITS, CHANCES = [0, 1, 1, 1, 0], [0.6, 0.7, 0.5, 0.1, 0.2]  # 1 hit, 1 false alarm, 2 misses
X, Y = [[1, 2, 3], [4, 5, 7]], [[1, 0, 2], [-1, 5, 9]]
PICKED = onp.array([0.6, 0.4, 0.8, 0.1])

# fmt: off
SCORED = [
    (metric.Accuracy(), LABELS, SCORES, 1 / 2),
    (metric.Accuracy(), LABELS, [0, 1, 1, 2], 3 / 4),
    (metric.TopKAccuracy(2), LABELS, SCORES, 3 / 4),
    (metric.TopKAccuracy(5), LABELS, SCORES, 1),
    (metric.TopKAccuracy(2), LABELS, onp.ones((4, 3)), 1 / 2),
    (metric.TopKAccuracy(2), LABELS, onp.full((4, 3), onp.nan), 0),
    (metric.TopKAccuracy(2), LABELS, [0, 1, 1, 1], 1 / 2),
    (metric.BinaryAccuracy(), BITS, CHANCES, 2 / 5),
    (metric.BinaryAccuracy(threshold=0.6), BITS, CHANCES, 3 / 5),
    (metric.F1(), BITS, CHANCES, 2 / 5),
    (metric.F1(threshold=0.3), BITS, [[1 - p, p] for p in CHANCES], 2 / 3),
    (metric.F1(), [0, 0], [0, 0], 0),
    (metric.Fbeta(beta=2), BITS, CHANCES, 5 * (1 / 2) * (1 / 3) / (4 / 2 + 1 / 3)),
    (metric.F1(class_type="multiclass"), LABELS, SCORES, 1 / 2),
    (metric.F1(class_type="multiclass", average="macro"), LABELS, SCORES, 4 / 9),
    (metric.F1(class_type="multilabel", threshold=[0.5, 0.2, 0.9], average=None),
     TAGS, SCORES, [2 / 3, 1 / 2, 0]),
    (metric.MCC(), BITS, CHANCES, onp.corrcoef(BITS, [1, 1, 0, 0, 0])[0, 1]),
    (metric.MCC(), [0, 0], [0, 0], 0),
    (metric.PCC(), LABELS, [0, 1, 1, 2], (4 * 3 - 5) / (16 - 6)),
    (metric.PCC(), [0, 0], [0, 0], math.nan),
    (metric.CrossEntropy(), LABELS, SCORES, -onp.log(PICKED).mean()),
    (metric.CrossEntropy(0.3, ignore_label=-1), [-1, 1, 2, 2], SCORES, -math.log(0.096) / 3),
    (metric.CrossEntropy(axis=1), [[0, 1], [2, 2]], onp.reshape(SCORES, (2, 2, 3)).swapaxes(1, 2),
     -onp.log(PICKED).mean()),
    (metric.Perplexity(from_logits=True), LABELS, onp.log(SCORES) + 99, PICKED.prod() ** -0.25),
    (metric.MAE(), X, Y, 10 / 6),
    (metric.MAE(), [1, 2, 3], [[1], [0], [2]], 1),
    (metric.MSE(), X, Y, 34 / 6),
    (metric.RMSE(), X, Y, math.sqrt(34 / 6)),
    (metric.MeanPairwiseDistance(p=3), X, Y, (9 ** (1 / 3) + 133 ** (1 / 3)) / 2),
    (metric.MeanCosineSimilarity(), X, Y, (7 / math.sqrt(70) + 84 / math.sqrt(9630)) / 2),
    (metric.MeanCosineSimilarity(eps=100), X, Y, 91 / 200),
    (metric.PearsonCorrelation(), onp.add(X, 1e7), Y,
     onp.corrcoef(onp.ravel(X), onp.ravel(Y))[0, 1]),
    (metric.Loss(), X, Y, 16 / 6),
    (metric.CustomMetric(lambda label, pred: ((label == pred).sum(), pred.size)), X, Y, 2 / 6),
]
# fmt: on


@pytest.mark.parametrize(("made", "label", "pred", "expected"), SCORED)
def test_score_is_the_same_in_one_batch_or_two(made, label, pred, expected):
    label, pred = np.array(label, "float32"), np.array(pred, "float32")
    for each in (made, metric.create(**made.get_config())):
        for parts in ([slice(None)], [slice(1), slice(1, None)]):
            each.reset()
            assert math.isnan(each.get()[1])
            for part in parts:
                each.update(label[part], pred[part])
            assert each.get()[0] == made.name
            assert_close(each.get()[1], onp.array(expected, float))


def test_create_takes_every_form():
    config = metric.Accuracy(axis=2).get_config()
    for form in (config, json.dumps(config), '["acc", {"axis": 2}]', metric.Accuracy(2)):
        assert metric.create(form).axis == 2
    assert metric.create("top_k_acc", top_k=3).name == "top_k_accuracy_3"
    both = metric.create(["mae", lambda label, pred: 7])
    both.update(np.array(X), np.array(Y))
    assert both.get() == (["mae", "custom(<lambda>)"], [pytest.approx(10 / 6), 7])
    assert metric.create(both.get_config()).get_metric(0).name == "mae"


def test_a_registered_subclass_is_known_by_name():
    @metric.alias("Tally")
    class Counter(metric.EvalMetric):
        pass

    assert [type(metric.create(name, "n")) for name in ("tally", "counter")] == [Counter] * 2


def test_a_numpy_function_gets_numpy_arrays_and_may_skip_outputs():
    def gap(label, pred):
        assert type(label) is type(pred) is onp.ndarray
        return onp.abs(label - pred).max()

    made = metric.np(gap, allow_extra_outputs=True)
    made.update([np.array(X)], [np.array(Y), np.array(X)])
    assert made.get_name_value() == [("gap", 5)]


def test_update_dict_picks_by_name():
    both = metric.CompositeEvalMetric(label_names=["x"])
    both.add(metric.MAE(output_names=["y"]))
    both.add(metric.MSE(output_names=["x"]))
    arrays = {"x": np.array(X), "y": np.array(Y)}
    both.update_dict(arrays, arrays)
    assert_close(both.get()[1], [10 / 6, 0])
    with pytest.raises(ArgumentError, match="needs 'x'"):
        both.update_dict({}, arrays)


@pytest.mark.parametrize(
    ("made", "label", "pred", "error", "message"),
    [
        (metric.Accuracy(), [0, 1], SCORES, ShapeError, "do not fit"),
        (metric.MSE(), X, [1, 2, 3], ShapeError, "do not fit"),
        (
            metric.F1(),
            [0, 2],
            [0.1, 0.2],
            ArgumentError,
            "label is 2; expected a class from 0 to 1",
        ),
        (metric.CrossEntropy(), [0, 1, 2, 3], SCORES, ArgumentError, "label is 3"),
        (metric.PCC(), [0, -1], [0, 1], ArgumentError, "label is -1"),
    ],
)
def test_a_bad_batch_is_refused_and_not_counted(made, label, pred, error, message):
    with pytest.raises(error, match=message):
        made.update(np.array(label), np.array(pred))
    assert made.num_inst == 0

"""The one-cycle and plateau schedules, AUC and IoU."""

import math

import numpy as onp
import pytest

from minigluon import gluon, lr_scheduler, nn, np
from minigluon.gluon import metric

from support import assert_close, chain


def test_one_cycle_rises_to_its_peak_and_ends_near_zero():
    rate = lr_scheduler.OneCycleScheduler(10, base_lr=2)
    assert_close([*map(rate, (1, 2, 3, 10, 99))], [0.08, 1.04, 2, 8e-6, 8e-6], 1e-9)
    assert rate(6) + rate(7) == pytest.approx(2 + 8e-6)


def test_the_rate_drops_on_a_plateau_and_resumes_from_a_file(tmp_path):
    net = chain(nn.Dense(1, in_units=1))

    def trainer():
        plateau = lr_scheduler.PlateauScheduler(factor=0.5, patience=1, cooldown=1, min_lr=0.2)
        return gluon.Trainer(
            net.collect_params(), "sgd", {"learning_rate": 1, "lr_scheduler": plateau}
        )

    rates, current = [], trainer()
    for loss in (5, 4, 4, math.nan, 4, 4, 3, 3, np.array(3), 3, 3, 3):
        current.optimizer.lr_scheduler.step(loss)
        current.save_states(tmp_path / "states")
        (current := trainer()).load_states(tmp_path / "states")
        rates.append(current.learning_rate)
    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2]


def test_auc_counts_ordered_pairs_over_all_batches(rng):
    labels, scores = rng.integers(0, 3, 60), rng.integers(0, 5, (60, 3)).astype("f")

    def pairs(positive, score):
        return (onp.sign(score[positive, None] - score[~positive]).mean() + 1) / 2

    def found(labels, scores):
        auc = metric.create("auc")
        auc.update([labels[:7], labels[7:]], [np.array(scores[:7]), np.array(scores[7:])])
        return auc.get()[1]

    assert found(labels == 1, scores[:, 0]) == pytest.approx(pairs(labels == 1, scores[:, 0]))
    assert found(labels == 1, scores[:, :2]) == pytest.approx(
        pairs(labels == 1, scores[:, 1] - scores[:, 0])
    )
    assert found(labels, scores) == pytest.approx(
        onp.mean([pairs(labels == n, scores[:, n]) for n in range(3)])
    )
    assert math.isnan(found(0 * labels, scores[:, 0]))
    with pytest.raises(ValueError, match="a label is 2"):
        found(labels, scores[:, 0])


@pytest.mark.parametrize(
    ("average", "expected"), [("macro", 7 / 12), ("micro", 0.6), (None, [0.5, 2 / 3, math.nan])]
)
def test_iou_leaves_out_ignored_elements_and_absent_classes(average, expected):
    iou, chosen = metric.IoU(ignore_index=255, average=average), onp.array([[0, 1, 1, 1, 2]])
    iou.update(np.array([[0, 0, 1, 1, 255]]), np.array(onp.eye(3)[chosen].swapaxes(1, 2)))
    assert_close(iou.get()[1], expected)
    with pytest.raises(ValueError, match=r"pred > 0\.5"):
        iou.update(np.array([0, 1]), np.array([0.2, 0.9]))

"""Losses for classes, and for sequences of them."""

from __future__ import annotations

from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.device import HOST
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.state import state
from minigluon.graph.notices import warn_if
from minigluon.nn.loss.base import Loss
from minigluon.ops.checks import expect_probability
from minigluon.ops.eager_fusion import cross_entropy, may_fuse

__all__ = [
    "CTCLoss",
    "HingeLoss",
    "KLDivLoss",
    "LogisticLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
]


def _log_of_probability(p: ndarray) -> ndarray:
    """Finite at 0. In float16, MXNet's 1e-12 would be 0 itself."""
    return np.log(p + (1e-7 if p.dtype == np.float16 else 1e-12))


def divergences(log_p: ndarray, label: ndarray) -> ndarray:
    """The terms whose sum is the Kullback-Leibler divergence."""
    return label * (_log_of_probability(label) - log_p)


def _binary_cross_entropy(logit: ndarray, positive: ndarray, negative: ndarray) -> ndarray:
    """-log σ(x) is softrelu(-x), which stays exact where σ(x) would round to 0 or 1."""
    of_positive, of_negative = (npx.activation(x, "softrelu") for x in (-logit, logit))
    return positive * of_positive + negative * of_negative


def _check_labels(label: ndarray, classes: int, loss: ndarray, sample_weight: Any) -> None:
    if state.trace is None and label.device.memory == HOST:
        values = label._read()
        if not values.size or 0 <= values.min() <= values.max() < classes:
            return
    is_outside = ~((label >= 0) & (label < classes))
    if sample_weight is not None:
        is_outside = npx.reshape_like(is_outside, loss) & (sample_weight != 0)
    warn_if(
        is_outside,
        "a label is not the number of a class, so it is trained as the first or the last one. "
        "To leave it out, give it a sample_weight of 0, or name it as ignore_index",
    )


class SoftmaxCrossEntropyLoss(Loss):
    """-Σ label × log softmax(pred), along `axis`.

    With `sparse_label`, a label is the number of its class rather than a distribution. With
    `from_logits`, `pred` holds log-probabilities already. A label out of range counts as the
    nearest class, as in MXNet, with a warning unless its `sample_weight` is 0.

    Args:
        ignore_index: A sparse label that is left out: a sample's loss is the mean over its other
            labels, or 0 if it has none.
        label_smoothing: This share of each label is spread evenly over all classes.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        *,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, batch_axis)
        if ignore_index is not None and not sparse_label:
            raise ArgumentError("ignore_index needs sparse_label=True")
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits
        self._ignored = ignore_index
        self._smoothing = expect_probability("label_smoothing", label_smoothing)

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        is_plain = self._sparse_label and not (self._from_logits or self._smoothing)
        if is_plain and sample_weight is self._weight is self._ignored is None and may_fuse():
            others = tuple(self._other_axes(pred))
            loss = cross_entropy(pred, label, axis=self._axis, mean_over=others)
            _check_labels(label, pred.shape[self._axis], loss, None)
            return loss
        log_p = pred if self._from_logits else npx.log_softmax(pred, self._axis)
        if self._sparse_label:
            loss = -npx.pick(log_p, label, self._axis, keepdims=True)
            checked = label if self._ignored is None else label * (label != self._ignored)
            _check_labels(checked, pred.shape[self._axis], loss, sample_weight)
        else:
            loss = -(log_p * npx.reshape_like(label, log_p)).sum(self._axis, keepdims=True)
        if self._smoothing:
            even = -log_p.mean(self._axis, keepdims=True)
            loss = (1 - self._smoothing) * loss + self._smoothing * even
        if self._ignored is None:
            return self._per_sample(loss, sample_weight)
        counts = npx.reshape_like(label != self._ignored, loss)
        share = counts.astype("float32").mean(self._other_axes(loss), keepdims=True)
        spread = (loss / np.where(share > 0, share, 1)).astype(loss.dtype, copy=False)
        return self._per_sample(np.where(counts, spread, 0), sample_weight)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """-pos_weight × label × log p - (1 - label) × log(1 - p).

    p is sigmoid(pred), or with `from_sigmoid` it is `pred` itself.
    """

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0
    ) -> None:
        super().__init__(weight, batch_axis)
        self._from_sigmoid = from_sigmoid

    def forward(
        self, pred: ndarray, label: ndarray, sample_weight: Any = None, pos_weight: Any = None
    ) -> ndarray:
        label = npx.reshape_like(label, pred)
        positive, negative = label if pos_weight is None else label * pos_weight, 1 - label
        if self._from_sigmoid:
            loss = -positive * _log_of_probability(pred) - negative * _log_of_probability(1 - pred)
        else:
            loss = _binary_cross_entropy(pred, positive, negative)
        return self._per_sample(loss, sample_weight)


SoftmaxCELoss, SigmoidBCELoss = SoftmaxCrossEntropyLoss, SigmoidBinaryCrossEntropyLoss


class LogisticLoss(Loss):
    """log(1 + exp(-pred × label)) for "signed" labels of -1 or 1; "binary" ones are 0 or 1."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed"
    ) -> None:
        super().__init__(weight, batch_axis)
        check_choice("label_format", label_format, "signed", "binary")
        self._label_format = label_format

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        label = npx.reshape_like(label, pred)
        label = (label + 1) / 2 if self._label_format == "signed" else label
        return self._per_sample(_binary_cross_entropy(pred, label, 1 - label), sample_weight)


class KLDivLoss(Loss):
    """label × (log label - log p), averaged over the classes rather than summed.

    With `from_logits`, `pred` is log p; otherwise p is its softmax along `axis`.
    """

    def __init__(
        self,
        from_logits: bool = True,
        axis: int = -1,
        weight: float | None = None,
        batch_axis: int = 0,
    ) -> None:
        super().__init__(weight, batch_axis)
        self._from_logits, self._axis = from_logits, axis

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        log_p = pred if self._from_logits else npx.log_softmax(pred, self._axis)
        return self._per_sample(divergences(log_p, label), sample_weight)


class _MarginLoss(Loss):
    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0) -> None:
        super().__init__(weight, batch_axis)
        self._margin = margin

    def _shortfall(self, pred: ndarray, label: ndarray) -> ndarray:
        return npx.relu(self._margin - pred * npx.reshape_like(label, pred))


class HingeLoss(_MarginLoss):
    """max(0, margin - pred × label), for labels of -1 or 1."""

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        return self._per_sample(self._shortfall(pred, label), sample_weight)


class SquaredHingeLoss(_MarginLoss):
    """max(0, margin - pred × label)², for labels of -1 or 1."""

    def forward(self, pred: ndarray, label: ndarray, sample_weight: Any = None) -> ndarray:
        return self._per_sample(np.square(self._shortfall(pred, label)), sample_weight)


class CTCLoss(Loss):
    """`npx.ctc_loss` with the last class as the blank. Without `label_lengths`, -1 pads labels.

    In the layouts of the scores and of the labels, N is the batch, T time and C the classes.
    """

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None
    ) -> None:
        check_choice("layout", layout, "NTC", "TNC")
        check_choice("label_layout", label_layout, "NT", "TN")
        super().__init__(weight, label_layout.index("N"))
        self._layout = layout

    def forward(
        self,
        pred: ndarray,
        label: ndarray,
        pred_lengths: ndarray | None = None,
        label_lengths: ndarray | None = None,
        sample_weight: Any = None,
    ) -> ndarray:
        loss = npx.ctc_loss(
            pred.swapaxes(0, 1) if self._layout == "NTC" else pred,
            label.T if self._batch_axis else label,
            pred_lengths,
            label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return self._weighted_samples(loss, sample_weight)

"""The loss for sequences whose alignment is unknown."""

from __future__ import annotations

from minigluon.core.array import call, deliver, ndarray

__all__ = ["ctc_loss"]


def ctc_loss(
    data: ndarray,
    label: ndarray,
    data_lengths: ndarray | None = None,
    label_lengths: ndarray | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
    out: ndarray | None = None,
) -> ndarray:
    """-log P(label | data) for each sample, summed over all alignments of the two.

    `data` holds scores before softmax, as (time, batch, classes); `label` is (batch, length). The
    blank is the "first" class, and 0 pads the labels; or the "last", and -1 pads them. As in MXNet,
    labels that need more frames than there are get a loss and a gradient of zero.
    """
    loss = call(
        "ctc_loss",
        *(data, label, *(x for x in (data_lengths, label_lengths) if x is not None)),
        use_data_lengths=bool(use_data_lengths),
        use_label_lengths=bool(use_label_lengths),
        blank_label=blank_label,
    )
    return deliver(loss, out)

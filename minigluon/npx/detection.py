"""Bounding boxes and object detection.

A box is four numbers on the last axis: (x1, y1, x2, y2) in "corner" format, which applies unless
another is named, or (x, y, width, height) in "center" format.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.types import as_tuple
from minigluon.npx.faces import into, takes_out
from minigluon.ops import boxes, multibox

__all__ = [
    "bipartite_matching",
    "box_decode",
    "box_encode",
    "box_iou",
    "box_nms",
    "multibox_detection",
    "multibox_prior",
    "multibox_target",
]


def _numbers(values: Any) -> tuple[float, ...]:
    return tuple(map(float, as_tuple(values)))


@takes_out
def box_iou(
    lhs: ndarray,
    rhs: ndarray,
    format: str = "corner",
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Intersection over union of each box of `lhs` with each box of `rhs`."""
    return into(out, call("box_iou", lhs, rhs, format=format))


@takes_out
def box_nms(
    data: ndarray,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Non-maximum suppression: the surviving rows, best first, and then rows of -1.

    A row holds a score, a box and, unless `id_index` is negative, a class. The `topk` best rows
    that score above `valid_thresh` and are not of class `background_id` take part. One is dropped
    if it overlaps a better survivor of its class, or with `force_suppress` of any class, by more
    than `overlap_thresh`.
    """
    return into(
        out,
        call(
            "box_nms",
            data,
            overlap_thresh=float(overlap_thresh),
            valid_thresh=float(valid_thresh),
            topk=int(topk),
            coord_start=coord_start,
            score_index=score_index,
            id_index=id_index,
            background_id=background_id,
            force_suppress=bool(force_suppress),
            in_format=in_format,
            out_format=out_format,
        ),
    )


@takes_out
def box_encode(
    samples: ndarray,
    matches: ndarray,
    anchors: ndarray,
    refs: ndarray,
    means: ndarray,
    stds: ndarray,
    *,
    out: Any = None,
    name: str | None = None,
) -> list[ndarray]:
    """[targets, masks]: the offsets from each anchor to the box refs[matches], where samples is 1.

    They are the shift of the center in anchor sizes and the logarithm of the ratio of sizes, less
    `means` and divided by `stds`. Other anchors get zeros.
    """
    return into(out, list(boxes.box_encode(samples, matches, anchors, refs, means, stds)))


@takes_out
def box_decode(
    data: ndarray,
    anchors: ndarray,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: str = "center",
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The boxes at the offsets `data` from anchors in `format`: the inverse of `box_encode`.

    A positive `clip` limits the logarithm of the ratio of sizes.
    """
    stds = {f"std{index}": std for index, std in enumerate(_numbers((std0, std1, std2, std3)))}
    return into(out, call("box_decode", data, anchors, clip=float(clip), format=format, **stds))


@takes_out
def bipartite_matching(
    data: ndarray,
    is_ascend: bool = False,
    threshold: float | None = None,
    topk: int = -1,
    *,
    out: Any = None,
    name: str | None = None,
) -> list[ndarray]:
    """[each row's column, each column's row], or -1, from pairing the best free ones in turn.

    At most `topk` pairs are made, of scores above `threshold`, which must be given. With
    `is_ascend`, low scores are good.
    """
    given = {} if threshold is None else {"threshold": float(threshold)}
    return into(
        out,
        list(boxes.bipartite_matching(data, is_ascend=bool(is_ascend), topk=int(topk), **given)),
    )


@takes_out
def multibox_prior(
    data: ndarray,
    sizes: Any = (1.0,),
    ratios: Any = (1.0,),
    clip: bool = False,
    steps: Any = (-1.0, -1.0),
    offsets: Any = (0.5, 0.5),
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Anchors around each pixel of NCHW `data`, as (1, anchors, 4) in fractions of the image.

    A pixel gets every size at the first ratio, then the first size at the other ratios. Its center
    is (index + offset) × step, for (y, x); a negative step stands for one pixel.
    """
    lists = {"sizes": sizes, "ratios": ratios, "steps": steps, "offsets": offsets}
    attrs = {key: _numbers(values) for key, values in lists.items()}
    return into(out, call("multibox_prior", data, clip=bool(clip), **attrs))


@takes_out
def multibox_target(
    anchor: ndarray,
    label: ndarray,
    cls_pred: ndarray,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Any = multibox.VARIANCES,
    *,
    out: Any = None,
    name: str | None = None,
) -> list[ndarray]:
    """[offsets / variances, their mask, class + 1 or 0 for background] for each anchor.

    `label` is (batch, objects, class and box); a class of -1 ends an image's list. Each object
    gets its best free anchor, and any other that overlaps it by more than `overlap_threshold`.
    With a `negative_mining_ratio`, only that many anchors for each positive one are background:
    of those that overlap less than `negative_mining_thresh`, the ones that `cls_pred` gets most
    wrong. The rest, and all of an image without objects, get `ignore_label`. No gradient flows.
    """
    results = multibox.multibox_target(
        *(anchor, label, cls_pred),
        overlap_threshold=float(overlap_threshold),
        ignore_label=float(ignore_label),
        negative_mining_ratio=float(negative_mining_ratio),
        negative_mining_thresh=float(negative_mining_thresh),
        minimum_negative_samples=int(minimum_negative_samples),
        variances=_numbers(variances),
    )
    return into(out, list(results))


@takes_out
def multibox_detection(
    cls_prob: ndarray,
    loc_pred: ndarray,
    anchor: ndarray,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Any = multibox.VARIANCES,
    nms_topk: int = -1,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """A row of (class, score, box) for each anchor that reaches `threshold`, then rows of -1.

    Classes are numbered without the background. If `nms_threshold` lies in (0, 1], the best rows
    come first, and those that `box_nms` would drop have class -1. No gradient flows.
    """
    return into(
        out,
        call(
            "multibox_detection",
            *(cls_prob, loc_pred, anchor),
            clip=bool(clip),
            threshold=float(threshold),
            background_id=int(background_id),
            nms_threshold=float(nms_threshold),
            force_suppress=bool(force_suppress),
            variances=_numbers(variances),
            nms_topk=int(nms_topk),
        ),
    )

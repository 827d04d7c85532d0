"""Boxes and detection, against results worked out by hand."""

import math

import numpy as onp

from ops.table import Case, fixed, normal

NONE = [-1] * 6
ROWS = [
    [0, 0.6, 0, 0, 4, 4],
    [0, 0.9, 0, 1, 4, 4],  # overlaps the first by 3/4
    [1, 0.7, 0, 0, 4, 4],
    [0, 0.8, 5, 5, 7, 9],
    [1, -0.1, 8, 8, 9, 9],
]
OPERANDS = {
    "rows": fixed(ROWS),
    "left": fixed([[0, 0, 2, 2], [5, 5, 6, 6.5]]),
    "right": fixed([[1, 0.5, 3, 4.5]]),
    "anchors": fixed([[[0, 0, 0.4, 0.4], [0, 0.1, 0.4, 0.4], [0.6, 0.6, 1, 1], [0.5, 0, 1, 0.2]]]),
    "LABELS": fixed([[[1, 0, 0, 0.4, 0.4], [0, 0.6, 0.6, 0.8, 0.8], [-1] * 5], [[-1] * 5] * 3]),
    "PROB": fixed([[[0.1, 0.2, 0.3, 0.99], [0.6, 0.7, 0.2, 0.005], [0.3, 0.1, 0.5, 0.005]]]),
    "SCORES": fixed([[[0.5, 0.6], [0.1, 0.2], [0.3, 0.4]]]),
    "offsets": normal(1, 4, 4),
}
FIXED = {"smooth": False}


def case(source, expected, options=None):
    return Case(source, expected, OPERANDS, **options or {})


def rows_at(*chosen):
    return lambda rows: onp.array([*rows[list(chosen)], *[NONE] * (len(rows) - len(chosen))])


def decoded(offsets, anchors):
    origin, unit = anchors[..., :2], anchors[..., 2:]
    center = origin + offsets[..., :2] * [0.1, 0.2] * unit
    half = onp.exp(onp.minimum(offsets[..., 2:] * [0.3, 0.4], 0.1)) * unit / 2
    return onp.concatenate([center - half, center + half], -1)


def targets(**_):
    """The first object matches two anchors, and the second gets its best despite an IoU of 1/4."""
    offsets, mask = onp.zeros((2, 2, 4, 4))
    offsets[0, 1] = 0, -0.05 / 0.3 / 0.1, 0, math.log(4 / 3) / 0.2
    offsets[0, 2] = -2.5, -2.5, math.log(0.5) / 0.2, math.log(0.5) / 0.2
    mask[0, :3] = 1
    return offsets.reshape(2, 16), mask.reshape(2, 16), onp.array([[2, 2, 1, 0], [-1] * 4])


def detections(*found):
    def expected(anchors, **_):
        rows = [[kind, score, *anchors[0, anchor]] for kind, score, anchor in found]
        return onp.array([rows + [NONE] * (4 - len(rows))])

    return expected


DETECT = "npx.multibox_detection(PROB, np.zeros((1, 16)), anchors"
MINE = "npx.multibox_target(anchors, LABELS[:1, 1:], PROB, ignore_label=-7"

CASES = [
    case("npx.box_iou(left, right)", "np.array([[1.5 / 10.5], [0]])"),
    case(
        "npx.box_iou(left[0], right, 'center'), npx.box_iou(left * 0, right[0] * 0)",
        "np.array([3 / 14.5]), np.zeros(2)",
        FIXED,
    ),
    case("npx.box_nms(rows)", rows_at(1, 3)),
    case("npx.box_nms(rows, id_index=0)", rows_at(1, 3, 2), FIXED),
    case("npx.box_nms(rows, id_index=0, force_suppress=True, valid_thresh=-1)", rows_at(1, 3, 4)),
    case("npx.box_nms(rows, 0.75, topk=3)", rows_at(1, 3, 2), FIXED),
    case("npx.box_nms(rows, id_index=0, background_id=0)", rows_at(2), FIXED),
    case(
        "npx.box_nms(rows[None, 3:], out_format='center')",
        f"np.array([[[0, 0.8, 6, 7, 2, 4], {NONE}]])",
    ),
    case(
        "npx.box_nms(rows[3:4, 1:], coord_start=1, score_index=0, in_format='center')",
        "np.array([[0.8, 1.5, 0.5, 8.5, 9.5]])",
    ),
    case("npx.box_decode(offsets, anchors, 0.1, 0.2, 0.3, 0.4, clip=0.1)", decoded),
    case(
        "npx.box_encode(np.array([[1, -1]]), np.array([[0, -1]]), left[None], right[None], np.ones(4), np.full(4, 2.0))",
        "np.array([[(np.array([0.5, 0.75, 0, np.log(2)]) - 1) / 2, [0] * 4]]), np.array([[[1] * 4, [0] * 4]])",
    ),
    case(
        "npx.bipartite_matching(SCORES, threshold=0.1)",
        "np.array([[1, -1, 0]]), np.array([[2, 0]])",
    ),
    case(
        "npx.bipartite_matching(SCORES, threshold=0.1, topk=1)",
        "np.array([[1, -1, -1]]), np.array([[-1, 0]])",
    ),
    case(
        "npx.bipartite_matching(SCORES[0], True, 0.35)", "np.array([-1, 0, -1]), np.array([1, -1])"
    ),
    case(
        "npx.multibox_prior(SCORES[None, :, :1], (0.4, 0.2), (1, 4))[0, :4]",
        "np.array([[3, 6, 7, 14], [4, 8, 6, 12], [1, 8, 9, 12], [13, 6, 17, 14]]) / 20",
    ),
    case(
        "npx.multibox_prior(SCORES[None, :, :1], clip=True, steps=(0.1, 0.3), offsets=(0, 1))",
        "np.array([[[0.05, 0, 0.55, 0.5], [0.35, 0, 0.85, 0.5]]])",
    ),
    case("npx.multibox_target(anchors, LABELS, np.concatenate([PROB, PROB]))", targets, FIXED),
    case(f"{MINE}, negative_mining_ratio=1)[2]", "np.array([[0, -7, 1, -7]])", FIXED),
    case(
        f"{MINE}, negative_mining_ratio=1, minimum_negative_samples=2)[2]",
        "np.array([[0, 0, 1, -7]])",
        FIXED,
    ),
    case(f"{DETECT})", detections((0, 0.7, 1), (-1, 0.6, 0), (1, 0.5, 2)), FIXED),
    case(f"{DETECT}, nms_threshold=0)", detections((0, 0.6, 0), (0, 0.7, 1), (1, 0.5, 2)), FIXED),
    case(
        f"{DETECT}, background_id=1, threshold=0.25, nms_topk=2)",
        detections((0, 0.99, 3), (1, 0.5, 2), (-1, 0.3, 0)),
        FIXED,
    ),
]

"""The kernels that numba compiles, against the reference and between guard pages."""

import math
import os

import numpy as onp
import pytest

import minigluon as mx
from minigluon import debug, np, npx
from minigluon.backends.cpu.executable import CpuExecutable
from minigluon.compiler.lowering import Fallback
from minigluon.graph.tracer import trace
from minigluon.ops import boxes, ctc, multibox, roi, sort
from minigluon.ops.image import filters

from guard_pages import guard_pages
from support import assert_close, run_python

seeds = pytest.mark.parametrize("seed", range(6))


@pytest.fixture
def rng(seed):
    return onp.random.default_rng(seed)


def compiled(function, *values):
    arrays = [np.array(each, each.dtype) for each in values]
    executable = CpuExecutable(trace(function, [x.type for x in arrays]))
    with guard_pages():
        results = executable(arrays)
    (version,) = executable._versions.compiled
    assert not [step.op for step in version.program.steps if isinstance(step, Fallback)]
    assert executable._direct_fallback is None
    return results


def check(function, *values, tolerance=0):
    with debug.reference():
        expected = function(*(np.array(each, each.dtype) for each in values))
    for found, wanted in zip(compiled(function, *values), expected, strict=True):
        assert found.dtype == wanted.dtype
        assert_close(found, wanted, tolerance)


def random_boxes(rng, *shape):
    corners = rng.random((*shape, 2), "float32")
    return onp.concatenate([corners, corners + rng.random((*shape, 2), "float32") / 2 - 0.02], -1)


@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "float16"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((11, 1), 1), ((40, 3), 0), ((3, 150), 1), ((2, 1025), 1), ((5000,), 0)]
)
def test_sorting_with_ties_and_nan(rng, dtype, shape, axis):
    x = (rng.standard_normal(shape) * 40).round().astype("int64").astype(dtype)
    if x.dtype.kind == "f":
        x.flat[:6] = math.nan, -0.0, 0.0, math.inf, -math.inf, -math.nan
        x = rng.permuted(x / 7)

    def function(x):
        sorts = [op(x, axis=axis, descending=y) for op in (sort.sort, sort.argsort) for y in (0, 1)]
        counts = (1, 1), (-(-shape[axis] // 9), 0), (shape[axis], 0)
        return sorts + [sort.top_positions(x, axis=axis, k=k, is_ascend=up) for k, up in counts]

    check(function, x)


@seeds
def test_suppression(rng, seed):
    shape = 2, int(rng.integers(1, 400))
    scores = rng.random(shape, "float32").round(2)
    scores[scores < 0.1] = math.nan
    attrs = {
        "limit": rng.choice([0, 0.3, 0.5]),
        "inclusive": seed % 2,
        "topk": rng.choice([-1, 50]),
    }
    arrays = scores, rng.integers(0, 3, shape), random_boxes(rng, *shape).round(1)
    check(lambda *arrays: [boxes.survivors(*arrays, **attrs)], *arrays)


@seeds
def test_matching_anchors(rng, seed):
    labels = onp.concatenate([onp.ones((3, 5, 1), "float32"), random_boxes(rng, 3, 5)], -1)
    labels[0, 3:], labels[1] = -1, -1
    attrs = {"negative_mining_ratio": [-1, 3][seed % 2], "overlap_threshold": seed % 3 * 0.2}
    arrays = random_boxes(rng, 1, 90).round(1), labels, rng.random((3, 90), "float32").round(1)
    check(lambda *arrays: [multibox.anchor_matches(*arrays, **attrs)], *arrays)


@seeds
def test_regions(rng, seed):
    x = rng.standard_normal((2, rng.integers(1, 20), *rng.integers(1, 14, 2)), "float32")
    rois = onp.c_[rng.integers(-1, 3, 30), rng.uniform(-8, 30, (30, 4))].astype("float32")
    attrs = {"pooled_size": (3, 2), "spatial_scale": 0.6}
    options = attrs | {"sample_ratio": [-1, 1, 2][seed % 3], "aligned": seed % 2}

    def function(x, rois):
        y = roi.roi_align(x, rois, **options)
        winners = roi.roi_winners(np.rint(x), rois, **attrs)
        return [y, roi.roi_spread(y, rois, shape=x.shape, **options), winners]

    check(function, x, rois, tolerance=1e-5)


@seeds
def test_ctc(rng, seed):
    is_last, with_lengths = seed % 2, seed % 3 > 0
    x = rng.standard_normal((12, 6, 5), "float32") * rng.choice([1, 300]).astype("float32")
    labels, sizes = rng.integers(1, 5, (6, 7)) - is_last, rng.integers(0, 8, 6)
    labels[onp.arange(7) >= sizes[:, None]] = -is_last
    attrs = dict.fromkeys(["use_data_lengths", "use_label_lengths"], with_lengths)
    attrs["blank_label"] = "last" if is_last else "first"
    arrays = [x, labels, *[rng.integers(0, 13, 6), sizes] * with_lengths]
    check(
        lambda *x: [op(*x, **attrs) for op in (ctc.ctc_loss, ctc.ctc_slopes)],
        *arrays,
        tolerance=1e-4,
    )


@seeds
def test_resampling(rng, seed):
    x = rng.integers(0, 256, (*[2] * (seed % 2), 31, 47, [3, 3, 1, 4][seed % 4]), "uint8")
    box = onp.array([3, 2, rng.integers(1, 45), rng.integers(1, 30)])
    sizes = [tuple(rng.integers(1, 60, 2).tolist()), (2, 3), tuple(box[:1:-1].tolist())]

    def function(x, box):
        return [filters.resample(x, box, size=y, interp=n) for y in sizes for n in (0, 1, 2, 3, 9)]

    check(function, x, box)
    check(lambda x, box: [filters.resample(x, box, size=sizes[0], interp=4)], x, box, tolerance=0)


@pytest.mark.parametrize(
    ("function", "values", "message"),
    [
        (
            npx.ctc_loss,
            (onp.ones((4, 1, 3), "f"), onp.array([[7]])),
            "a label is 7",
        ),
        (
            lambda x, y: roi.roi_align(x, y, pooled_size=2, spatial_scale=1),
            (onp.ones((1, 1, 3, 3), "f"), onp.full((1, 5), math.nan, "f")),
            "not finite",
        ),
        (
            lambda x, y: filters.resample(x, y, size=(2, 2)),
            (onp.ones((3, 3, 3), "uint8"), onp.array([2, 0, 2, 2])),
            "does not lie in an image",
        ),
    ],
)
def test_the_reference_says_why_a_kernel_refuses(function, values, message):
    with pytest.raises(mx.MXNetError, match=message):
        compiled(lambda *arrays: [function(*arrays)], *values)


def test_a_kernel_from_the_cache_needs_no_numba():
    compiled(lambda x: [x.argsort()], onp.zeros(3, "float32"))
    source = """if True:
        import sys, minigluon as mx
        net = mx.nn.HybridLambda(lambda x: x.argsort())
        net.hybridize()
        print(net(mx.np.array([3.0, 1, 2])).tolist(), "numba" in sys.modules)"""
    assert run_python(source, os.environ).strip() == "[1, 2, 0] False"

"""What the vision transforms choose at random, and how they compose. See also cases/images.py."""

import colorsys

import numpy as onp
import pytest

import minigluon as mx
from minigluon import np
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError, TraceError
from minigluon.data.vision import transforms as T

from support import assert_close, reimported

LUMA = onp.array([0.299, 0.587, 0.114])


@pytest.fixture
def picture(rng):
    return rng.uniform(20, 200, (4, 5, 3))


def draws(transform, picture, count=60):
    return [transform(np.array(picture, picture.dtype)).asnumpy() for _ in range(count)]


@pytest.mark.parametrize(
    ("kind", "neutral"),
    [
        (T.RandomBrightness, lambda x: 0),
        (T.RandomContrast, lambda x: (x @ LUMA).mean()),
        (T.RandomSaturation, lambda x: (x @ LUMA)[..., None]),
    ],
)
def test_jitter_scales_the_distance_from_a_neutral_image(kind, neutral, picture):
    base = neutral(picture)
    factors = onp.array(
        [(result - base) / (picture - base) for result in draws(kind(0.4), picture)]
    )
    assert factors.std((1, 2, 3)).max() < 1e-9
    assert 0.6 <= factors.min() < 0.7 < 1.3 < factors.max() <= 1.4


def test_hue_turns_every_pixel_alike_and_changes_nothing_else(picture):
    def hsv(x):
        return onp.array([colorsys.rgb_to_hsv(*pixel) for pixel in x.reshape(-1, 3)])

    changes = onp.array([hsv(result) - hsv(picture) for result in draws(T.RandomHue(0.2), picture)])
    turns = (changes[..., 0] + 0.5) % 1 - 0.5
    assert max(abs(changes[..., 1:]).max(), turns.std(1).max()) < 1e-9
    assert -0.2 <= turns.min() < -0.15 < 0.15 < turns.max() <= 0.2


def test_bytes_saturate_instead_of_wrapping():
    bright = onp.array(draws(T.RandomBrightness(0.5), onp.full((1, 1, 3), 250, "uint8")))
    assert (bright.dtype, bright.max()) == ("uint8", 255)
    assert bright.min() >= 125


def test_lighting_varies_mostly_in_brightness():
    shifts = onp.array(draws(T.RandomLighting(0.1), onp.zeros((1, 1, 3)), 400)).reshape(-1, 3)
    assert shifts.std(0) == pytest.approx(0.1 * 55.46 / 3**0.5, rel=0.15)
    assert onp.corrcoef(shifts.T).min() > 0.95


@pytest.mark.parametrize(
    "make",
    [
        T.RandomFlipLeftRight,
        T.RandomFlipTopBottom,
        T.RandomGray,
        lambda p: T.RandomApply(T.Resize(2), p),
        lambda p: T.HybridRandomApply([T.Resize(2)], p),
        lambda p: T.HybridRandomApply(T.Normalize(1), p),
        lambda p: T.RandomRotation((10, 20), rotate_with_proba=p),
    ],
)
def test_chance_transforms_act_with_their_probability(make, picture):
    kept = [onp.array_equal(result, picture) for result in draws(make(0.2), picture, 200)]
    assert onp.mean(kept) == pytest.approx(0.8, abs=0.09)


def test_random_rotation_draws_an_angle_for_each_image():
    ramp = np.broadcast_to(np.arange(-2.0, 3), (50, 1, 5, 5))
    angles = onp.degrees(onp.arccos(T.RandomRotation((20, 60))(ramp)[:, 0, 2, 3].asnumpy()))
    assert 20 <= angles.min() < 25 < 55 < angles.max() <= 60


def test_a_pipeline_draws_alike_eager_hybridized_and_reimported_at_other_sizes(tmp_path, rng):
    pipeline = T.HybridCompose(
        [
            T.Resize(10, keep_ratio=True),
            T.RandomCrop(9, pad=2),
            T.RandomResizedCrop((6, 4), interpolation=10),
            T.RandomFlipLeftRight(),
            T.HybridRandomApply(T.RandomColorJitter(0.2, 0.2, 0.2, 0.1)),
            T.RandomLighting(0.1),
            T.RandomGray(),
            T.CenterCrop(3),
            T.ToTensor(),
            T.Normalize((0.4, 0.5, 0.6), 0.2),
        ]
    )
    first, other = (rng.integers(0, 256, shape, "uint8") for shape in [(2, 7, 9, 3), (3, 12, 8, 3)])

    def run(model):
        mx.random.seed(5)
        return onp.array(draws(model, other, 6))

    expected = run(pipeline)
    assert len({result.tobytes() for result in expected}) == 6
    for model in (reimported(pipeline, tmp_path, np.array(first, "uint8")), pipeline):
        assert_close(run(model), expected)


def test_labels_pass_through_and_functions_compose(hybridize):
    steps = T.Compose(
        [T.CenterCrop(1), T.ToTensor(), lambda x, label: (2 * x, label), T.Cast("float16")]
    )
    steps.hybridize(hybridize)
    image, label = steps(np.full((2, 2, 1), 255, "uint8"), 7)
    assert (image.tolist(), image.dtype, label) == ([[[2]]], "float16", 7)


def hybridized(block):
    block.hybridize()
    return block


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: T.ToTensor()(x.asnumpy()), DTypeError, "numpy.ndarray; convert"),
        (lambda x: T.ToTensor()(x[0]), ShapeError, "height, width"),
        (T.Normalize((1, 2, 3)), ShapeError, "ToTensor comes first"),
        (T.Normalize(0, 0), ArgumentError, "std"),
        (lambda x: T.RandomHue(0.1)(T.ToTensor()(x)), ShapeError, r"width, 3\)"),
        (T.RandomContrast(-1), ArgumentError, "contrast is -1"),
        (lambda x: T.Resize((1, 2, 3)), ArgumentError, "width, height"),
        (lambda x: T.RandomCrop(2, pad=(1, 2)), ArgumentError, "top, bottom"),
        (lambda x: T.RandomFlipLeftRight(2), ArgumentError, "probability is 2"),
        (lambda x: T.RandomRotation((3, 1)), ArgumentError, "least, most"),
        (lambda x: T.HybridCompose([T.Rotate(3)]), ArgumentError, "use Compose"),
        (hybridized(T.HybridRandomApply(T.Resize(2))), TraceError, "RandomApply"),
    ],
)
def test_bad_input_is_explained(action, error, message):
    with pytest.raises(error, match=message):
        action(np.ones((4, 5, 3)))

"""The augmenters and image iterators. The orders and pixel values are those of MXNet 1.9.1."""

import colorsys
import json

import numpy as onp
import pytest

import minigluon as mx
from minigluon import image, nd, recordio
from minigluon.core.errors import ArgumentError, FormatError, ShapeError, UnsupportedError
from minigluon.image import augmenters, distortions

from support import assert_close

PIXELS = onp.arange(6 * 8 * 3, dtype="uint8").reshape(6, 8, 3)


@pytest.fixture(autouse=True)
def five_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") as file:
        for i in range(5):
            record = recordio.pack_img((0, i, i, 0), PIXELS[..., ::-1] + i, img_fmt=".png")
            file.write_idx(i, record)
            (tmp_path / f"{i}.png").write_bytes(recordio.unpack(record)[1])


def epoch(iterator):
    batches = [(batch.label[0].tolist(), batch.pad) for batch in iterator]
    iterator.reset()
    return batches


def record_iter(**options):
    return mx.io.ImageRecordIter(
        **{"path_imgrec": "a.rec", "data_shape": (3, 3, 3), "batch_size": 2} | options
    )


@pytest.mark.parametrize(
    ("handle", "second"),
    [
        ("pad", [([0, 1], 0), ([2, 3], 0), ([4, 0], 1)]),
        ("discard", [([0, 1], 0), ([2, 3], 0)]),
        ("roll_over", [([4, 0], 1), ([1, 2], 0), ([3, 4], 0)]),
    ],
)
def test_image_iter_ends_an_epoch(handle, second):
    iterator = image.ImageIter(2, (3, 4, 4), path_imgrec="a.rec", last_batch_handle=handle)
    assert [epoch(iterator) for _ in range(2)][1] == second


def test_image_iter_reads_records_and_lists_alike(tmp_path):
    (tmp_path / "a.lst").write_text("".join(f"{i}\t{i}\t{i}.png\n" for i in range(5)))
    sources = [
        {"path_imgrec": "a.rec", "path_imgidx": "a.idx"},
        {"path_imglist": "a.lst", "path_root": tmp_path},
        {"imglist": [[i, f"{i}.png"] for i in range(5)]},
    ]
    for source in sources:
        batch = next(image.ImageIter(2, (3, 4, 4), num_parts=2, part_index=1, mean=2, **source))
        assert batch.label[0].tolist() == [2, 3]
        assert_close(batch.data[0][0], PIXELS[1:5, 2:6].transpose(2, 0, 1))


@pytest.mark.parametrize("shuffle", [False, True])
def test_record_iter_serves_whole_passes_across_its_epochs(shuffle):
    iterator = record_iter(batch_size=3, shuffle=shuffle)
    served = [label for _ in range(9) for labels, _ in epoch(iterator) for label in labels]
    passes = onp.reshape(served[:40], (8, 5))
    assert (onp.sort(passes) if shuffle else passes).tolist() == [[0, 1, 2, 3, 4]] * 8


def test_record_iter_resumes_after_the_samples_that_filled_a_batch():
    iterator = record_iter(preprocess_threads=4)
    assert isinstance(iterator, mx.io.MXDataIter)
    assert epoch(iterator) == [([0, 1], 0), ([2, 3], 0), ([4, 0], 1)]
    assert epoch(iterator) == [([1, 2], 0), ([3, 4], 0)]
    assert epoch(iterator)[0] == ([0, 1], 0)
    orders = [epoch(record_iter(batch_size=5, shuffle=True, seed=s))[0][0] for s in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[2]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "red"),
    [
        ({}, [30, 33, 36]),
        ({"mean_r": 2, "std_r": 2, "scale": 0.5}, [7, 7.75, 8.5]),
        ({"resize": 3}, [14, 20, 26]),
        ({"mirror": True, "dtype": "uint8"}, [36, 33, 30]),
        ({"data_shape": (3, 7, 4)}, [5, 8, 10]),
        ({"data_shape": (3, 8, 10), "pad": 1, "fill_value": 9}, [9, 9, 9]),
    ],
)
def test_record_iter_options(options, red):
    data = next(record_iter(**options)).data[0]
    assert data.dtype == options.get("dtype", "float32")
    assert data[0, 0, 0, :3].tolist() == red


def test_random_augmentation_follows_the_seed():
    options = {"random_resized_crop": True, "min_random_area": 0.3, "max_aspect_ratio": 0.2}
    options |= {"max_rotate_angle": 9, "max_shear_ratio": 0.1, "random_h": 9}
    options |= {
        "max_random_contrast": 0.1,
        "rand_mirror": True,
        "brightness": 0.3,
        "pca_noise": 0.1,
    }
    results = []
    for seed in (1, 1, 2):
        mx.random.seed(seed)
        results.append(next(record_iter(**options)).data[0].tolist())
    assert results[0] == results[1] != results[2]


def test_a_warp_turns_about_the_centre_and_fills_the_rest():
    pixels = onp.arange(16, dtype="uint8").reshape(4, 4, 1)
    turned = distortions.warped(pixels, (4, 4), (1, 1), 0, 90, 99)[..., 0]
    assert turned[0].tolist() == [99] * 4
    assert turned[1:].tolist() == onp.rot90(pixels[..., 0])[:3].tolist()
    assert distortions.warped(pixels, (8, 4), (2, 1), 0, 0, 0)[:, ::2].tolist() == pixels.tolist()


def test_colour_shifts_are_those_of_colorsys():
    pixels = onp.random.default_rng(0).integers(256, size=(1, 20, 3), dtype="uint8")
    for old, new in zip(pixels[0], distortions.shifted_hsl(pixels, 9, -20, 30)[0], strict=True):
        moved = onp.add(colorsys.rgb_to_hls(*old / 255), (9 / 180, 30 / 255, -20 / 255))
        assert abs(255 * onp.array(colorsys.hls_to_rgb(*moved.clip(0, 1))) - new).max() <= 0.501


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: record_iter(mean_img=5), UnsupportedError, "mean_img"),
        (lambda: record_iter(dtype="uint8", mean_r=1), ArgumentError, "normalized"),
        (lambda: next(record_iter(label_width=2)), ShapeError, "1 labels"),
        (lambda: image.ImageIter(2, (3, 4, 4)), ArgumentError, "exactly one"),
        (lambda: next(image.ImageIter(1, (3, 4, 4), imglist=[[0, "a.idx"]])), FormatError, "a.idx"),
    ],
)
def test_bad_requests_say_why(action, error, message):
    with pytest.raises(error, match=message):
        action()


class Extreme:
    """A generator that draws the top of every range."""

    def uniform(self, low, high):
        return high

    def normal(self, mean, std, size):
        return onp.full(size, std)

    def random(self):
        return 0.5


LUMA = onp.array([[0.299], [0.587], [0.114]])
TURNED = [[0.9136, -0.1442, 0.9706], [0.4053, 0.9037, -0.5688], [-0.3176, 0.2401, 0.5967]]


@pytest.mark.parametrize(
    ("augmenter", "expected"),
    [
        (image.BrightnessJitterAug(0.5), 1.5 * onp.eye(3)),
        (image.ContrastJitterAug(0.5), 1.5 * onp.eye(3) - 0.5 / 3),
        (image.SaturationJitterAug(0.5), 1.5 * onp.eye(3) - 0.5 * LUMA),
        (image.HueJitterAug(0.25), TURNED),
        (image.LightingAug(2, [1, 2, 3], onp.tri(3)), onp.eye(3) + onp.array([2, 6, 12])),
        (image.RandomGrayAug(0.6), onp.repeat([[0.21], [0.72], [0.07]], 3, 1)),
        (image.HorizontalFlipAug(0.6), onp.eye(3)[::-1]),
        (image.HorizontalFlipAug(0.4), onp.eye(3)),
        (image.ForceResizeAug((6, 1), 0), onp.eye(3).repeat(2, 0)),
        (image.ColorNormalizeAug(nd.ones(3), nd.full(3, 2)), onp.eye(3) / 2 - 0.5),
    ],
)
def test_augmenters_on_red_green_and_blue(augmenter, expected, monkeypatch):
    monkeypatch.setattr(augmenters, "_rng", Extreme)
    result = augmenter(nd.eye(3).expand_dims(0))
    assert isinstance(result, nd.NDArray)
    assert_close(result[0], onp.array(expected), 3e-3)


def test_create_augmenter_lists_the_steps_in_order():
    steps = image.CreateAugmenter((3, 4, 5), 6, True, True, True, True, True, *[0.1] * 6)
    names = "Resize RandomSizedCrop HorizontalFlip Cast ColorJitter HueJitter Lighting RandomGray"
    assert [type(step).__name__[:-3] for step in steps] == [*names.split(), "ColorNormalize"]
    assert json.loads(steps[0].dumps()) == ["resizeaug", {"size": 6, "interp": 2}]
    assert json.loads(steps[6].dumps())[1]["eigvec"][0] == [-0.5675, 0.7192, 0.4009]
    assert image.SequentialAug(steps)(nd.array(PIXELS, dtype="uint8")).shape == (4, 5, 3)

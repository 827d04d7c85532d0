"""`mx.image`."""

import io

import numpy as onp
import pytest
from PIL import Image, ImageOps

from minigluon import image, np
from minigluon.core.errors import ArgumentError, DTypeError, FormatError, ShapeError

from support import assert_close

GRID = np.arange(48.0).reshape(6, 8, 1)


def png(picture):
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


def test_decoding_gives_the_channels_asked_for(tmp_path):
    content = png(Image.new("RGBA", (2, 1), (200, 100, 0, 50)))
    (tmp_path / "a.png").write_bytes(content)
    assert image.imread(tmp_path / "a.png").tolist() == [[[200, 100, 0]] * 2]
    assert image.imdecode(onp.frombuffer(content, "uint8"), to_rgb=False)[0, 0].tolist() == [
        0,
        100,
        200,
    ]
    assert image.imdecode(content, -1)[0, 0].tolist() == [200, 100, 0, 50]
    assert image.imdecode(content, 0)[0, 0].tolist() == [pytest.approx(118.5, abs=0.5)]
    deep = png(Image.fromarray(onp.array([[0x1234]], "uint16")))
    assert image.imdecode(deep).tolist() == [[[0x12] * 3]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_cameras_jpeg_is_turned_upright(orientation, rng):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x112] = orientation
    Image.fromarray(rng.integers(0, 256, (4, 6, 3), "uint8")).save(file, "JPEG", exif=exif)
    edited, stored = file.getvalue(), Image.open(file)
    from_camera = edited[:2] + edited[20:]  # without the JFIF segment
    assert_close(image.imdecode(from_camera), onp.array(ImageOps.exif_transpose(stored)))
    assert_close(image.imdecode(edited), onp.array(stored))


@pytest.mark.parametrize(("dtype", "other"), [("int32", 70000), ("int32", -1), ("float32", 0.5)])
def test_32_bit_pixels_are_kept_or_refused(dtype, other):
    def tiff(*values):
        file = io.BytesIO()
        Image.fromarray(onp.array([values], dtype)).save(file, "TIFF")
        return file.getvalue()

    assert image.imdecode(tiff(3, 200), 0).tolist() == [[[3], [200]]]
    with pytest.raises(FormatError, match=f"its {dtype} pixels, from .* do not fit"):
        image.imdecode(tiff(1, other))


def test_a_damaged_image_is_named(tmp_path, rng):
    for content in (
        b"",
        b"<html>",
        png(Image.fromarray(rng.integers(0, 256, (9, 9), "uint8")))[:70],
    ):
        (tmp_path / "a.png").write_bytes(content)
        with pytest.raises(FormatError, match=r"a\.png"):
            image.imread(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("interp", "expected"),  # from MXNet 2.0
    [
        (0, [0, 10, 20]),
        (1, [3.33, 40, 66.67]),
        (1, [0, 5.71, 18.57, 40, 25.71, 50, 90]),
        (2, [-0.79, 2.65, 19.88, 40, 18.94, 47.29, 95.51]),
        (3, [4, 30, 62]),
        (3, [0, 6, 16, 40, 24, 48, 90]),
        (4, [-0.69, 40, 65.7]),
    ],
)
def test_resizing_uses_opencvs_filters(interp, expected):
    row, size = np.array([0, 10, 40, 20, 90]).reshape(1, 5, 1), len(expected)
    assert_close(image.imresize(row, size, 1, interp).reshape(-1), expected, 1e-4)
    column = image.imresize(row.astype("uint8").reshape(5, 1, 1), 1, size, interp)
    assert_close(column.reshape(-1), onp.rint(expected).clip(0).astype("uint8"))


def test_nearest_and_area_resizing_pick_mxnets_pixels():
    row = np.arange(21.0).reshape(1, 21, 1)
    assert image.imresize(row, 27, 1, 0).reshape(-1)[7:12].tolist() == [5, 6, 6, 7, 8]
    # If one axis grows, the other is not averaged over the whole area.
    assert_close(
        image.imresize(row**2, 4, 2, 3)[0].reshape(-1), [0.8095, 34.4286, 119.0, 254.5238], 1e-5
    )


def test_the_filter_can_be_left_open():
    def resized(size, interp):
        return image.imresize(GRID**2, *size, interp).asnumpy().tobytes()

    for size, interp in (((9, 7), 2), ((5, 4), 3), ((9, 4), 1)):
        assert resized(size, 9) == resized(size, interp)
    assert {resized((5, 7), 10) for _ in range(50)} == {resized((5, 7), k) for k in range(5)}


def test_crops_return_their_boxes():
    assert image.resize_short(np.zeros((7, 12, 3)), 4).shape == (4, 6, 3)
    assert image.scale_down((640, 480), (720, 120)) == (640, 106)
    assert image.center_crop(GRID, (16, 4))[1] == (0, 2, 8, 2)
    part, box = image.center_crop(GRID, (3, 1))
    assert (part.reshape(-1).tolist(), box) == ([18, 19, 20], (2, 2, 3, 1))
    corners = set()
    for _ in range(80):
        part, (left, top, *_) = image.random_crop(GRID, (6, 5))
        assert (part.shape, float(part[0, 0, 0])) == ((5, 6, 1), 8 * top + left)
        corners.add((left, top))
    assert corners == {(left, top) for left in range(3) for top in range(2)}


def test_a_classic_array_stays_one():
    classic = GRID.as_nd_ndarray()
    for result in (image.center_crop(classic, (8, 6))[0], image.imrotate(classic, 0)):
        assert type(result) is type(classic)
        assert_close(result, GRID)


def test_random_boxes_keep_to_their_area_and_ratio():
    large = np.zeros((200, 300, 1))
    boxes = [image.random_size_crop(large, 2, (0.1, 0.3), (1, 2))[1] for _ in range(100)]
    _, _, width, height = onp.transpose(boxes)
    area, ratio = width * height / large.size, width / height
    assert [area.min(), area.max()] == pytest.approx([0.1, 0.3], abs=0.02)
    assert [ratio.min(), ratio.max()] == pytest.approx([1, 2], abs=0.08)
    assert image.random_size_crop(large, 2, 0.99, (9, 9))[1] == (149, 99, 2, 2)


def test_borders_and_normalizing():
    row = np.arange(3).reshape(1, 3, 1)
    framed = [
        image.copyMakeBorder(row, 0, 0, 2, 0, kind, 9)[0, :2, 0].tolist() for kind in range(5)
    ]
    assert framed == [[9, 9], [0, 0], [1, 0], [1, 2], [2, 1]]
    pixel = np.ones((1, 1, 3), "uint8")
    assert image.copyMakeBorder(pixel, 1, 0, 0, 0, values=(4, 5)).tolist() == [
        [[4, 5, 0]],
        [[1] * 3],
    ]
    assert image.color_normalize(pixel, np.array([1, 2, 3]), 2).tolist() == [[[0, -0.5, -1]]]


@pytest.mark.parametrize(
    ("zoom", "top_row"),  # from MXNet 2.0
    [
        ({}, [0.10289, 1.0359, 3.16987, 6.5359, 7.42597]),
        ({"zoom_in": True}, [1.14994, 2.76537, 4.74613, 6.7269, 8.70766]),
        ({"zoom_out": True}, [0, 0, 1.50552, 3.99712, 0]),
    ],
)
def test_rotation(zoom, top_row):
    picture = np.arange(15.0).reshape(1, 3, 5)
    turned, kept = image.imrotate(np.stack([picture, -picture]), np.array([30, 0]), **zoom)
    assert_close(turned[0, 0], top_row)
    assert_close(kept, -picture)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: image.fixed_crop(GRID, 6, 0, 3, 3), ShapeError, "x=6, y=0.*8 wide"),
        (lambda: image.imresize(GRID[0], 2, 2), ShapeError, r"\(8, 1\)"),
        (lambda: image.imresize(GRID, 0, 2), ArgumentError, r"\(0, 2\)"),
        (lambda: image.imresize(GRID, 2, 2, 7), ArgumentError, "interpolation is 7"),
        (lambda: image.random_size_crop(GRID, 2, (1, 0.5), 1), ArgumentError, "area"),
        (lambda: image.copyMakeBorder(GRID, -1, 0, 0, 0), ArgumentError, "margins"),
        (lambda: image.imrotate(GRID.astype("uint8"), 5), DTypeError, "ToTensor"),
        (lambda: image.imrotate(GRID, [5, 6]), ShapeError, "2 angles"),
        (lambda: image.imrotate(GRID, 5, True, True), ArgumentError, "exclude"),
    ],
)
def test_bad_input_is_explained(action, error, message):
    with pytest.raises(error, match=message):
        action()

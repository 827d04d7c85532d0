"""Images with bounding boxes, and the loaders that have augmentation built in."""

import numpy as onp
import pytest
from PIL import Image

import minigluon as mx
from minigluon import np
from minigluon.core.errors import ShapeError
from minigluon.gluon.contrib.data import vision

BOXES = onp.array([[2.0, 4, 10, 12, 7], [14, 0, 20, 6, 8]])


def test_the_arithmetic_of_boxes():
    assert vision.bbox_crop(BOXES, (4, 2, 12, None)).tolist() == [
        [0, 2, 6, 10, 7],
        [10, 0, 12, 4, 8],
    ]
    assert vision.bbox_crop(BOXES, (4, 2, 12, None), False)[:, 4].tolist() == [7]
    assert vision.bbox_flip(BOXES, (20, 16), flip_y=True)[0].tolist() == [2, 4, 10, 12, 7]
    assert vision.bbox_iou(BOXES, [[2, 4, 6, 12]]).tolist() == [[0.5], [0]]
    assert vision.bbox_xyxy_to_xywh(vision.bbox_xywh_to_xyxy((1, 2, 3, 4))) == (1, 2, 3, 4)
    assert vision.bbox_clip_xyxy(BOXES, 16, 9).tolist() == [[2, 4, 10, 8], [14, 0, 15, 6]]


@pytest.mark.parametrize(
    "transform",
    [
        vision.ImageBboxRandomFlipLeftRight(1),
        vision.ImageBboxCrop((4, 2, 12, 14)),
        vision.ImageBboxRandomCropWithConstraints(1),
        vision.ImageBboxRandomExpand(1, keep_ratio=False),
        vision.ImageBboxResize(40, 8, interp=0),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_box_stays_on_its_object(transform):
    pixels = np.zeros((16, 20, 3), "uint8")
    pixels[4:12, 2:10] = 1
    shapes = set()
    for _ in range(8):
        image, boxes = transform(pixels, np.array(BOXES[:1]))
        rows, columns, _ = image.asnumpy().nonzero()
        assert boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 7]]
        shapes.add((image.shape, *boxes.tolist()[0]))
    assert shapes != {(pixels.shape, *BOXES[0])}


@pytest.fixture
def folder(tmp_path):
    Image.new("RGB", (20, 10), (255, 0, 51)).save(tmp_path / "a.png")
    return tmp_path


def test_the_image_loader_crops_and_normalizes_its_part(folder):
    images = [[number, "a.png"] for number in range(4)]
    options = {"mean": 0.2, "rand_crop": True, "last_batch": "discard", "num_parts": 2}
    loader = vision.ImageDataLoader(2, (3, 4, 6), path_root=folder, imglist=images, **options)
    [(x, labels)] = loader
    assert (x.shape, labels.tolist()) == ((2, 3, 4, 6), [[0], [1]])
    assert x[0, :, 0, 0].tolist() == pytest.approx([0.8, -0.2, 0], abs=1e-6)


def test_the_box_loader_gives_pixels_and_pads_with_minus_one(folder):
    one, empty = [3, 0.25, 0.5, 0.75, 1], [9, 0.5, 0.5, 0.5, 0.5]
    images = [[2, 5, *one, *one, "a.png"], [3, 5, 0, *empty, *one, "a.png"]]
    [(x, boxes)] = vision.ImageBboxDataLoader(2, (3, 4, 8), path_root=folder, imglist=images)
    assert (x.shape, boxes[1].tolist()) == ((2, 3, 4, 8), [[2, 2, 6, 4, 3], [-1] * 5])
    with pytest.raises(ShapeError, match="length of its header"):
        vision.BboxLabelTransform()(mx.np.ones((2, 2, 3)), np.array(one))


@pytest.mark.parametrize(
    "augmenter",
    [
        mx.image.DetHorizontalFlipAug(1),
        mx.image.CreateMultiRandCropAugmenter([0.1, 0.9]),
        mx.image.DetRandomPadAug(pad_val=0),
    ],
    ids=lambda augmenter: type(augmenter).__name__,
)
def test_a_classic_augmenter_keeps_a_box_on_its_object(augmenter):
    pixels, label = mx.nd.zeros((16, 20, 3), dtype="uint8"), onp.array([[7, 0.1, 0.25, 0.5, 0.75]])
    pixels[4:12, 2:10] = 1
    for _ in range(8):
        image, [[kind, *box]] = augmenter(pixels, label)
        rows, columns, _ = image.asnumpy().nonzero()
        found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert [kind, *box * onp.tile(image.shape[1::-1], 2)] == pytest.approx([7, *found])
    assert box != label[0, 1:].tolist()


def test_the_detection_iterator_has_room_for_the_most_objects(folder):
    one = [3, 0.25, 0.5, 0.75, 1]
    few, many = (
        mx.image.ImageDetIter(1, (3, 4, 8), path_root=folder, imglist=[[2, 5, *one * n, "a.png"]])
        for n in (1, 2)
    )
    assert few.sync_label_shape(many).provide_label == few.provide_label == [("label", (1, 2, 5))]
    batch = next(few)
    assert batch.label[0].tolist() == [[one, [-1] * 5]]
    assert batch.data[0].max((0, 2, 3)).tolist() == [255, 0, 51]

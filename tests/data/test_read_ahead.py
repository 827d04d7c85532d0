"""Images are decoded ahead on other threads, which changes no batch and no error."""

from unittest.mock import Mock

import numpy as onp
import pytest
from PIL import Image

import minigluon as mx
from minigluon.formats import images
from minigluon.gluon.data import DataLoader, vision


@pytest.fixture
def folder(tmp_path, rng):
    (tmp_path / "cats").mkdir()
    for number in range(9):
        pixels = rng.integers(0, 256, (70, 80, 3), "uint8")
        Image.fromarray(pixels).save(tmp_path / "cats" / f"{number}.png")
    return tmp_path


def batches(folder, threads, monkeypatch):
    monkeypatch.setenv("MINIGLUON_NUM_THREADS", str(threads))
    mx.random.seed(1)
    crop = vision.transforms.RandomResizedCrop(16)
    dataset = vision.ImageFolderDataset(folder).sample([8, 0, 0, 3, 5, 1, 2]).transform_first(crop)
    return onp.concatenate([x.asnumpy() for x, _ in DataLoader(dataset, 4)])


def test_batches_stay_the_same_and_each_image_is_decoded_once(folder, monkeypatch):
    expected = batches(folder, 1, monkeypatch)
    for name in ("_pillow", "at_hand"):
        monkeypatch.setattr(images, name, Mock(wraps=getattr(images, name)))
    assert (batches(folder, 2, monkeypatch) == expected).all()
    assert images._pillow.call_count == images.at_hand.call_count == 7


def test_a_damaged_file_is_named(folder, monkeypatch):
    (folder / "cats" / "3.png").write_bytes(b"not an image")
    with pytest.raises(mx.MXNetError, match=r"3\.png"):
        batches(folder, 2, monkeypatch)

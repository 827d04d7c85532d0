"""RecordIO, and the datasets that are read from files."""

import gzip
import pickle
import struct

import numpy as onp
import pytest
from PIL import Image

from minigluon import recordio
from minigluon.core.errors import ArgumentError, FormatError, MXNetError
from minigluon.data import DataLoader, RecordFileDataset, vision

MAGIC = bytes.fromhex("0a23d7ce")
RECORDS = [b"abcde", b"", b"1234" + MAGIC + MAGIC + b"x", b"1" + MAGIC, MAGIC]
# What MXNet 2.0 writes for them.
WRITTEN = bytes.fromhex(
    "0a23d7ce 05000000 6162636465000000  0a23d7ce 00000000"
    "0a23d7ce 04000020 31323334 0a23d7ce 00000040 0a23d7ce 01000060 78000000"
    "0a23d7ce 05000000 310a23d7ce000000  0a23d7ce 00000020 0a23d7ce 00000060"
)
INDEX = b"0\t0\n1\t16\n2\t24\n3\t56\n4\t72\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pixels(rng):
    return rng.integers(0, 256, (4, 6, 3), "uint8")


def write(records):
    with recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") as file:
        for key, record in enumerate(records):
            file.write_idx(key, record)


def test_records_have_mxnets_bytes(tmp_path):
    write(RECORDS)
    assert [(tmp_path / name).read_bytes() for name in ("a.rec", "a.idx")] == [WRITTEN, INDEX]
    reader = recordio.MXRecordIO("a.rec", "r")
    assert list(iter(reader.read, None)) == RECORDS
    reader.reset()
    reader.read()
    assert pickle.loads(pickle.dumps(reader)).read() == RECORDS[1]


def test_records_are_found_by_key():
    write(RECORDS)
    reader = recordio.MXIndexedRecordIO("a.idx", "a.rec", "r", key_type=str)
    assert [reader.read_idx(key) for key in reader.keys[::-1]] == RECORDS[::-1]
    reader.seek("3")
    assert (reader.read(), reader.tell()) == (RECORDS[3], 72)
    with pytest.raises(KeyError, match="no key 3"):
        reader.read_idx(3)
    with pytest.raises(MXNetError, match="needs 'w'"):
        reader.write(b"")
    reader.close()
    with pytest.raises(MXNetError, match="closed"):
        reader.read()
    with pytest.raises(ArgumentError, match="tabs"):
        recordio.MXIndexedRecordIO("b.idx", "b.rec", "w", str).write_idx("a\tb", b"")


def test_every_truncation_and_a_wrong_index_are_noticed(tmp_path):
    write(RECORDS)
    for size in range(len(WRITTEN)):
        (tmp_path / "a.rec").write_bytes(WRITTEN[:size])
        with pytest.raises(FormatError, match=r"a\.rec.*ends at byte"):
            list(RecordFileDataset("a.rec"))
    for offset in (4, 36):
        (tmp_path / "a.idx").write_text(f"0\t{offset}")
        with pytest.raises(FormatError, match=f"no record starts at byte {offset}"):
            RecordFileDataset("a.rec")[0]


def test_headers_have_mxnets_bytes():
    ids = (7).to_bytes(8, "little") + (9).to_bytes(8, "little")
    one, two = (recordio.pack((5, label, 7, 9), b"ab") for label in (1.5, [1, 2]))
    assert one == bytes.fromhex("00000000 0000c03f") + ids + b"ab"
    assert two == bytes.fromhex("02000000 00000000") + ids + bytes.fromhex("0000803f 00000040 6162")
    assert recordio.unpack(one) == ((0, 1.5, 7, 9), b"ab")
    header, payload = recordio.unpack(two)
    assert (header.flag, header.label.tolist(), payload) == (2, [1, 2], b"ab")
    with pytest.raises(FormatError, match="too few"):
        recordio.unpack(two[:30])


def test_packed_images_are_bgr_and_datasets_rgb(pixels):
    record = recordio.pack_img((0, 3, 0, 0), pixels, img_fmt=".png")
    assert (recordio.unpack_img(record)[1] == pixels).all()
    gray = recordio.pack_img((0, 0, 0, 0), onp.full((8, 8), 90, "uint8"))
    assert recordio.unpack_img(gray)[1].tolist() == [[90] * 8] * 8
    assert recordio.unpack_img(gray, 1)[1].shape == (8, 8, 3)
    write([record] * 4 + [recordio.pack((0, 0, 0, 0), b"text")])
    dataset = vision.ImageRecordDataset("a.rec")
    first, second = DataLoader(dataset.take(4), 2, num_workers=2)
    for images, labels in (first, second):
        assert (images.asnumpy() == pixels[..., ::-1]).all()
        assert labels.tolist() == [3, 3]
    with pytest.raises(FormatError, match=r"record 4.*expected an image"):
        dataset[4]


def test_image_folders(tmp_path, pixels):
    for name in (
        "dog/b.png",
        "cat/a.PNG",
        "dog/a.png",
        ".hidden/a.png",
        "dog/._a.png",
        "dog/c.bmp",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)
    with pytest.warns(UserWarning, match=r"c\.bmp"):
        dataset = vision.ImageFolderDataset(".", 0, lambda image, label: (image.shape, label))
    assert dataset.synsets == ["cat", "dog"]
    assert list(dataset) == [((4, 6, 1), label) for label in (0, 1, 1)]


@pytest.mark.parametrize(
    "listing",
    [
        b"7\t1\ta b.png\n3\t2\t0.5\ta b.png",
        b"\xef\xbb\xbf7\t1.0\ta b.png \t\r\n\r\n3\t2\t.5\ta b.png\r\n",
        b'7\t1\t"a b.png"\n"3"\t"2"\t"0.5"\t"a b.png"',
        [[1, "a b.png"], [[2, 0.5], "a b.png"]],
        [([1], "a b.png"), (2, 0.5, "a b.png")],
    ],
)
def test_image_lists(tmp_path, pixels, listing):
    Image.fromarray(pixels).save("a b.png")
    if isinstance(listing, bytes):
        (tmp_path / "a.lst").write_bytes(listing)
    dataset = vision.ImageListDataset(tmp_path, "a.lst" if isinstance(listing, bytes) else listing)
    assert [label.tolist() for _, label in dataset] == [[1], [2, 0.5]]
    assert (dataset[1][0].asnumpy() == pixels).all()


@pytest.mark.parametrize("line", ["1,2,a.png", "1\ta.png", "0.5\t1\ta.png", "1\tcat\ta.png"])
def test_a_bad_line_in_a_list_is_named(tmp_path, line):
    (tmp_path / "a.lst").write_text(f"0\t1\ta.png\n{line}\n")
    with pytest.raises(FormatError, match=r"a\.lst': line 2 .* tabs"):
        vision.ImageListDataset(".", "a.lst")


def test_an_empty_list_or_index_is_refused(tmp_path):
    write(RECORDS)
    (tmp_path / "a.idx").write_text("\n")
    for read in (lambda: RecordFileDataset("a.rec"), lambda: vision.ImageListDataset(".", "a.idx")):
        with pytest.raises(FormatError, match=r"a\.idx' is empty"):
            read()


def test_mnist(tmp_path, pixels, monkeypatch):
    folder = tmp_path / "datasets" / "mnist"
    folder.mkdir(parents=True)
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    images = struct.pack(">4I", 0x803, 4, 6, 3) + pixels.tobytes()
    (folder / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (folder / "t10k-labels.idx1-ubyte").write_bytes(struct.pack(">2I4B", 0x801, 4, 5, 6, 7, 8))
    image, label = vision.MNIST(train=False)[2]
    assert (image.tolist(), label, label.dtype) == (pixels[2, ..., None].tolist(), 7, "int32")
    assert vision.MNIST(folder, False, lambda image, label: -label)[0] == -5
    for damaged in (gzip.compress(images)[:-9], images[:-1], b"<html>"):
        (folder / "t10k-images-idx3-ubyte.gz").write_bytes(damaged)
        with pytest.raises(FormatError, match="t10k-images"):
            vision.MNIST(train=False)


def test_the_fashion_sample():
    dataset = vision.FashionMNIST(vision.SAMPLE_FOLDER)
    assert (dataset.images.shape, dataset.labels[:4].tolist()) == ((4000, 28, 28, 1), [9, 0, 0, 3])


def test_cifar(tmp_path, rng):
    planes = rng.integers(0, 256, (3, 32, 32), "uint8")
    (tmp_path / "cifar-10-batches-bin").mkdir()
    for part in range(1, 6):
        path = tmp_path / "cifar-10-batches-bin" / f"data_batch_{part}.bin"
        path.write_bytes(bytes([part]) + planes.tobytes())
    dataset = vision.CIFAR10(tmp_path)
    assert dataset.labels.tolist() == [1, 2, 3, 4, 5]
    assert dataset[4][0][5, 7].tolist() == planes[:, 5, 7].tolist()
    (tmp_path / "test.bin").write_bytes(bytes([19, 99]) + planes.tobytes())
    assert [vision.CIFAR100(tmp_path, fine, False)[0][1] for fine in (False, True)] == [19, 99]
    for content, message in ((bytes(3074), "rows of 3073"), (b"\x80" * 3073, "labels")):
        (tmp_path / "test_batch.bin").write_bytes(content)
        with pytest.raises(FormatError, match=message):
            vision.CIFAR10(tmp_path, train=False)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (vision.FashionMNIST, "train-images-idx3-ubyte.gz"),
        (vision.CIFAR10, "cifar-10-binary.tar.gz"),
        (vision.CIFAR100, "cifar-100-binary.tar.gz"),
        (vision.ImageFolderDataset, "each class's images"),
        (vision.ImageRecordDataset, "nowhere.idx"),
    ],
)
def test_a_missing_file_says_what_to_put_where(kind, message):
    with pytest.raises(FileNotFoundError, match=message) as caught:
        kind("nowhere")
    assert "nowhere" in str(caught.value)

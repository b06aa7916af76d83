import gzip
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kroton.data import load_digits, load_mnist_format
from kroton.errors import DataError

TRAIN_IMAGES, TRAIN_LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
TEST_IMAGES, TEST_LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"
ARRAYS = {
    TRAIN_IMAGES: np.linspace(0, 255, 120).astype("uint8").reshape(6, 4, 5),
    TRAIN_LABELS: np.array([0, 1, 2, 2, 1, 0], "uint8"),
    TEST_IMAGES: np.arange(40, dtype="uint8").reshape(2, 4, 5),
    TEST_LABELS: np.array([3, 1], "uint8"),
}


def header(*shape):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)


def encode(array):
    return header(*array.shape) + array.tobytes()


def write_files(folder, rename=str, pack=bytes):
    for name, array in ARRAYS.items():
        (folder / rename(name)).write_bytes(pack(encode(array)))


def complaint(folder):
    with pytest.raises(DataError) as caught:
        load_mnist_format(folder)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_digits_have_the_documented_form():
    digits = load_digits()
    images = np.concatenate([digits.train_images, digits.test_images])
    assert (images.shape, images.dtype) == ((1797, 1, 8, 8), "float32")
    assert (images.min(), images.max()) == (0, 1)
    assert digits.train_labels.dtype == digits.test_labels.dtype == "int64"
    assert digits.classes == 10


def test_digits_are_split_by_class_without_overlap():
    digits = load_digits()
    train, test = np.bincount(digits.train_labels), np.bincount(digits.test_labels)
    assert_allclose(test / (train + test), 0.2, atol=0.005)
    seen = {image.tobytes() for image in digits.train_images}
    assert seen.isdisjoint(image.tobytes() for image in digits.test_images)


def test_digits_are_split_the_same_way_every_time():
    assert_array_equal(load_digits().test_images, load_digits().test_images)


def test_digit_labels_belong_to_their_images():
    digits = load_digits()
    means = np.array([digits.train_images[digits.train_labels == k].mean(0) for k in range(10)])
    distances = np.square(digits.test_images[:, None] - means).sum((2, 3, 4))
    assert np.mean(distances.argmin(1) == digits.test_labels) > 0.85


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
@pytest.mark.parametrize("ending", ["", ".gz"])
@pytest.mark.parametrize("spelling", ["-idx", ".idx"])
def test_idx_files_load_under_any_usual_name(tmp_path, spelling, ending, pack):
    write_files(tmp_path, lambda name: name.replace("-idx", spelling) + ending, pack)
    data = load_mnist_format(str(tmp_path))
    for images, name in [(data.train_images, TRAIN_IMAGES), (data.test_images, TEST_IMAGES)]:
        assert_array_equal(images, ARRAYS[name][:, None] / np.float32(255), strict=True)
    for labels, name in [(data.train_labels, TRAIN_LABELS), (data.test_labels, TEST_LABELS)]:
        assert_array_equal(labels, ARRAYS[name].astype("int64"), strict=True)
    assert data.classes == 4


def test_a_folder_named_like_a_file_is_passed_over(tmp_path):
    write_files(tmp_path, lambda name: name.replace("-idx", ".idx"))
    (tmp_path / TRAIN_IMAGES).mkdir()
    assert load_mnist_format(tmp_path).train_images.shape == (6, 1, 4, 5)


def test_the_directory_must_be_one(tmp_path):
    path = tmp_path / "mnist"
    assert complaint(path) == f"{path}: no such directory"
    path.touch()
    assert complaint(path) == f"{path}: not a directory"


@pytest.mark.parametrize("name", ARRAYS)
def test_a_missing_file_is_named(tmp_path, name):
    write_files(tmp_path)
    (tmp_path / name).unlink()
    assert complaint(tmp_path).startswith(f"{tmp_path / name}: no such file")


GOOD = encode(ARRAYS[TRAIN_IMAGES])
ZIPPED = gzip.compress(GOOD, mtime=0)
FAULTS = {
    "empty": (TRAIN_IMAGES, b"", "found an empty file"),
    "web page": (TRAIN_IMAGES, b"\n<!DOCTYPE html><title>404</title>", "found an HTML"),
    "zip archive": (TRAIN_IMAGES, b"PK\x03\x04", "wrong magic number 0x504b0304"),
    "labels for images": (TEST_IMAGES, encode(ARRAYS[TEST_LABELS]), "images, found IDX labels"),
    "images for labels": (TRAIN_LABELS, GOOD, "labels, found IDX images"),
    "short magic": (TRAIN_IMAGES, GOOD[:3], "header is incomplete"),
    "short header": (TRAIN_IMAGES, GOOD[:10], "header is incomplete"),
    "short data": (TRAIN_IMAGES, GOOD[:-1], "only 119 follow"),
    "short data in gzip": (TRAIN_IMAGES, gzip.compress(GOOD[:-1]), "only 119 follow"),
    "long data": (TRAIN_IMAGES, GOOD + b"\0", "too long"),
    "absurd sizes": (TRAIN_IMAGES, header(*[2**32 - 1] * 3) + bytes(9), "only 9 follow"),
    "no examples": (TEST_IMAGES, header(0, 4, 5), "no examples"),
    "no pixels": (TRAIN_IMAGES, header(6, 0, 5), "no pixels"),
    "short gzip": (TRAIN_IMAGES, ZIPPED[:40], "truncated"),
    "gzip without trailer": (TRAIN_IMAGES, ZIPPED[:-4], "truncated"),
    "bad checksum": (TRAIN_IMAGES, ZIPPED[:-8] + bytes(4) + ZIPPED[-4:], "corrupt gzip"),
    "bad deflate block": (TRAIN_IMAGES, ZIPPED[:10] + b"\xff" * 40, "corrupt gzip"),
    "too few labels": (TRAIN_LABELS, header(5) + bytes(5), f"5 labels, but {TRAIN_IMAGES} has 6"),
    "other image size": (TEST_IMAGES, header(2, 5, 4) + bytes(40), "are 5x4, but those of train"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_named_with_the_cause(tmp_path, fault):
    name, content, cause = FAULTS[fault]
    write_files(tmp_path)
    (tmp_path / name).write_bytes(content)
    path, _, explanation = complaint(tmp_path).partition(": ")
    assert path == str(tmp_path / name)
    assert cause in explanation

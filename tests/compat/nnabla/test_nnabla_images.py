"""`image_utils`: reading, writing and resizing."""

import io

import numpy as np
import pytest
from nnabla.utils import image_utils as images
from nnabla.utils.data_source_loader import load_image
from numpy.testing import assert_allclose, assert_array_equal

from kroton.errors import DataError, ShapeError

PICTURE = np.random.RandomState(0).randint(256, size=(4, 6, 3)).astype(np.uint8)


def test_images_go_to_files_and_back(tmp_path):
    path = str(tmp_path / "a.png")
    images.backend_manager.set_backend("PilBackend")
    images.imsave(path, PICTURE.transpose(2, 0, 1), channel_first=True)
    assert_array_equal(images.imread(path), PICTURE)
    assert images.imread(path, size=(3, 2), channel_first=True, num_channels=4).shape == (4, 2, 3)
    gray = images.imread(path, grayscale=True)
    assert_allclose(gray, PICTURE @ [0.299, 0.587, 0.114], atol=0.51)
    with open(path, "rb") as file:
        assert load_image(io.BytesIO(file.read()), (3, 2, 5), normalize=True).shape == (3, 2, 5)
    deep = gray.astype(np.uint16) * 255
    images.imsave(path, deep, as_uint16=True)
    for bad, error in ((PICTURE / 2, DataError), (PICTURE[None], ShapeError)):
        with pytest.raises(error):
            images.imsave(path, bad)
    with pytest.raises(DataError, match="16-bit colour"):
        images.imsave(path, PICTURE, as_uint16=True)
    assert_array_equal(images.imread(path, as_uint16=True), deep)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_resizing_keeps_the_dtype(dtype, channels):
    image = np.dstack([PICTURE] * 2)[..., :channels].astype(dtype)
    larger = images.imresize(image, (12, 8), "nearest")
    assert_array_equal(larger, image.repeat(2, 0).repeat(2, 1), strict=True)


@pytest.mark.parametrize("pixels", [np.float32([[0.5, 300]]), np.int32([[1, 70000]])])
def test_pixels_that_do_not_fit_are_refused(tmp_path, pixels):
    pytest.importorskip("PIL.Image").fromarray(pixels).save(tmp_path / "a.tif")
    with pytest.raises(DataError, match="cannot hold"):
        images.imread(tmp_path / "a.tif", as_uint16=True)

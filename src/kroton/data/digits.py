"""The UCI handwritten digits of E. Alpaydin and C. Kaynak (CC BY 4.0; see NOTICE)."""

from importlib.resources import files

import numpy as np

from kroton.data.dataset import ImageDataset, scale_images

_BRIGHTEST = 16
_TEST_SHARE = 0.2


def load_digits() -> ImageDataset:
    """Return 1,797 digits of 8x8 pixels, with the same fifth of each class always held out.

    >>> digits = load_digits()
    >>> digits.train_images.shape, digits.test_images.shape
    ((1438, 1, 8, 8), (359, 1, 8, 8))
    """
    with (files("kroton.data") / "digits.npz").open("rb") as file, np.load(file) as arrays:
        images = scale_images(arrays["images"], _BRIGHTEST)
        labels = arrays["labels"].astype(np.int64)
    held_out = np.zeros(len(labels), bool)
    rng = np.random.RandomState(0)  # Unlike a Generator's, its stream is the same in every NumPy.
    for digit in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == digit))
        held_out[members[: round(_TEST_SHARE * len(members))]] = True
    return ImageDataset(images[~held_out], labels[~held_out], images[held_out], labels[held_out])

"""What the loaders return."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class ImageDataset:
    """Grey images in [0, 1], of shape (examples, 1, height, width), and one label for each."""

    train_images: NDArray[np.float32]
    train_labels: NDArray[np.int64]
    test_images: NDArray[np.float32]
    test_labels: NDArray[np.int64]

    @property
    def classes(self) -> int:
        """One more than the largest label."""
        return int(max(self.train_labels.max(), self.test_labels.max())) + 1


def scale_images(pixels: NDArray[np.uint8], brightest: int) -> NDArray[np.float32]:
    """Give (examples, height, width) pixels a channel axis, and map `brightest` to 1."""
    return np.divide(pixels[:, None], brightest, dtype=np.float32)

"""What the examples share: their arguments, Fashion-MNIST, pictures, and the closing line."""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from kroton.data import load_mnist_format
from kroton.errors import DataError
from kroton.system.files import replacing

FASHION_MNIST = "/usr/share/datasets/fashion-mnist"


def _picture_path(text):
    """Checked before the run, so that a typing mistake does not cost its result."""
    path = Path(text)
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no directory {path.parent}")
    if path.is_dir() or path.suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
        raise argparse.ArgumentTypeError(f"{path} must be a .png, .jpg, .pdf or .svg file")
    return path


def positive(text):
    """The `type` of an argument that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parser(doc, *, picture=None, data=False):
    """A parser with --quick, with --picture if that has a default, and with --data if asked."""
    made = argparse.ArgumentParser(description=doc.splitlines()[0])
    made.add_argument("--quick", action="store_true", help="a short run, to see that it works")
    if picture:
        made.add_argument(
            "--picture", type=_picture_path, default=picture, help=f"where to save it ({picture})"
        )
    if data:
        made.add_argument(
            "--data", default=FASHION_MNIST, help=f"a folder in MNIST's format ({FASHION_MNIST})"
        )
    return made


def fashion_mnist(folder=FASHION_MNIST):
    """The `kroton.data.ImageDataset` in `folder`, or an exit that says how to get one."""
    try:
        return load_mnist_format(folder)
    except DataError as error:
        sys.exit(
            f"{error}\nInstall Debian's dataset-fashion-mnist, "
            "or give --data a folder with Fashion-MNIST's four idx files."
        )


def figure(rows=1, columns=1, size=(6, 4)):
    """A Matplotlib figure of `size` inches that needs no display, and its axes."""
    made = Figure(figsize=size, layout="constrained")
    return made, made.subplots(rows, columns)


def tiled(images, columns):
    """Images (count, 1 or 3 channels, height, width) in [0, 1], as one RGB array for `imshow`."""
    count, _, height, width = images.shape
    rows = math.ceil(count / columns)
    cells = np.ones((rows * columns, 3, height + 1, width + 1))
    cells[:count, :, 1:, 1:] = np.clip(images, 0, 1)
    sheet = cells.reshape(rows, columns, 3, height + 1, width + 1).transpose(0, 3, 1, 4, 2)
    return sheet.reshape(rows * (height + 1), columns * (width + 1), 3)[1:, 1:]


def show(axes, images, columns=1, title=None):
    """Draw `tiled(images, columns)`, without a frame."""
    axes.imshow(tiled(images, columns))
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def save(made, path):
    with replacing(path) as draft:
        made.savefig(draft, dpi=80)
    print(f"saved {path}")


def report(name, value, baseline_name, baseline):
    """The last line of every example, such as `accuracy 0.93 (baseline, one class: 0.1)`."""
    print(f"{name} {float(value):.4g} (baseline, {baseline_name}: {float(baseline):.4g})")

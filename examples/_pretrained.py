"""ResNet-18 with timm's ImageNet weights (Apache 2.0), and pictures to show it."""

import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import skimage
from PIL import Image, ImageOps

import kroton as kt
from kroton import nn
from kroton.errors import DataError
from kroton.io import load_pytorch

REPOSITORY, FILE = "timm/resnet18.a1_in1k", "model.safetensors"
MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
SPREAD = np.float32([0.229, 0.224, 0.225])[:, None, None]


def conv(n_in, n_out, size, stride, rng):
    return nn.Conv2d(n_in, n_out, size, stride=stride, padding=size // 2, bias=False, rng=rng)


class Block(nn.Module):
    def __init__(self, n_in, n_out, stride, rng):
        self.conv1, self.bn1 = conv(n_in, n_out, 3, stride, rng), nn.BatchNorm(n_out)
        self.conv2, self.bn2 = conv(n_out, n_out, 3, 1, rng), nn.BatchNorm(n_out)
        shortcut = [conv(n_in, n_out, 1, stride, rng), nn.BatchNorm(n_out)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def __call__(self, x):
        return kt.relu(self.bn2(self.conv2(kt.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    """It takes RGB in [0, 1]. Its attributes have the names that they have in PyTorch."""

    def __init__(self, rng):
        self.conv1, self.bn1 = conv(3, 64, 7, 2, rng), nn.BatchNorm(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(width // stride, width, stride, rng), Block(width, width, 1, rng))
            for width, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]
        )
        self.fc = nn.Linear(512, 1000, rng=rng)

    def features(self, images):
        """The maps after the first convolution, and after each of the four stages."""
        maps = [kt.relu(self.bn1(self.conv1((images - MEAN) / SPREAD)))]
        maps.append(self.layer1(kt.max_pool(maps[0], (3, 3), 2, 1)))
        for stage in self.layer2, self.layer3, self.layer4:
            maps.append(stage(maps[-1]))
        return maps

    def __call__(self, images):
        return self.fc(kt.mean(self.features(images)[-1], axis=(2, 3)))


def add_weights_option(parser):
    parser.add_argument("--weights", help=f"a folder with the {FILE} of {REPOSITORY} (the hub's)")


def weights_file(folder=None):
    if folder is not None:
        return Path(folder) if Path(folder).is_file() else Path(folder, FILE)
    try:
        return huggingface_hub.hf_hub_download(REPOSITORY, FILE)
    except Exception as error:  # Their classes depend on the hub's choice of HTTP library.
        sys.exit(f"cannot download {REPOSITORY}: {error}\nGive --weights a folder with its {FILE}.")


def resnet18(folder=None):
    """The trained network in evaluation mode, from `folder` or else from the Hugging Face hub."""
    network = ResNet18(np.random.default_rng(0))
    try:
        load_pytorch(network, weights_file(folder))
    except DataError as error:
        sys.exit(str(error))
    return network.eval()


def picture(name, size):
    """The middle square of a file, or of a picture of scikit-image's, as (1, 3, size, size)."""
    path = Path(name) if Path(name).exists() else Path(skimage.data.data_dir, name)
    try:
        image = ImageOps.exif_transpose(Image.open(path))
    except OSError as error:
        sys.exit(f"cannot read the picture {name}: {error.strerror or error}")
    if image.mode.startswith("I;16"):  # Pillow would clip it to 8 bits, and not scale it.
        image = Image.fromarray(skimage.util.img_as_ubyte(np.asarray(image)))
    square = ImageOps.fit(image.convert("RGB"), (size, size))
    return np.ascontiguousarray(np.asarray(square, "float32").transpose(2, 0, 1)[None]) / 255

"""Train a small convolutional network on images, as `kroton demo` does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn

from kroton import nn, optim, tensor
from kroton.core.variable import Variable
from kroton.data import ImageDataset
from kroton.runtime.function import Function, function

_CHANNELS = (16, 48)
_HIDDEN = 128
_DROPOUT = 0.2
_PEAK_RATE = 6e-3
_TEST_BATCH = 500


class Classifier(NamedTuple):
    """`train_step(images, labels)` learns and returns the loss; `predict(images)` gives labels."""

    model: nn.Module
    train_step: Function
    predict: Function


def _network(shape: tuple[int, ...], classes: int, rng: np.random.Generator) -> nn.Sequential:
    channels, height, width = shape
    layers: list[Callable[..., Variable]] = []
    for filters in _CHANNELS:
        layers += [
            nn.Conv2d(channels, filters, 3, padding="same", bias=False, rng=rng),
            nn.MaxPool2d(2, ragged=True),
            nn.BatchNorm(filters),
            tensor.relu,
        ]
        channels, height, width = filters, math.ceil(height / 2), math.ceil(width / 2)
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(channels * height * width, _HIDDEN, rng=rng),
        tensor.relu,
        nn.Dropout(_DROPOUT, rng=rng),
        nn.Linear(_HIDDEN, classes, rng=rng),
    )


def build_classifier(shape: tuple[int, ...], classes: int, steps: int, seed: int = 0) -> Classifier:
    """Compile a network for images of (channels, height, width), to train for `steps` batches."""
    model = _network(shape, classes, np.random.default_rng(seed))
    images = tensor.placeholder("images", shape=(None, *shape))
    labels = tensor.vector("labels", dtype="int64")
    loss = tensor.mean(tensor.cross_entropy(model(images), labels))
    adam = optim.Adam(optim.one_cycle(_PEAK_RATE, steps))
    updates = adam.updates(loss, model.parameters())
    return Classifier(
        model,
        function([images, labels], loss, updates=updates, name="train_step"),
        function([images], tensor.argmax(model.eval()(images), axis=1), name="predict"),
    )


def _test_accuracy(predict: Function, data: ImageDataset) -> float:
    starts = range(0, len(data.test_images), _TEST_BATCH)
    guesses = np.concatenate([predict(data.test_images[i : i + _TEST_BATCH]) for i in starts])
    return float(np.mean(guesses == data.test_labels))


def run_demo(data: ImageDataset, epochs: int | None = None, seed: int = 0) -> float:
    """Train on the training split, showing progress on stderr, and return the test accuracy.

    A small data set gets small batches and, by default, more epochs.
    """
    count = len(data.train_labels)
    batch_size = min(max(count // 40, 16), 128)
    batches = math.ceil(count / batch_size)
    if epochs is None:
        epochs = min(max(360_000 // count, 2), 30)
    shape, steps = data.train_images.shape[1:], epochs * batches
    classifier = build_classifier(shape, data.classes, steps, seed)
    console = Console(stderr=True, highlight=False)
    weights = sum(param.get_value(borrow=True).size for param in classifier.model.parameters())
    console.print(f"training {weights:,} weights on {count:,} images of {shape[1]}x{shape[2]}")
    rng = np.random.default_rng(seed)
    columns = (
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[loss]}"),
    )
    with Progress(*columns, console=console, refresh_per_second=4) as progress:
        task = progress.add_task("compiling", total=steps, loss="")
        for epoch in range(1, epochs + 1):
            total = 0.0
            for done, rows in enumerate(np.array_split(rng.permutation(count), batches), 1):
                total += classifier.train_step(data.train_images[rows], data.train_labels[rows])
                status = f"epoch {epoch}/{epochs}"
                progress.update(
                    task, advance=1, description=status, loss=f"loss {total / done:.4f}"
                )
    return _test_accuracy(classifier.predict, data)

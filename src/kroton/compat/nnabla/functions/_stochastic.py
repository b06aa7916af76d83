"""Random arrays, dropout and data augmentation. Each forward makes a new draw."""

from __future__ import annotations

import math
from typing import Any

import kroton as kt

from .._declare import require
from . import _augmentation as augmentation
from . import _gamma as gamma
from ._arrays import SHIFT_BORDERS
from ._common import (
    Ints,
    Tensor,
    axis_of,
    channels_back,
    channels_first,
    chosen,
    declare,
    same_shape,
    shape_of,
    straight_through,
)

Stream = kt.RandomStream


@declare("Rand", inputs=0, random=True)
def rand(
    low: float = 0, high: float = 1, shape: Ints = (), seed: int = -1, *, rng: Stream
) -> Tensor:
    require(high > low, f"high ({high}) must be above low ({low})")
    return rng.uniform(shape, low, high)


@declare("Randint", inputs=0, random=True)
def randint(
    low: int = 0, high: int = 1, shape: Ints = (), seed: int = -1, *, rng: Stream
) -> Tensor:
    require(high > low, f"high ({high}) must be above low ({low})")
    return rng.integers(shape, int(low), int(high), "int32")


@declare("Randn", inputs=0, random=True, numbers="mu sigma")
def randn(mu: Any = 0, sigma: Any = 1, shape: Ints = (), seed: int = -1, *, rng: Stream) -> Tensor:
    return rng.normal(shape, mu, sigma)


@declare("RandBinomial", inputs=0, random=True)
def rand_binomial(
    n: int = 1, p: float = 0.5, shape: Ints = (), seed: int = -1, *, rng: Stream
) -> Tensor:
    require(n > 0 and 0 <= p <= 1, "n must be positive, and p lie in [0, 1]")
    return rng.binomial(shape, n, p, "float32")


@declare("RandBeta", inputs=0, random=True)
def rand_beta(
    alpha: float = 0.5, beta: float = 0.5, shape: Ints = (), seed: int = -1, *, rng: Stream
) -> Tensor:
    require(alpha > 0 and beta > 0, "alpha and beta must be positive")
    return gamma.beta(rng, shape, alpha, beta)


@declare("RandGamma", inputs=0, random=True)
def rand_gamma(
    k: float = 0.5, theta: float = 1, shape: Ints = (), seed: int = -1, *, rng: Stream
) -> Tensor:
    require(k > 0 and theta > 0, "k and theta must be positive")
    return gamma.gamma(rng, shape, k, theta)


@declare("Dropout", random=True)
def dropout(x: Tensor, p: float = 0.5, seed: int = -1, *, rng: Stream) -> Tensor:
    require(0 <= p < 1, f"p must lie in [0, 1), not {p}")
    return rng.dropout(x, p)


@declare("RandomChoice", inputs=2, random=True)
def random_choice(
    x: Tensor, w: Tensor, shape: Ints = (), replace: bool = True, seed: int = -1, *, rng: Stream
) -> Tensor:
    """Pick from the last axis of `x` in proportion to `w`, which gets the same gradient."""
    same_shape(x, w)
    *batch, count = shape_of(x)
    sizes = tuple(shape) or (1,)
    require(
        replace or math.prod(sizes) <= count, "there are too few values to pick without repeats"
    )
    picks = rng.choice(count, (math.prod(sizes),), replace, w)
    picked = kt.take_along_axis(x + straight_through(kt.zeros_like(w), w), picks)
    return kt.reshape(picked, (*batch, *sizes))


@declare("RandomCrop", random=True, unset={"shape": lambda given: given["x"].shape})
def random_crop(
    x: Tensor, shape: Any = None, base_axis: int = 1, seed: int = -1, *, rng: Stream
) -> Tensor:
    return augmentation.random_crop(rng, x, shape, axis_of(x, base_axis))


@declare("RandomFlip", random=True, unset={"axes": lambda given: [len(given["x"].shape) - 1]})
def random_flip(
    x: Tensor, axes: Any = None, base_axis: int = 1, seed: int = -1, *, rng: Stream
) -> Tensor:
    return augmentation.random_flip(rng, x, axes, axis_of(x, base_axis))


@declare("RandomShift", random=True, unset={"shifts": lambda given: (0,) * len(given["x"].shape)})
def random_shift(
    x: Tensor,
    shifts: Any = None,
    border_mode: str = "nearest",
    constant_value: float = 0,
    base_axis: int = 1,
    seed: int = -1,
    *,
    rng: Stream,
) -> Tensor:
    border = chosen(SHIFT_BORDERS, border_mode, "border_mode")
    return augmentation.random_shift(rng, x, shifts, border, constant_value, axis_of(x, base_axis))


@declare("RandomErase", random=True, unset={"n": 1})
def random_erase(
    x: Tensor,
    prob: float = 0.5,
    area_ratios: Any = (0.02, 0.4),
    aspect_ratios: Any = (0.3, 3.3333),
    replacements: Any = (0.0, 255.0),
    n: Any = None,
    share: bool = True,
    inplace: bool = False,
    base_axis: int = 1,
    seed: int = -1,
    channel_last: bool = False,
    ste_fine_grained: bool = True,
    *,
    rng: Stream,
) -> Tensor:
    """Fill up to `n` boxes of each image, or without `share` of each channel, with noise."""
    require(x.ndim - axis_of(x, base_axis) == 3, "an image must have three axes")
    require(n > 0 and 0 <= prob <= 1, "n must be positive, and prob lie in [0, 1]")
    images = channels_first(x, channel_last, -3)
    *batch, channels, height, width = shape_of(images)
    each = (n, *batch, 1 if share else channels)
    boxes = augmentation.random_boxes(rng, each, (height, width), area_ratios, aspect_ratios)
    erased = kt.any(boxes & rng.bernoulli((*each, 1, 1), prob), 0)
    y = kt.where(erased, rng.uniform(shape_of(images), *replacements), images)
    y = channels_back(y, channel_last, -3)
    return y if ste_fine_grained else straight_through(y, x)


@declare("ImageAugmentation", random=True, unset={"shape": lambda given: given["x"].shape})
def image_augmentation(
    x: Tensor,
    shape: Any = None,
    pad: Ints = (0, 0),
    min_scale: float = 1.0,
    max_scale: float = 1.0,
    angle: float = 0.0,
    aspect_ratio: float = 1.0,
    distortion: float = 0.0,
    flip_lr: bool = False,
    flip_ud: bool = False,
    brightness: float = 0.0,
    brightness_each: bool = False,
    contrast: float = 1.0,
    contrast_center: float = 0.0,
    contrast_each: bool = False,
    noise: float = 0.0,
    seed: int = -1,
    *,
    rng: Stream,
) -> Tensor:
    """Change each image's geometry and lighting at random. No gradient flows back."""
    require(2 <= len(shape) <= x.ndim and len(pad) == 2, "shape or pad does not fit the images")
    require(min(min_scale, max_scale, aspect_ratio, contrast) > 0, "a factor must be positive")
    warped = augmentation.random_warp(
        rng,
        kt.reshape(x, (-1, *(1, *shape_of(x))[-3:])),
        shape[-2:],
        padding=pad,
        scale=(min_scale, max_scale),
        angle=angle,
        aspect=aspect_ratio,
        distortion=distortion,
        flips=(flip_ud, flip_lr),
    )
    lit = augmentation.random_lighting(
        rng,
        warped,
        brightness=brightness,
        contrast=contrast,
        centre=contrast_center,
        noise=noise,
        each_channel=(brightness_each, contrast_each),
    )
    return kt.disconnected_grad(kt.reshape(lit, (*shape_of(x)[: -len(shape)], *shape)))

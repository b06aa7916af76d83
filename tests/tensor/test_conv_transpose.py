"""The `output_padding` of a transposed convolution."""

from functools import partial

import numpy as np
import pytest

import kroton as kt
from kroton import nn
from kroton.errors import ShapeError
from support import assert_same, evaluate, randn


def test_output_padding_may_reach_the_dilation():
    def ones(_, shape):
        return np.ones(shape, "float32")

    layer = nn.ConvTranspose1d(1, 1, 2, dilation=2, output_padding=1, init=ones, rng=0)
    assert_same(evaluate(layer, [np.float32([[[1, 2]]])]), np.float32([[[1, 2, 1, 2, 0]]]))


def scattered(y, filters, stride, dilation, padding, output_padding):
    """Each tap of each position, added where it lands."""
    length = (y.shape[2] - 1) * stride + (filters.shape[2] - 1) * dilation + 1 + output_padding
    images = np.zeros((len(y), filters.shape[1], length))
    for position, tap in np.ndindex(y.shape[2], filters.shape[2]):
        images[..., position * stride + tap * dilation] += y[..., position] @ filters[..., tap]
    return images[..., padding : length - padding]


@pytest.mark.parametrize(
    "geometry", [(1, 4, 0, 3), (1, 4, 2, 3), (1, 3, 3, 2), (2, 4, 1, 3), (2, 3, 4, 2), (3, 2, 1, 2)]
)
def test_output_padding_and_its_derivatives(geometry, backend):
    options = dict(zip(("stride", "dilation", "padding", "output_padding"), geometry, strict=True))
    build, arrays = partial(kt.conv_transpose, **options), [randn(2, 3, 4), randn(3, 2, 3)]
    assert_same(evaluate(build, arrays), scattered(*arrays, **options))
    kt.check_grad(build, arrays)


@pytest.mark.parametrize("extra", [-1, 3])
def test_output_padding_beyond_the_stride_and_the_dilation(extra):
    with pytest.raises(ShapeError, match=r"stride \(2\) or the dilation \(3\)"):
        kt.conv_transpose(kt.tensor3(), kt.tensor3(), stride=2, dilation=3, output_padding=extra)

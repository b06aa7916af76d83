"""The errors of convolutions, pools, norms and losses that are called wrongly."""

import pytest

import kroton as kt
from kroton.errors import GraphTypeError, ShapeError

X, M = kt.placeholder("x", shape=(None, 4, 5, 5)), kt.matrix("m")
W = kt.placeholder("w", shape=(6, 4, 3, 3))
MISTAKES = {
    "channels": (lambda: kt.conv(X[:, 1:], W), ShapeError, "3 channels"),
    "groups": (lambda: kt.conv(X, W[:, :1], groups=4), ShapeError, "4 groups"),
    "ranks": (lambda: kt.conv(X, W[0]), GraphTypeError, "spatial axes"),
    "large_filter": (lambda: kt.conv(X, W, dilation=3), ShapeError, "does not fit"),
    "stride": (lambda: kt.conv(X, W, stride=0), ShapeError, "at least 1"),
    "strides": (lambda: kt.conv(X, W, stride=(1, 1, 1)), ShapeError, "each of 2 axes"),
    "padding_name": (lambda: kt.conv(X, W, padding="causal"), ShapeError, "same"),
    "negative_padding": (lambda: kt.conv(X, W, padding=-1), ShapeError, "negative"),
    "window": (lambda: kt.max_pool(X, 0), ShapeError, "at least 1"),
    "no_spatial_axes": (lambda: kt.max_pool(M, 2), ShapeError, "each last axis"),
    "upsampling": (lambda: kt.upsample(X, 2, "cubic"), GraphTypeError, "linear"),
    "gain": (lambda: kt.batch_norm(X, M), ShapeError, "without the axes"),
    "float_labels": (lambda: kt.cross_entropy(M, M[0]), GraphTypeError, "integer labels"),
    "column_targets": (lambda: kt.squared_error(M, M[0]), GraphTypeError, "axes differ"),
}


@pytest.mark.parametrize(("build", "error", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(build, error, message):
    with pytest.raises(error, match=message):
        build()

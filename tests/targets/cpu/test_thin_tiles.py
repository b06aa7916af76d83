"""Products and convolutions whose tiles are a row, a channel or a few elements."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from kroton.targets.cpu import matmul
from random_graphs import eager_threads
from support import assert_back_ends_agree, assert_same, randn, whole


@st.composite
def sliding_axes(draw):
    taps, stride, dilation = (draw(st.integers(1, most)) for most in (4, 3, 2))
    padding = draw(st.tuples(st.integers(0, 4), st.integers(0, 4)))
    length = max((taps - 1) * dilation + 1 - sum(padding), 1) + draw(st.integers(0, 7))
    return length, taps, stride, dilation, padding


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    axes=st.lists(sliding_axes(), min_size=1, max_size=3),
    counts=st.tuples(*(st.integers(1, most) for most in (4, 2, 9, 9))),
    threads=st.sampled_from([1, 4]),
)
def test_any_convolution_in_tiny_tiles(axes, counts, threads):
    image, taps, stride, dilation, padding = zip(*axes, strict=True)
    batch, groups, n, m = counts

    def roles(x, filters):
        y = kt.conv(x, filters, stride=stride, dilation=dilation, padding=padding, groups=groups)
        return [y, *kt.grad((y**2).sum(), [x, filters])]

    shapes = (batch, groups * n, *image), (groups * m, n, *taps)
    with kt.config.change(num_threads=threads), eager_threads():
        assert_back_ends_agree(roles, [[whole(*shape, dtype="float64") for shape in shapes]])


@pytest.mark.parametrize("vectors", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_planned_for_one_row(vectors, transposed):
    a, b = kt.matrix(dtype="float64"), kt.matrix(dtype="float64")
    with kt.config.change(vectors=vectors, check_memory="end", num_threads=3):
        f = kt.function([a, b], a[:, ::-1] @ (b.T if transposed else b))
    for m, k, n in [(1, 150, 300), (3, 7, 1), (2, 0, 5), (1, 5000, 19), (9, 33, 70), (1, 1, 4)]:
        left, right = randn(m, k), randn(k, n)
        assert_same(f(left, right.T if transposed else right), left[:, ::-1] @ right)


@pytest.mark.parametrize(
    ("vectors", "dtype"),
    [("avx512", "float32"), ("avx512", "bfloat16"), ("avx2", "float16"), ("neon", "float64")],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_products_that_stream_their_matrix(vectors, dtype, transposed):
    wide = "float64" if dtype == "float64" else "float32"
    a, b = kt.matrix(dtype=wide), kt.matrix(dtype=dtype)
    routine = mock.patch.object(matmul, "streaming_text", wraps=matmul.streaming_text)
    settings = kt.config.change(vectors=vectors, check_memory="end", num_threads=3)
    with settings, eager_threads(), routine as streaming:
        f = kt.function([a, b], a @ (b.T if transposed else b).astype(wide))
        shapes = [(m, 77, 131) for m in (4, 5, 6, 7, 8, 9, 13, 16, 31, 32, 33)]
        for m, k, n in [*shapes, (11, 4200, 65), (6, 64, 2500), (10, 33, 17)]:
            left, right = whole(m, k, dtype=wide), whole(k, n, dtype=wide)
            stored = np.ascontiguousarray(right.T if transposed else right, b.dtype)
            assert_same(f(left, stored), left @ right, 0)
    assert {call.args[0] for call in streaming.call_args_list} == {not transposed}


@pytest.mark.parametrize(("rank", "stride"), [(1, 1), (2, 1), (2, 2), (3, 1)])
@pytest.mark.parametrize("channels", [2, 8, 37])
def test_depthwise_convolutions(channels, rank, stride):
    images, w = randn(3, channels, *[7] * rank), kt.shared(randn(channels, 1, *[3] * rank))
    x = kt.placeholder(shape=(None,) * images.ndim, dtype="float64")
    y = kt.conv(x, w, stride=stride, padding=1, groups=channels)
    outputs = [y, *kt.grad(kt.sin(y).sum(), [x, w])]
    with kt.config.change(check_memory="end", num_threads=3), eager_threads():
        found = kt.function([x], outputs)(images)
    assert_same(found, kt.function([x], outputs, backend="reference")(images))


def test_long_sums_of_thin_products_keep_their_digits():
    tenth, eps = np.float32(0.1), np.finfo("float32").eps
    row, matrix = kt.matrix(), kt.shared(np.full((4000, 5000), tenth))
    x, w = kt.shared(np.full((8, 4, 100, 100), tenth)), kt.shared(np.ones((4, 1, 1, 1), "float32"))
    slopes = kt.grad(kt.conv(x, w, groups=4).sum(), w).eval()
    product = (row @ matrix).eval({row: np.ones((1, 4000), "float32")})
    assert np.abs(product / 400 - 1).max() < 40 * eps > np.abs(slopes / 8000 - 1).max()

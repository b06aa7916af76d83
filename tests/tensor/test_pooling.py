"""Pooling, against loops in NumPy."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from kroton.core.traversal import toposort
from kroton.errors import ShapeError
from kroton.ops.slicing import Pad
from op_tables.network_ops_table import MODES, POOLS, each_axis, margins
from support import assert_same, compile_for, evaluate, randn


def pool(mode, x, window, stride=None, padding=0, ragged=False, count_padding=True):
    n = len(window)
    strides, lengths = each_axis(stride or window, n), x.shape[-n:]
    pairs, cuts = margins(padding, lengths, window, strides), []
    for length, span, step, (before, after) in zip(lengths, window, strides, pairs, strict=True):
        padded, starts = before + length + after, [0]
        while (start := starts[-1] + step) + span <= padded or (
            ragged and starts[-1] + span < padded and start < before + length
        ):
            starts.append(start)
        cuts.append([slice(start, start + span) for start in starts])
    fill = 0 if mode == "avg" and count_padding else np.nan
    x = np.pad(x, [(0, 0)] * (x.ndim - n) + pairs, constant_values=fill)
    reduce = {"max": np.nanmax, "sum": np.nansum, "avg": np.nanmean}[mode]
    out = np.zeros((*x.shape[:-n], *map(len, cuts)), x.dtype)
    for at in np.ndindex(out.shape[-n:]):
        part = x[(..., *(cut[i] for cut, i in zip(cuts, at, strict=True)))]
        out[(..., *at)] = reduce(part, axis=tuple(range(-n, 0)))
    return out


@pytest.mark.parametrize("options", POOLS, ids=str)
@pytest.mark.parametrize(("mode", "extra"), MODES, ids=str)
def test_pooling(mode, extra, options, backend):
    build = partial(getattr(kt, f"{mode}_pool"), **options, **extra)
    f = compile_for(build, [randn(2, 2, 5, 7)])
    for shape in [(2, 3, 5, 7), (0, 2, 4, 4), (1, 17, 6, 3)]:
        a = randn(*shape) - 3  # Negative, so that padding with zeros would win a maximum.
        assert_same(f(a), pool(mode, a, **options, **extra))
    kt.check_grad(lambda x: build(x) ** 2, [randn(1, 2, 5, 7)], order=2, trials=1)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(("mode", "extra"), MODES, ids=str)
def test_pooling_with_symbolic_geometry(mode, extra, ragged, backend):
    def build(x, window, stride, padding):
        options = {"ragged": ragged, **extra}
        return getattr(kt, f"{mode}_pool")(x, (window,), stride, padding, **options)

    f = compile_for(build, [randn(2, 1), 1, 1, 0])

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.integers(1, 9), st.integers(1, 5), st.integers(1, 5), st.integers(0, 4))
    def check(length, window, stride, padding):
        a, padding = randn(2, length), padding % window
        if ragged or window <= length + 2 * padding:
            want = pool(mode, a, (window,), stride, padding, ragged, **extra)
            assert_same(f(a, window, stride, padding), want)
        else:
            with pytest.raises(ShapeError, match="does not fit"):
                f(a, window, stride, padding)

    check()


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8"])
def test_padding_never_wins_among_integers(dtype, backend):
    a = np.full((1, 1, 2, 2), np.iinfo(dtype).min + 1, dtype)
    assert_same(evaluate(partial(kt.max_pool, window=2, padding=1), [a]), a)


def test_pooling_without_padding_pads_nothing():
    x = kt.placeholder(shape=(None, 3, 8, 8))
    pooled = [kt.max_pool(x, 2, ragged=True), kt.avg_pool(x, 3, 1, count_padding=False)]
    assert not any(isinstance(node.op, Pad) for node in toposort(pooled))

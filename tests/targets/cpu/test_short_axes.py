"""Lanes that step by a small stride, short axes that are unrolled, and operands that are packed."""

from unittest import mock

import numpy as np
import pytest

import kroton as kt
from support import assert_back_ends_agree, assert_same, floats, with_slope

ROWS = 4096 + 13  # Enough for a width to get its own program, and a ragged tail.


@pytest.fixture(params=["avx512", "avx2", "neon"])
def any_vectors(request):
    with kt.config.change(vectors=request.param):
        yield


def plan_of(f, *arguments):
    with mock.patch("builtins.print") as printed:
        f.explain(*arguments)
    return "\n".join(str(call.args[0]) for call in printed.call_args_list)


@pytest.mark.usefixtures("any_vectors")
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "bool"])
def test_small_strides(dtype):
    def build(x):
        steps = [slice(None, None, -1), slice(1, None, 2), slice(None, None, -3), slice(2, None, 7)]
        updates = [kt.set_subtensor(x[step], x[::-1][step]) for step in steps[1:3]]
        return [*(x[step] for step in steps), *updates, kt.stack([x, x[::-1], x], 1)]

    assert_back_ends_agree(
        build,
        [
            [(floats(n) * 9 + 50).astype(int).astype(dtype) if dtype != "bool" else floats(n) > 0]
            for n in (113, 0, 1, 16, 47)
        ],
    )


@pytest.mark.usefixtures("any_vectors")
@pytest.mark.parametrize("width", [2, 3, 6, 8])
def test_narrow_rows(width):
    def build(x, scale):
        sums = [x.sum(0), x.sum(1), x.max(1), kt.cumsum(x, 1), kt.cumprod(kt.flip(x, 1), 1)]
        return [x * scale, x.T, kt.softmax(x, 1), kt.pad(x, [(1, 2), (0, 0)]), *sums]

    assert_back_ends_agree(build, [[floats(ROWS, width), floats(width)]])


def test_each_narrow_width_of_a_tall_argument_has_its_own_program():
    x = kt.matrix("x")
    f = kt.function([x], x - x.mean(1, keepdims=True))
    for shape in [(ROWS, 3), (ROWS, 4), (ROWS, 1), (5, 4), (ROWS, 9), (ROWS, 3), (0, 3)]:
        value = floats(*shape)
        assert_same(f(value), value - value.mean(1, keepdims=True))
    assert "x[3*i0 + 2]" in plan_of(f, floats(ROWS, 3))
    assert "x[3*i0 + 2]" not in plan_of(f, floats(100, 3))


def test_so_has_one_of_which_only_a_slice_becomes_tall():
    def build(x):
        return [(x[:, None, :2] * x[None, :, 2:]).prod(-1)]

    assert_back_ends_agree(build, [[floats(70, 4)], [floats(9, 4)]])
    x = kt.matrix("x")
    assert "x[4*i0 + 1]" in plan_of(kt.function([x], build(x)), floats(70, 4))


@pytest.mark.usefixtures("any_vectors")
@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (4, 3, 2)])
def test_pooling_by_phases(window, stride, padding):
    build = with_slope(lambda x: kt.max_pool(x, (window, window), stride, padding) ** 2)
    assert_back_ends_agree(build, [[floats(2, 7, n)] for n in (101, 4, 96)])


def test_a_strided_operand_that_is_reread_is_packed():
    def build(x):
        return [((x[:, None] - x[None]) ** 2).sum(2), x[:, 0][:, None] * x[:, 1]]

    assert_back_ends_agree(build, [[floats(n, 3)] for n in (70, 0, 17)])
    x = kt.matrix("x")
    assert "would read with a stride" in plan_of(kt.function([x], build(x)), floats(70, 3))


@pytest.mark.usefixtures("any_vectors")
def test_a_table_of_pairs_of_rows_has_a_pair_in_each_lane():
    @with_slope
    def build(x, y):
        gaps = x[:, None] - y
        return kt.exp(-(gaps**2).mean(2)) * abs(gaps).max(2)

    shapes = [(70, 37, 23), (70, 9, 63), (70, 37, 64), (0, 37, 23), (3, 37, 23)]
    assert_back_ends_agree(build, [[floats(n, d), floats(k, d)] for n, k, d in shapes])
    x, y = kt.matrix("x"), kt.matrix("y")
    f = kt.function([x, y], abs(x[:, None] - y).sum(2))
    assert "would read with a stride" in plan_of(f, floats(70, 23), floats(37, 23))
    assert "(reduced, lanes)" in plan_of(f, floats(70, 300), floats(37, 300))


def test_a_packed_carry_is_packed_again_at_each_step():
    def build(x):
        def step(state, _):
            return state + kt.tanh(state[:, None] - state[None]).mean(1), ()

        return kt.scan(step, x, kt.arange(3))[0]

    assert_back_ends_agree(build, [[floats(50, 3)]])


@pytest.mark.usefixtures("any_vectors")
@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2)])
def test_a_float32_sum_rounds_each_term_at_most_ten_times(axis):
    """Small terms that follow a large one are lost only within its run."""
    value = np.full((300, 5, 1001), 0.999 * 2.0**-24, "float32")
    value[0, 0, 0] = 1
    x = kt.placeholder(shape=(None,) * 3)
    exact = value.sum(axis, "float64")
    assert np.all(abs(x.sum(axis).eval({x: value}) - exact) <= 10 * 2.0**-24 * exact)


@pytest.mark.parametrize("update", [kt.set_subtensor, kt.inc_subtensor])
def test_scatters_along_an_inner_axis(update):
    def build(x, columns):
        rows = kt.arange(x.shape[0])[:, None]
        picks = [x[:, columns[0]], x[rows, columns]]
        slopes = [kt.grad((pick**2).sum(), x) for pick in picks]
        return [*slopes, update(picks[0], columns[0] * 1.0), update(picks[1], columns * 1.0)]

    columns = np.random.default_rng(0).integers(-40, 40, (700, 90))
    assert_back_ends_agree(build, [[floats(700, 40), columns]])


@pytest.mark.usefixtures("any_vectors")
def test_the_squares_of_a_transpose_may_overlap():
    def build(x, y):
        return [x.T + y, (x.T * y)[:, :, None].repeat(9, 2).max(2)]

    shapes = [(37, 21), (16, 47), (5, 40), (33, 3)]
    assert_back_ends_agree(build, [[floats(a, b), floats(b, a)] for a, b in shapes])


def test_a_transpose_that_updates_in_place_runs_each_point_once():
    x, total = kt.matrix("x"), kt.shared(np.ones((21, 37), "float32"))
    kt.function([x], updates={total: total + x.T})(floats(37, 21))
    assert_same(total.get_value(), 1 + floats(37, 21).T)


@pytest.mark.usefixtures("any_vectors")
@pytest.mark.parametrize(
    ("groups", "width", "stride"), [(1, 1, 1), (3, 1, 2), (9, 2, 1), (5, 8, 2)]
)
def test_convolutions_with_narrow_groups(groups, width, stride):
    filters = kt.shared(floats(groups * width, width, 3, 2))
    build = with_slope(
        lambda x: kt.conv(x, filters, stride=stride, padding=(1, 2), groups=groups) ** 2 / 50
    )
    assert_back_ends_agree(build, [[floats(2, groups * width, 7, 37)]])


@pytest.mark.parametrize("times", [1, 2, 3, 4])
def test_upsampling_by_a_known_factor_is_that_by_any(times):
    x, factor = kt.matrix("x"), kt.scalar("factor", dtype="int64")
    ways = [kt.upsample(x, (n, n), "linear") for n in (times, factor)]
    f = kt.function([x, factor], [z for y in ways for z in (y, kt.grad((y**2).sum(), x))])
    for shape in [(5, 37), (1, 2), (0, 3)]:
        results = f(floats(*shape), times)
        assert_same(results[:2], results[2:])


@pytest.mark.parametrize("width", [16, 301])
def test_a_shared_sum_of_a_pooling_gradient(width):
    """The columns after the last whole window must not get partial results of their own."""
    x, g = (kt.placeholder(shape=(None,) * 3, dtype="float64") for _ in range(2))
    slope = kt.Lop(kt.avg_pool(x, (3, 3), 3, 1), x, g).sum((0, 1))
    a, b = np.ones((9, 170, width)), np.random.default_rng(0).random((9, 57, (width + 2) // 3))
    with kt.config.change(num_threads=5):
        found = kt.function([x, g], slope)(a, b)
    np.testing.assert_allclose(found, kt.function([x, g], slope, backend="reference")(a, b))

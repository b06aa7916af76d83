"""Unusual dtypes, shapes and bounds give natively what they give on the reference back end."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from random_graphs import eager_threads
from support import BACKENDS, assert_same, compile_for, randn


def assert_back_ends_agree(build, calls):
    """They give the same values, or raise the same class of error."""
    native, reference = (compile_for(build, calls[0], backend) for backend in BACKENDS[::-1])
    for arguments in calls:
        try:
            want = reference(*arguments)
        except kt.errors.KrotonError as error:
            with pytest.raises(type(error)):
                native(*arguments)
        else:
            assert_same(native(*arguments), want)


def whole(shape, dtype):
    low = -3 if np.dtype(dtype).kind in "if" else 0
    return np.random.default_rng(shape).integers(low, 4, shape).astype(dtype)


FAMILIES = {
    "arithmetic": lambda x: [x + x * x, x // x[::-1], x % x[::-1], kt.maximum(x, x[::-1]), x**3],
    "totals": lambda x: [x.sum(0), x.prod(1), x.any(1), x.all(), x.mean(1), x.cumsum(1)],
    "extremes": lambda x: [x.max(0), x.min(), x.argmax(1), kt.sort(x, 0)],
    "moves": lambda x: [x.T, x[::-1, ::2], kt.concatenate([x, x], 1), kt.pad(x, 1), kt.tril(x)],
    "indices": lambda x: [x[:, [0, -1]], kt.inc_subtensor(x[[0, 0, -1]], x[0])],
    "masks": lambda x: [x[x > 0], *kt.nonzero(x), x[x > 0].sum()],
    "products": lambda x: [x @ x.T, kt.conv(x[None, None], x[None, None, :2, :2], padding=1)],
    "pools": lambda x: [pool(x[None, None], (2, 2), 1, 1) for pool in (kt.max_pool, kt.sum_pool)],
}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64"])
@pytest.mark.parametrize("name", FAMILIES)
def test_discrete_dtypes(name, dtype):
    shapes = [(5, 19), (1, 1), (0, 3), (3, 0), (40, 70)]
    assert_back_ends_agree(FAMILIES[name], [[whole(shape, dtype)] for shape in shapes])


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1)])
def test_shared_variables_with_axes_of_one(shape):
    x = kt.shared(whole(shape, "float64"))
    assert_back_ends_agree(lambda: [y for build in FAMILIES.values() for y in build(x)], [[]])


def test_high_rank():
    def build(x):
        slope = kt.grad((kt.tanh(x).sum((1, 6)) ** 2).sum(), x)
        return [x.transpose(6, 0, 5, 1, 4, 2, 3), x.sum((0, 2, 5)), x @ x.swapaxes(5, 6), slope]

    shapes = [(2, 3, 1, 2, 4, 2, 3), (2, 1, 1, 0, 4, 2, 3), (2, 3, 2, 3, 2, 3, 17)]
    assert_back_ends_agree(build, [[randn(*shape)] for shape in shapes])


BOUNDED = {
    "slice": lambda x, i, j: [x[i:j], x[i:j:-1], x[:i:-2].sum()],
    "step": lambda x, i, j: [x[i::j], kt.grad((x[i::j] ** 2).sum(), x)],
    "index": lambda x, i, j: x[i] + x[j],
    "reshape": lambda x, i, j: x.reshape((i, j)).sum(0),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_bounds_given_at_run_time(name):
    pairs = itertools.product([3, -9, -1, 0, 6, 2**40], [2, -9, -1, 0, 1, 9])
    assert_back_ends_agree(BOUNDED[name], [[randn(6), i, j] for i, j in pairs])


def test_sizes_that_depend_on_values():
    def build(x):
        kept = x[x > 0]
        slope = kt.grad((kept**2).sum(), x)
        return [kt.outer(kept, kept) @ kept, kept[kept > 0.5], slope, x[: x.argmax()]]

    assert_back_ends_agree(build, [[randn(7)], [-abs(randn(7))], [randn(900)]])


def test_sizes_divide_as_integers_do():
    def build(x):
        rows, columns = x.shape[0], x.shape[1]
        return [columns % rows, columns // rows, -columns // 4, -columns % 4, columns % 0]

    assert_back_ends_agree(build, [[randn(4, 6)], [randn(0, 6)]])


def test_extreme_constants():
    def build(x, n):
        return [x * 1e38 * 1e38, x / 2.0**-120, n + (2**63 - 1), n * -(2**63), n // -1, n > 2**70]

    assert_back_ends_agree(build, [[randn(5, dtype="float32"), np.array([1, -(2**63), 5])]])


def test_arguments_in_any_layout():
    x = randn(4, 6)
    layouts = [x, x.T, x[::-1, ::2], x.astype(">f8"), np.broadcast_to(x[0], (3, 6)), x.tolist()]
    assert_back_ends_agree(lambda x: [x * 2, x.sum(0)], [[layout] for layout in layouts])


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
        assert_back_ends_agree(roles, [[whole(shape, "float64") for shape in shapes]])


def test_a_requirement_on_a_tensor_known_to_be_empty_is_still_checked(backend):
    scale = kt.scalar("scale")
    f = kt.function([scale], kt.require(kt.shared(np.zeros((0, 3), "float32")) * scale, scale > 0))
    assert f(1.0).shape == (0, 3)
    with pytest.raises(kt.errors.CheckError):
        f(-1.0)


@pytest.mark.parametrize("vectors", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_planned_for_one_row(vectors, transposed):
    a, b = kt.matrix(dtype="float64"), kt.matrix(dtype="float64")
    with kt.config.change(vectors=vectors, check_memory="end", num_threads=3):
        f = kt.function([a, b], a[:, ::-1] @ (b.T if transposed else b))
    for m, k, n in [(1, 150, 300), (3, 7, 1), (2, 0, 5), (1, 5000, 19), (9, 33, 70), (1, 1, 4)]:
        left, right = randn(m, k), randn(k, n)
        assert_same(f(left, right.T if transposed else right), left[:, ::-1] @ right)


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


def test_half_precision_runs_on_the_host(backend):
    x, w = kt.matrix(dtype="float16"), kt.shared(np.eye(2, dtype="float16"))
    last, _ = kt.scan(lambda h, row: (h + row, None), x[0], x @ w)
    cost = kt.ifelse(x.sum() > 0, last, -last).sum()
    step = kt.function([x], [cost, cost.astype("float32") * 2], updates={w: w - kt.grad(cost, w)})
    assert step(np.ones((3, 2), "float16")) == [8, 16]
    assert w.get_value().tolist() == [[-2, -3], [-3, -2]]


def test_hashes_of_sizes_and_of_step_numbers_wrap_around():
    x = kt.vector()
    n = x.shape[0]
    hashes = [n * 2**62, n * 2**40 * 2**22, n + (2**63 - 1), n * 6364136223846793005 % 7]
    hashes += [kt.prod(kt.stack([n] * 30)), n * 2**47 * n**8 // 7]
    steps = kt.scan(lambda h, i: (h, (i * 2**62 + n) % 11), x[0], kt.arange(n))[1]
    found, wanted = (
        kt.function([x], [*hashes, steps], backend=name)([0] * 5) for name in ("cpu", "reference")
    )
    assert_same(found, wanted)


def test_padding_around_a_gather_by_gathered_positions():
    x, i, j = kt.matrix(), kt.vector(dtype="int64"), kt.vector(dtype="int64")
    given = {x: randn(6, 20, dtype="float32"), i: np.array([4, 0, 5, 2]), j: np.array([3, 1, 0])}
    padded = kt.pad(x[i][j], [(0, 0), (1, 1)]).eval(given)
    assert_same(padded, np.pad(given[x][[2, 0, 4]], [(0, 0), (1, 1)]))


def test_long_sums_of_thin_products_keep_their_digits():
    tenth, eps = np.float32(0.1), np.finfo("float32").eps
    row, matrix = kt.matrix(), kt.shared(np.full((4000, 5000), tenth))
    x, w = kt.shared(np.full((8, 4, 100, 100), tenth)), kt.shared(np.ones((4, 1, 1, 1), "float32"))
    slopes = kt.grad(kt.conv(x, w, groups=4).sum(), w).eval()
    product = (row @ matrix).eval({row: np.ones((1, 4000), "float32")})
    assert np.abs(product / 400 - 1).max() < 40 * eps > np.abs(slopes / 8000 - 1).max()


def test_a_wildcard_beside_an_empty_axis_and_a_computed_one(backend):
    x = kt.placeholder(shape=(None,) * 4)
    padded = kt.pad(x, [(0, 0), (1, 2), (0, 0), (0, 0)])
    flat = padded.reshape((padded.shape[0], padded.shape[1], -1))
    assert flat.eval({x: np.zeros((0, 1, 5, 3), "float32")}).shape == (0, 4, 15)
    assert x[..., :1, :1].reshape((x.shape[1], x.shape[3], -1)).static_shape == (None,) * 3
    assert kt.matrix(shape=(None, 3)).reshape((x.shape[0], -1)).static_shape == (None, None)


def test_products_of_sizes_wrap_as_integers_do():
    def build(x):
        n = x.shape[0]
        products = [n * n * n, 1103515245 * n * n, n * 2**62]
        return [y for p in products for y in (p, p % 7, p // n, kt.maximum(p, 0))]

    assert_back_ends_agree(build, [[np.zeros((n, 0))] for n in (3, 2_500_000, 3_000_000)])


def test_a_list_of_integers_beyond_int64_keeps_its_digits():
    numbers, x = [1, 2**63 + 1, 2**64 - 1], kt.vector("x", dtype="uint64")
    assert kt.constant(numbers, "uint64").data.tolist() == numbers
    assert x.eval({x: numbers}).tolist() == numbers

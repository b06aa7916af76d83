"""The op tables and random programs, through ONNX Runtime."""

import itertools

import numpy as np
import pytest

import kroton as kt
from exporting import check, exported
from fuzz_oracle import assert_right
from kroton.core.dtypes import DISCRETE, FLOATS
from kroton.core.evaluation import evaluate
from kroton.core.traversal import ancestors
from kroton.errors import BoundsError, ShapeError, UnsupportedError
from kroton.ops.composite import LogSoftmax, Softmax
from kroton.ops.elemwise import SCALARS, Elemwise
from op_tables import (
    attention_table,
    competition_table,
    elementwise_table,
    reductions_table,
    shapes_table,
)
from random_graphs import Program, extremes
from support import randn

pytestmark = pytest.mark.filterwarnings("ignore:ONNX Runtime has no float64")

TABLES = [elementwise_table, reductions_table, shapes_table, attention_table]
ROWS = [(case, table.SHAPES) for table in TABLES for case in table.CASES]
ROWS += [(case, [(1, 2), (3, 10)]) for case in competition_table.CASES]
REFUSED = {"erfinv", "erfcinv", "bessel_j", "bessel_i", "polygamma", "philox", "nextafter"}
REFUSED |= {"binomial_count"}
REFUSED |= {"gammainc", "gammaincc", "gammainc_slope", "betainc", "betainc_slope"}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("case", "shapes"), ROWS, ids=[case.name for case, _ in ROWS])
def test_a_row_of_the_op_tables(case, shapes, dtype):
    calls = [case.draw(shape, dtype) for shape in shapes]
    if case.name in REFUSED:
        with pytest.raises(UnsupportedError, match=f"cannot export {case.name}"):
            check(case.op, *calls)
    else:
        check(case.op, *calls)


@pytest.mark.parametrize("name", sorted(SCALARS.keys() - REFUSED - {"complex"}))
def test_an_elementwise_function_on_the_extremes_of_every_dtype(name):
    function, inputs, outputs, arrays = Elemwise(SCALARS[name]), [], [], []
    for dtype in (*DISCRETE, "float16", *FLOATS):
        if dtype in DISCRETE:
            numbers = np.append(
                np.array(extremes(dtype), dtype), np.array([2, 3, 7, -5, 63, 64]).astype(dtype)
            )
        else:
            numbers = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -0.5, 2.5, -3, 1e-3, -7.25, 9]
        if function.scalar.domain != ("float" if dtype in DISCRETE else "integer"):
            grid = np.meshgrid(*[np.array(numbers, dtype)] * function.scalar.arity)
            operands = [kt.vector(dtype=dtype) for _ in grid]
            inputs, arrays = inputs + operands, arrays + [x.ravel() for x in grid]
            outputs.append(function(*operands))
    wanted = kt.function(inputs, outputs, backend="reference")(*arrays)
    for got, want in zip(exported(inputs, outputs)(*arrays), wanted, strict=True):
        assert got.dtype == want.dtype
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            continue
        eps = np.finfo(want.dtype).eps
        np.testing.assert_allclose(got, want, rtol=min(200 * eps, 2e-3), atol=min(40 * eps, 1e-3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_small_results_keep_their_digits(dtype):
    x, far = np.array([1e-30, -1e-9, 1e-4, 0.3], dtype), np.array([3, 5, 8.5], dtype)
    small, large = kt.vector(dtype=dtype), kt.vector(dtype=dtype)
    outputs = [kt.exp(small) - 1, kt.log(1 + small), kt.erfc(large), kt.erfcx(1e4 * large)]
    outputs += [kt.log(1 + kt.exp(1000 * large)), kt.log(kt.sigmoid(-1000 * large))]
    outputs.append(kt.log(kt.softmax(1000 * large))[:2])
    wanted = kt.function([small, large], outputs)(x, far)
    for got, want in zip(exported([small, large], outputs)(x, far), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=200 * np.finfo(dtype).eps)


def test_every_slice_is_pythons():
    bounds = [-(2**63), -7, -3, -1, 0, 2, 7, 2**31 - 1, 2**63 - 1]
    triples = itertools.product(bounds, bounds, [1, 2, -1, -3])
    calls = [[np.arange(n), *map(np.int64, triple)] for triple in triples for n in (0, 4)]
    check(lambda x, a, b, c: [x[a:b:c], x[a::c], x[:b:c], x[a:b], x[::c], x[-7::-1]], *calls)


def with_gradients(build):
    def built(*inputs):
        y = build(*inputs)
        floats = [x for x in inputs if x.dtype in FLOATS]
        return [y, *kt.grad(kt.sin(y).sum(), floats)]

    return built


def draws(*shapes, dtype="float32"):
    return [randn(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2, "padding": "same"},
        {"stride": 3, "padding": 2, "groups": 2},
        {"dilation": 2, "padding": "full", "flip": True},
    ],
    ids=str,
)
def test_a_convolution_in_its_three_roles(rank, options):
    filters = (4, 4 // options.get("groups", 1), *(3, 2, 2)[:rank])
    calls = [draws((n, 4, *(n + 4, 5, 6)[:rank]), filters) for n in (1, 3)]
    check(with_gradients(lambda x, w: kt.conv(x, w, **options)), *calls, tolerance=1e-3)

    def fixed(x):
        w = kt.shared(calls[0][1])
        return kt.conv(kt.specify_shape(x, (None, *calls[1][0].shape[1:])), w, **options)

    check(with_gradients(fixed), calls[1][:1], tolerance=1e-3)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("pool", [kt.max_pool, kt.avg_pool, kt.sum_pool])
@pytest.mark.parametrize(
    "options", [{}, {"stride": 2, "padding": 1}, {"padding": "same"}, {"ragged": True}], ids=str
)
def test_pooling(pool, options, dtype):
    calls = [draws(shape, dtype=dtype) for shape in [(2, 3, 7, 8), (1, 2, 3, 4), (0, 2, 3, 3)]]
    check(with_gradients(lambda x: pool(x, (3, 2), **options)), *calls)
    check(lambda x: pool(x[:, 0], (2,), **options), *calls)


def test_pooling_keeps_explicit_zeros_and_empty_results():
    x = -abs(randn(1, 1, 4, 4, dtype="float32"))
    check(lambda x: kt.max_pool(kt.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), 2), [x])
    for pool in (kt.max_pool, kt.avg_pool):
        check(lambda x, pool=pool: pool(x, 2, allow_empty=True), [x], [x[..., :1]])
    check(lambda x, n: kt.max_pool(x, (n, n), stride=n - 1), [x, np.int64(2)], [x, np.int64(3)])


ROWS_AT, COLUMNS_AT = np.array([[2], [-1], [2]], "int8"), np.array([0, 3, 0], "uint16")


def definite(a):
    return a @ a.T + kt.eye(a.shape[0], dtype=a.dtype)


OF_A_MATRIX = {
    "gather": lambda x: [x[ROWS_AT, COLUMNS_AT], x[:, COLUMNS_AT], x[x > 0], x[-1, 1:]],
    "scatter": lambda x: [
        kt.inc_subtensor(x[ROWS_AT, COLUMNS_AT], 1.5),
        kt.set_subtensor(x[[0, 2, 0]], x[:3]),
        kt.set_subtensor(x[::-2, 1], 7),
        kt.inc_subtensor(x[1:1], 7),
    ],
    "sort": lambda x: [kt.argsort(kt.round(x), 0), kt.sort(kt.log(x)), kt.argsort(x > 0)],
    "nan": lambda x: [f(kt.log(x + 1), 1) for f in (kt.max, kt.min, kt.argmax, kt.argmin)],
    "search": lambda x: [
        kt.searchsorted(kt.sort(kt.round(x[0])), kt.round(x), side) for side in ("left", "right")
    ],
    "unique": lambda x: [
        kt.unique(kt.round(x)),
        kt.unique(x[:, :2] > 0, axis=0),
        *kt.nonzero(x > 1),
    ],
    "one_hot": lambda x: kt.one_hot(kt.argmax(x, 1), x.shape[1]),
    "vmap": kt.vmap(lambda row: kt.grad(kt.grad_clip(kt.sin(row), -1, 1).max() ** 2, row)),
    "cumprod": with_gradients(lambda x: kt.cumprod(x, 1)),
    "fft": lambda x: [
        abs(kt.fft.rfft(x)),
        kt.fft.irfft2(kt.fft.rfft2(x) * kt.fft.rfft2(x * x), x.shape),
        kt.imag(kt.fft.ifft(kt.fft.fft(x, 9, 0)[::-1] / (2 + 1j), axis=1).sum(0)),
        kt.real(kt.exp(1j * x) @ kt.conj(kt.sqrt(x + 1j)).T),
    ],
    "solve": lambda x: [
        kt.linalg.solve(x[:3, :3], x[:3]),
        kt.linalg.inv(kt.stack([definite(x)] * 2)),
    ],
    "known solve": lambda x: kt.linalg.solve(kt.shared(randn(3, 3)), x[:3]),
    "cholesky": with_gradients(lambda x: kt.linalg.cholesky(definite(x))),
    "det": lambda x: [
        kt.linalg.det(x[:3, :3]),
        *kt.linalg.slogdet(kt.stack([x[:3, :3], x[2::-1, :3], 0 * x[:3, :3]])),
    ],
}


@pytest.mark.parametrize("name", OF_A_MATRIX)
def test_a_function_of_a_matrix(name):
    check(OF_A_MATRIX[name], [randn(3, 4)], [randn(6, 7)], tolerance=1e-9)


@pytest.mark.parametrize("dtype", DISCRETE)
def test_integers_stay_exact(dtype):
    x = np.random.default_rng(0).choice(np.array(extremes(dtype), dtype), (4, 5))
    along = [kt.sum, kt.prod, kt.max, kt.min, kt.argmax, kt.argmin, kt.cumsum, kt.cumprod, kt.sort]

    def build(x):
        updated = [kt.inc_subtensor(x[[0, 0]], x[:2]), kt.pad(x, 1), x @ x.T]
        return [*(f(x, 1) for f in along), *updated, kt.max_pool(x, (2, 2), padding=1)]

    check(build, [x])


def is_close(got, want, tolerance):
    if got.shape != want.shape or want.dtype.kind != "f":
        return np.array_equal(got, want)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    return np.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)


def compare(seed):
    """How many calls of a random program could be compared."""
    try:
        program = Program(seed)
        outputs, updates = program.results()
    except ShapeError:
        return 0
    inputs, outputs = [item.x for item in program.inputs], [*outputs, *updates.values()]
    stored = {x: x.get_value() for x in updates}
    softened = (x for x in ancestors(outputs) if isinstance(x.producer, Softmax | LogSoftmax))
    logits = [x.operands[0] for x in softened]
    model, compared = None, 0
    for _ in range(2):
        arguments = program.arguments()
        given = dict(zip(inputs, map(np.array, arguments), strict=True)) | stored

        def reference(outputs=outputs, given=given):
            return [np.asarray(value) for value in evaluate(outputs, given)]

        try:
            plain, scores = reference(), reference(logits)
        except (BoundsError, ShapeError):
            continue
        if any(np.isposinf(x).any() for x in scores):
            continue  # The difference that docs/onnx.md lists.
        model = model or exported(inputs, outputs)
        found = model(*arguments)
        assert [x.dtype for x in found] == [x.dtype for x in plain]
        pairs = zip(found, plain, strict=True)
        judged = [want if is_close(got, want, 1e-5) else got for got, want in pairs]
        assert_right(judged, plain, reference)
        compared += 1
    return compared


@pytest.mark.parametrize("first", range(0, 160, 20))
def test_random_programs(first):
    assert sum(map(compare, range(first, first + 20))) > 20

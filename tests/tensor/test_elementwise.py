import numpy as np
import pytest

import kroton as kt
from kroton.errors import CheckError, GraphTypeError, ShapeError
from op_tables.elementwise_table import (
    CASES,
    SHAPES,
)
from support import (
    assert_same,
    compile_for,
    differentiable,
    evaluate,
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case, dtype, backend):
    case.check_values(SHAPES, dtype)


@pytest.mark.parametrize("case", differentiable(CASES), ids=str)
def test_derivatives(case, backend):
    case.check_derivatives((2, 3))


@pytest.mark.parametrize(
    "dtype", [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)
def test_integer_arithmetic_wraps_as_in_numpy(dtype, backend):
    def everything(m, a, b):
        arithmetic = [a + b, a - b, a * b, a // b, a % b, -a, abs(a), m.maximum(a, b), m.sign(a)]
        return [*arithmetic, a & b, a | b, a ^ b, ~a, a << 3, a >> 2, a < b, m.square(a)]

    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    a, b = rng.integers(info.min, info.max, (2, 37), dtype, endpoint=True)
    a[:3], b[:3] = (info.min, info.max, 7), (3, info.max, 0)
    with np.errstate(all="ignore"):
        want = everything(np, a, b)
    assert_same(evaluate(lambda x, y: everything(kt, x, y), [a, b]), want)


@pytest.mark.parametrize("source", ["bool", "int8", "uint16", "int64", "float32", "float64"])
def test_casts(source, backend):
    a = np.array([0, 1, 2.9, 100.5, 127]).astype(source)
    targets = ["bool", "int8", "uint8", "int32", "uint64", "float32", "float64"]
    assert_same(
        evaluate(lambda x: [x.astype(t) for t in targets], [a]), [a.astype(t) for t in targets]
    )


def test_pairs_of_special_values(backend):
    def everything(m, a, b):
        logic = [m.logical_and(a, b), m.logical_or(a, b), m.logical_xor(a, b), m.logical_not(a)]
        tests = [m.isnan(a), m.isinf(a), m.isfinite(a), m.isclose(a, b)]
        return [*logic, *tests, m.isclose(a, b, equal_nan=True), m.logaddexp(a, b), m.maximum(a, b)]

    a, b = np.meshgrid(*[[np.nan, np.inf, -np.inf, 0, 1, 1 + 1e-7, 1000, -1000]] * 2)
    with np.errstate(all="ignore"):
        want = everything(np, a, b)
    assert_same(evaluate(lambda x, y: everything(kt, x, y), [a, b]), want)


def test_logaddexp_shares_the_gradient_of_a_tie(backend):
    slopes = evaluate(lambda a, b: kt.grad(kt.logaddexp(a, b), [a, b]), [np.array(2.0)] * 2)
    assert_same(slopes, [0.5, 0.5])


def test_rounding_of_halves(backend):
    a = np.array([-2.5, -0.5, 0.5, 1.5, 0.49999999999999994])
    got = evaluate(lambda x: [round(x), kt.round(x, mode="half_away_from_zero")], [a])
    assert_same(got, [np.array([-2.0, 0, 0, 2, 0]), np.array([-3.0, -1, 1, 2, 0])])
    assert_same(kt.round(kt.constant([149, 151]), -2).eval(), np.array([100, 200]))
    with pytest.raises(GraphTypeError, match="half_to_even"):
        kt.round(a, mode="up")


def test_slope_of_rectifiers_at_zero(backend):
    def slopes(x):
        return [kt.grad(y.sum(), x) for y in (kt.relu(x), kt.leaky_relu(x, 0.25))]

    got = evaluate(slopes, [np.array([-1.0, 0, 2])])
    assert_same(got, [np.array([0.0, 0, 1]), np.array([0.25, 0.25, 1])])


def test_rectifiers_pass_nan_and_infinity(backend):
    got = evaluate(lambda x: [kt.relu(x), kt.elu(x)], [np.array([np.nan, np.inf, -np.inf])])
    assert_same(got, [np.array([np.nan, np.inf, 0]), np.array([np.nan, np.inf, -1])])


def test_only_declared_axes_broadcast(backend):
    row, block = np.ones((1, 3)), np.ones((2, 3))
    declared = evaluate(lambda a, b: kt.specify_shape(a, (1, None)) + b, [row, block])
    assert_same(declared, block * 2)
    with pytest.raises(ShapeError, match="declared with size 1"):
        evaluate(kt.add, [row, block])


def test_require_checks_even_an_empty_tensor(backend):
    f = compile_for(lambda x, n: kt.require(x, n > 0, "n is not positive"), [np.ones(2), 1])
    assert_same(f(np.ones(2), 1), np.ones(2))
    for x in (np.ones(2), np.ones(0)):
        with pytest.raises(CheckError, match="n is not positive"):
            f(x, 0)


def vector(dtype):
    return kt.vector(dtype=dtype)


PROMOTIONS = {
    "default_float": (lambda: kt.vector(), "float32"),
    "python_float": (lambda: vector("float32") * 0.1, "float32"),
    "python_int": (lambda: vector("uint8") - 1, "uint8"),
    "python_float_with_ints": (lambda: vector("int64") * 0.5, "float32"),
    "numpy_scalar": (lambda: vector("float32") * np.float64(0.1), "float32"),
    "list_of_floats": (lambda: kt.constant([0.1]), "float32"),
    "mixed_signs": (lambda: vector("uint8") + vector("int8"), "int16"),
    "strong_int": (lambda: vector("float32") + vector("int64"), "float64"),
    "mask": (lambda: vector("float32") * vector("bool"), "float32"),
    "size": (lambda: vector("float32") / vector("int8").shape[0], "float32"),
    "size_arithmetic": (lambda: vector("float32") / (2 * kt.matrix().size - 1), "float32"),
    "size_root": (lambda: vector("float32") / kt.sqrt(kt.matrix().shape[1]), "float32"),
    "shape_product": (lambda: vector("float32") / kt.matrix().shape.prod(), "float32"),
    "size_with_float64": (lambda: vector("float64") / kt.matrix().shape[1] ** 0.5, "float64"),
    "integer_quotient": (lambda: vector("int32") / vector("int32"), "float32"),
    "integer_exp": (lambda: kt.exp(vector("int64")), "float32"),
    "integer_sum": (lambda: vector("int8").sum(), "int64"),
    "unsigned_product": (lambda: vector("uint8").prod(), "uint64"),
    "accuracy": (lambda: vector("bool").mean(), "float32"),
    "where_of_numbers": (lambda: kt.where(vector("bool"), 1.0, 0), "float32"),
    "zeros": (lambda: kt.zeros(3), "float32"),
    "float_range": (lambda: kt.arange(0, 1, 0.1), "float32"),
    "integer_range": (lambda: kt.arange(kt.scalar(dtype="int8")), "int64"),
}


@pytest.mark.parametrize(("build", "dtype"), PROMOTIONS.values(), ids=PROMOTIONS)
def test_native_promotion(build, dtype):
    assert build().dtype == dtype


def test_weak_numbers_keep_all_their_digits_beside_float64(backend):
    a = np.ones(3)
    got = evaluate(lambda x: [x * 0.1, x / kt.sqrt(x.shape[0])], [a])
    assert_same(got, [a * 0.1, a / np.sqrt(3)], 1e-15)


def test_a_python_integer_must_fit():
    with pytest.raises(GraphTypeError, match="300 does not fit uint8"):
        vector("uint8") + 300


def test_the_gradient_of_logaddexp_beside_an_infinity(backend):
    def build(a, b):
        return [kt.logaddexp(a, b), *kt.grad(kt.logaddexp(a, b).sum(), [a, b])]

    found = evaluate(build, [np.array([np.inf, -np.inf, 1]), np.array([1, 1, np.inf])])
    assert_same(found, list(np.array([[np.inf, 1, np.inf], [1, 0, 0], [0, 1, 1]])))

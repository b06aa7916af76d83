"""`vectorize` and `reduce`, against NumPy's and SciPy's own functions."""

import pickle

import numpy as np
import pytest
import scipy.special

import kroton as kt
from kroton.errors import ArgumentError, GraphTypeError, UnsupportedError
from support import assert_same, compile_for, evaluate, host_steps, randn, variables_like


def either(a, b):
    return a + b - a * b


def larger(a, b):
    return a + kt.relu(b - a) * (kt.sigmoid(a) < 2)


def plan_of(build, arrays, capsys):
    inputs = variables_like(arrays)
    kt.function(inputs, build(*inputs)).explain(*arrays)
    return capsys.readouterr().out


REDUCTIONS = {
    "logaddexp": (kt.logaddexp, -np.inf, np.logaddexp, "float32"),
    "hypot": (kt.hypot, 0, np.hypot, "float64"),
    "xor": (lambda a, b: (a | b) - (a & b), 0, np.bitwise_xor, "int32"),
    "parity": (kt.not_equal, False, np.not_equal, "bool"),
}


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize(
    ("combine", "identity", "ufunc", "dtype"), REDUCTIONS.values(), ids=REDUCTIONS
)
def test_reduce_agrees_with_numpy(combine, identity, ufunc, dtype, axis, backend):
    def draw(shape):
        return (9 * randn(*shape)).astype("int32" if dtype == "bool" else dtype).astype(dtype)

    def build(x):
        return kt.reduce(combine, x, axis, identity=identity)

    with kt.config.change(num_threads=2):
        f = compile_for(build, [draw((3, 17))])
    for x in map(draw, [(3, 17), (0, 3), (1, 1), (301, 259)]):
        wide = x.astype("float64") if dtype == "float32" else x
        want = wide != 0 if dtype == "bool" else wide
        want = want.sum(axis) % 2 if dtype == "bool" else ufunc.reduce(want, axis, initial=identity)
        assert_same(f(x), np.asarray(want, dtype))


def test_reduce_over_a_short_known_axis_and_in_float16(backend):
    x = np.random.default_rng(0).uniform(0, 0.3, (70, 3)).astype("float16")
    rows = kt.matrix(dtype="float16", shape=(None, 3))
    found = kt.reduce(either, rows, -1, keepdims=True, identity=0).eval({rows: x})
    assert_same(found, (1 - (1 - x.astype("float64")).prod(1, keepdims=True)).astype("float16"))


def test_reduce_fuses_as_a_sum_does(capsys):
    def build(x):
        return kt.reduce(larger, kt.tanh(x) + 1, 1, identity=0)

    x = randn(40, 50)
    assert_same(evaluate(build, [x]), (np.tanh(x) + 1).max(1))
    assert not host_steps(build, [x])
    (terms,) = (line for line in plan_of(build, [x], capsys).splitlines() if "combine=" in line)
    assert "tanh(" in terms


@pytest.mark.parametrize("axis", [1, None])
@pytest.mark.parametrize(("combine", "identity"), [(kt.logaddexp, -np.inf), (either, 0)])
def test_reduce_has_derivatives(combine, identity, axis):
    kt.check_grad(lambda x: kt.reduce(combine, x, axis, identity=identity), [randn(3, 4)], order=2)


def test_reduce_follows_a_custom_vjp(backend):
    add = kt.custom_vjp(lambda a, b: a + b, lambda g, out, a, b: (g, 2 * g))
    x = kt.vector()
    assert kt.grad(kt.reduce(add, x, identity=0), x).eval({x: [1, 2, 3]}).tolist() == [2, 2, 2]


def test_reduce_batches_loops_and_pickles(backend):
    def total(row):
        return kt.reduce(lambda a, b: kt.logaddexp(a, b), row, identity=-np.inf)

    x = kt.matrix(dtype="float64")
    made = [kt.vmap(total)(x), kt.scan(lambda _, row: (None, total(row)), None, x)[1]]
    x, made = pickle.loads(pickle.dumps((x, made)))
    found = kt.function([x], [*made, *(kt.grad(y.sum(), x) for y in made)])(given := randn(4, 9))
    totals, shares = scipy.special.logsumexp(given, 1), scipy.special.softmax(given, 1)
    assert_same(found, [totals, totals, shares, shares])


def test_functions_of_one_name_keep_their_own_programs():
    x = kt.vector()
    with kt.config.change(verify=False):
        for scale, want in ((0, 7), (1, 29)):
            total = kt.reduce(lambda a, b, scale=scale: a + b + scale * a * b, x, identity=0)
            assert total.eval({x: [1, 2, 4]}) == want


@pytest.mark.parametrize(
    ("combine", "identity", "error", "message"),
    [
        (lambda a, b: a + b * b, 0, ArgumentError, r"f\(a, b\) == f\(b, a\)"),
        (lambda a, b: (a + b) / 2, 0, ArgumentError, r"f\(f\(a, b\), c\)"),
        (kt.multiply, 0, ArgumentError, r"f\(0.0, a\) == a"),
        (kt.add, None, ArgumentError, "identity must be a number"),
        (kt.less, 0, GraphTypeError, "one float32 scalar"),
        (lambda a, b: (a, b), 0, GraphTypeError, "one float32 scalar"),
        (lambda a, b: a + b + kt.shared(0.0, "w"), 0, UnsupportedError, "reads .*w"),
        (lambda a, b: kt.ifelse(a > b, a, b), 0, UnsupportedError, "elementwise functions"),
        (lambda a, b: kt.stack([a, b]).sum(), 0, UnsupportedError, "elementwise functions"),
    ],
)
def test_mistakes_with_reduce_are_named(combine, identity, error, message):
    with pytest.raises(error, match=message):
        kt.reduce(combine, kt.vector(), identity=identity)


def test_export_names_a_reduce(tmp_path):
    x = kt.vector("x")
    with pytest.raises(UnsupportedError, match="either"):
        kt.io.export_onnx(tmp_path / "model.onnx", [x], kt.reduce(either, x, identity=0))


@kt.vectorize
def lambert(x):
    def newton(w):
        return w - (w - x * kt.exp(-w)) / (w + 1)

    return kt.while_loop(lambda w: abs(newton(w) - w) > 1e-14, newton, kt.log1p(x))


def test_vectorize_runs_a_loop_for_each_element(backend):
    x = abs(randn(3, 19)) + 0.1
    w = scipy.special.lambertw(x).real
    found = evaluate(lambda x: [lambert(x), kt.grad(lambert(x).sum(), x)], [x])
    assert_same(found, [w, w / (x * (1 + w))], 1e-9)


@pytest.mark.parametrize(
    "shapes", [((4, 1), (5,)), ((1, 1), (1,)), ((), (2, 3)), ((), ()), ((0, 3), (1, 3))]
)
def test_vectorize_broadcasts(shapes):
    @kt.vectorize
    def both(a, b, c, *, scale):
        return kt.cond(a > b, lambda: a * c, lambda: scale * b), kt.grad(a * a * b, a)

    a, b = (np.asarray(randn(*shape, seed=i), "float32") for i, shape in enumerate(shapes))
    found = kt.jit(lambda a, b: both(a, b, 0.5, scale=3))(a, b)
    assert_same(list(found), [np.where(a > b, a / 2, 3 * b), np.asarray(2 * a * b)])


def test_a_rule_for_scalars_fuses_and_sums_over_broadcast_axes(capsys):
    def rule(g, out, x, step):
        return g, g * (out - x) / step

    rounded = kt.vectorize(kt.custom_vjp(lambda x, step: kt.round(x / step) * step, rule))

    def build(x, step):
        return kt.grad(kt.sin(rounded(x, step)).sum(), [x, step])

    x, step = randn(6, 20), 1 + abs(randn(20))
    y = np.round(x / step) * step
    assert_same(evaluate(build, [x, step]), [np.cos(y), (np.cos(y) * (y - x) / step).sum(0)])
    plan = plan_of(lambda x, step: kt.sin(rounded(x + 1, step)), [x, step], capsys)
    assert "step 0" in plan and "step 1" not in plan


def test_vectorize_batches_and_pickles(backend):
    x = kt.matrix(dtype="float64")
    f = pickle.loads(pickle.dumps(kt.function([x], kt.vmap(lambert, 1, 1)(x))))
    assert_same(f(given := abs(randn(3, 4))), scipy.special.lambertw(given).real, 1e-9)

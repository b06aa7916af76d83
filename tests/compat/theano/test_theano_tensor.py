"""theano.tensor: types, dtype rules, and the values of ordinary array expressions."""

import numpy as np
import pytest
import scipy.special as sp
import theano.tensor as T
from theano.tensor import extra_ops

import door_support
import theano
from door_support import rand


def run(build, *arrays):
    """Evaluate `build` on inputs of unknown size, checking the declared dtype and rank."""
    inputs = [T.TensorType(str(a.dtype), (False,) * a.ndim)() for a in arrays]
    out = build(*inputs)
    got = theano.function(inputs, out, on_unused_input="ignore")(*arrays)
    assert (str(got.dtype), got.ndim) == (out.dtype, out.ndim)
    return got


def close(got, want, tol=1e-9):
    door_support.close(got, want, tol)


def table(names, **rows):
    return pytest.mark.parametrize(names, list(rows.values()), ids=list(rows))


# Types


@pytest.mark.parametrize(
    "prefix, dtype",
    [
        ("b", "int8"),
        ("w", "int16"),
        ("i", "int32"),
        ("l", "int64"),
        ("f", "float32"),
        ("d", "float64"),
        ("c", "complex64"),
        ("z", "complex128"),
        ("", "float64"),
    ],
)
def test_constructors(prefix, dtype):
    patterns = {
        "scalar": (),
        "vector": (False,),
        "row": (True, False),
        "col": (False, True),
        "matrix": (False,) * 2,
        "tensor3": (False,) * 3,
        "tensor4": (False,) * 4,
        "tensor5": (False,) * 5,
    }
    for kind, pattern in patterns.items():
        x = getattr(T, prefix + kind)("x")
        assert (x.name, x.dtype, x.broadcastable, x.ndim) == ("x", dtype, pattern, len(pattern))
        assert x.type == T.TensorType(dtype, pattern)
        assert isinstance(x, T.TensorVariable)
        assert isinstance(x, theano.Variable)
        assert x.owner is None


def test_plural_constructors_and_type_identity():
    assert [v.name for v in T.vectors("abc")] == ["a", "b", "c"]
    assert [v.name for v in T.dmatrices("left", "right")] == ["left", "right"]
    assert [v.dtype for v in T.iscalars(2)] == ["int32", "int32"]
    assert T.matrix(dtype="int16").type == T.wmatrix
    assert len({T.TensorType("float32", [False] * 4), T.ftensor4, T.dtensor4}) == 2
    assert T.drow != T.dmatrix
    assert T.fvector().type().type == T.fvector
    assert {"int8", "uint64", "bool"} <= set(T.discrete_dtypes)
    assert "float32" in T.continuous_dtypes
    assert "float32" not in T.discrete_dtypes


def test_graph_is_inspectable():
    x, y = T.dvectors("x", "y")
    z = x * y
    assert isinstance(z.owner, theano.Apply)
    assert z.owner.inputs == [x, y]
    assert z.owner.outputs == [z]
    assert z.owner.op == T.mul
    assert isinstance(z.owner.op, T.Elemwise)
    assert set(theano.gof.graph.inputs([T.exp(z) + x])) == {x, y}
    assert (x == y) is False  # identity, so that variables can be dictionary keys
    with pytest.raises(TypeError):
        bool(x < y)
    assert T.neq(x, y) and T.lt(x, y)
    with pytest.raises((TypeError, ValueError)):
        list(x)


@table(
    "build, pattern",
    row_plus_col=(lambda: T.row() + T.col(), (False, False)),
    row_plus_vector=(lambda: T.row() + T.vector(), (True, False)),
    dimshuffle=(lambda: T.row().dimshuffle(1, "x", 0), (False, True, True)),
    newaxis=(lambda: T.vector()[None, :, None], (True, False, True)),
    keepdims=(lambda: T.tensor3().sum(1, keepdims=True), (False, True, False)),
    reshape=(lambda: T.vector().reshape((1, T.iscalar(), -1)), (True, False, False)),
    zeros=(lambda: T.zeros((T.iscalar(), 1)), (False, True)),
    constant=(lambda: T.constant(np.ones((1, 3))), (True, False)),
    shared=(lambda: theano.shared(np.ones((1, 3))), (False, False)),
    shared_declared=(
        lambda: theano.shared(np.ones((1, 3)), broadcastable=(True, False)),
        (True, False),
    ),
    addbroadcast=(lambda: T.addbroadcast(T.tensor3(), 0, 2), (True, False, True)),
    unbroadcast=(lambda: T.unbroadcast(T.row(), 0), (False, False)),
    pattern=(lambda: T.patternbroadcast(T.row(), [False, True]), (False, True)),
    padleft=(lambda: T.shape_padleft(T.vector(), 2), (True, True, False)),
    padright=(lambda: T.shape_padright(T.vector()), (False, True)),
    padaxis=(lambda: T.shape_padaxis(T.matrix(), axis=1), (False, True, False)),
    dot=(lambda: T.dot(T.row(), T.matrix()), (True, False)),
    squeeze=(lambda: T.col().squeeze(), (False,)),
    squeeze_nothing=(lambda: T.matrix().squeeze(), (False, False)),
    unit_slice=(lambda: T.matrix()[:1], (False, False)),
)
def test_broadcastable_pattern(build, pattern):
    assert build().broadcastable == pattern


def test_only_declared_axes_broadcast():
    a, b = rand(3, 4), rand(1, 4)
    close(run(lambda x, y: x + T.addbroadcast(y, 0), a, b), a + b)
    with pytest.raises(ValueError):
        run(lambda x, y: x + y, a, b)
    with pytest.raises(ValueError):
        run(lambda x: T.addbroadcast(x, 0), a)
    with pytest.raises(ValueError):
        T.matrix().dimshuffle(1)


# Dtypes


@pytest.mark.parametrize(
    "left, right, total, quotient",
    [
        ("int8", "int8", "int8", "float64"),
        ("int8", "uint8", "int16", "float64"),
        ("int32", "int64", "int64", "float64"),
        ("int16", "float32", "float32", "float32"),
        ("int32", "float32", "float64", "float64"),
        ("int64", "float32", "float64", "float64"),
        ("bool", "float32", "float32", "float32"),
        ("float32", "float64", "float64", "float64"),
    ],
)
def test_promotion_ignores_rank(left, right, total, quotient):
    a, b = np.array([1, 1], left), np.array(2, right)
    assert run(lambda x, y: x + y, a, b).dtype == total
    assert run(lambda x, y: y * x, a, b).dtype == total
    got = run(lambda x, y: x / y, a, b)
    assert got.dtype == quotient
    close(got, [0.5, 0.5])


@pytest.mark.parametrize(
    "value, with_float64, with_float32",
    [
        (1, "int8", "int8"),
        (-200, "int16", "int16"),
        (70000, "int32", "int32"),
        (2**40, "int64", "int64"),
        (0.5, "float32", "float32"),
        (0.1, "float64", "float32"),
        (np.float32(0.1), "float32", "float32"),
        (np.array([0.5]), "float64", "float64"),
        ([1, 2], "int64", "int64"),
    ],
)
def test_literal_dtype_depends_on_value_and_floatx(value, with_float64, with_float32):
    assert T.as_tensor_variable(value).dtype == with_float64
    with theano.change_flags(floatX="float32"):
        assert T.constant(value).dtype == with_float32
    assert theano.config.floatX == "float64"


def test_floatx_float32_stays_float32():
    assert (T.fvector() * 0.1).dtype == "float64"
    assert (T.fvector() * 0.5).dtype == "float32"
    with theano.change_flags(floatX="float32"):
        x = T.matrix()
        kept = [
            x * 0.1,
            1 - x,
            x**2,
            x / 3,
            x.mean(),
            x.var(),
            T.exp(x),
            x * (x > 0),
            T.zeros((2,)),
            T.eye(2),
            T.ivector() / T.ivector(),
            T.grad(x.mean(), x),
        ]
        assert {v.dtype for v in kept} == {"float32"}
        assert (x / x.shape[0]).dtype == "float64"
        assert theano.function([x], (x * 0.1).mean())([[1, 2]]).dtype == "float32"


@table(
    "build, dtype, want",
    sum_int=(T.sum, "int8", "int64"),
    sum_unsigned=(T.sum, "uint8", "uint64"),
    sum_bool=(T.sum, "bool", "int64"),
    prod_int=(T.prod, "int32", "int64"),
    sum_float=(T.sum, "float32", "float32"),
    mean_int=(T.mean, "int32", "float64"),
    max_int=(T.max, "int16", "int16"),
    argmax=(T.argmax, "float32", "int64"),
    exp_small_int=(T.exp, "int16", "float32"),
    sqrt_int=(T.sqrt, "int32", "float64"),
    compare=(lambda x: x > 1, "float64", "bool"),
    all=(T.all, "float64", "bool"),
    one_minus_mask=(lambda x: 1 - x, "bool", "int8"),
    floor_divide=(lambda x: x // 2, "int32", "int32"),
    shape=(T.shape, "float32", "int64"),
    cast=(lambda x: T.cast(x, "floatX"), "int32", "float64"),
    zeros_like=(T.zeros_like, "uint8", "uint8"),
    arange=(lambda x: T.arange(x[0]), "int32", "int64"),
)
def test_result_dtype(build, dtype, want):
    assert run(build, np.array([3, 1, 2]).astype(dtype)).dtype == want


# Elementwise

UNARY = {
    **{
        name: getattr(np, name)
        for name in (
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "sqrt",
            "sin",
            "cos",
            "tan",
            "arcsin",
            "arccos",
            "arctan",
            "sinh",
            "cosh",
            "tanh",
            "arcsinh",
            "arctanh",
            "deg2rad",
            "rad2deg",
        )
    },
    **{
        name: getattr(sp, name)
        for name in (
            "erf",
            "erfc",
            "erfcx",
            "erfinv",
            "erfcinv",
            "gamma",
            "gammaln",
            "psi",
            "j0",
            "j1",
            "i0",
            "i1",
        )
    },
    "inv": np.reciprocal,
    "sqr": np.square,
    "neg": np.negative,
}


@pytest.mark.parametrize("name", UNARY)
def test_unary_function(name):
    a = np.linspace(0.05, 0.9, 6).reshape(2, 3)
    close(run(getattr(T, name), a), UNARY[name](a), 1e-7)


@table(
    "build, reference",
    abs=(abs, np.abs),
    abs_=(T.abs_, np.abs),
    sgn=(T.sgn, np.sign),
    ceil=(T.ceil, np.ceil),
    floor=(T.floor, np.floor),
    trunc=(T.trunc, np.trunc),
    even=(lambda x: T.round(x, mode="half_to_even"), np.round),
    away=(
        lambda x: T.round(x, mode="half_away_from_zero"),
        lambda a: np.sign(a) * np.floor(abs(a) + 0.5),
    ),
    to_int=(lambda x: x.astype("int32"), np.trunc),
    clip=(lambda x: T.clip(x, -1, 0.6), lambda a: np.clip(a, -1, 0.6)),
    switch=(lambda x: T.switch(x, x + 1, 9), lambda a: np.where(a, a + 1, 9)),
    logic=(
        lambda x: ~((x > 0) & (x < 2)) ^ T.eq(x, 0) | (x < -2),
        lambda a: ~((a > 0) & (a < 2)) ^ (a == 0) | (a < -2),
    ),
    array_on_left=(lambda x: np.arange(7.0) - x, lambda a: np.arange(7.0) - a),
    scalar_on_left=(lambda x: np.float32(2) ** x, lambda a: 2.0**a),
)
def test_piecewise_function(build, reference):
    a = np.array([-2.5, -1.2, -0.5, 0.0, 0.5, 1.5, 2.7])
    close(run(build, a), reference(a))


@pytest.mark.parametrize("dtype", ["int32", "float64"])
@table(
    "op, reference",
    add=(T.add, np.add),
    sub=(T.sub, np.subtract),
    mul=(T.mul, np.multiply),
    true_div=(T.true_div, np.true_divide),
    int_div=(T.int_div, np.floor_divide),
    mod=(T.mod, np.mod),
    maximum=(T.maximum, np.maximum),
    minimum=(T.minimum, np.minimum),
    arctan2=(T.arctan2, np.arctan2),
    lt=(T.lt, np.less),
    le=(T.le, np.less_equal),
    gt=(T.gt, np.greater),
    ge=(T.ge, np.greater_equal),
    eq=(T.eq, np.equal),
    neq=(T.neq, np.not_equal),
)
def test_binary_function(op, reference, dtype):
    a, b = np.array([[-7, 7, 3], [5, -5, 0]], dtype), np.array([2, -3, 3], dtype)
    close(run(op, a, b), reference(a, b))


def test_non_finite_values():
    a = np.array([np.nan, np.inf, -np.inf, 1.0])
    close(run(T.isnan, a), np.isnan(a))
    close(run(T.isinf, a), np.isinf(a))
    close(run(lambda x: T.maximum(x, 0), a), np.maximum(a, 0))
    close(run(lambda x: T.switch(T.isnan(x), 0, x), a), [0, np.inf, -np.inf, 1])
    assert np.isnan(run(T.max, a))


# Reductions and products


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "max", "min", "all", "any"])
def test_reduction(name):
    a = np.round(rand(2, 3, 4) * 2)
    x = T.dtensor3()
    options = [(None, False), (1, False), (-1, True), ((0, 2), False), ([1, 2], True)]
    f = theano.function([x], [getattr(x, name)(axis=ax, keepdims=k) for ax, k in options])
    for got, (ax, k) in zip(f(a), options, strict=True):
        close(got, getattr(a, name)(axis=tuple(ax) if isinstance(ax, list) else ax, keepdims=k))
    close(run(lambda v: getattr(T, name)(v, 0), a), getattr(a, name)(0))


def test_arg_reductions_take_the_first_tie():
    a = np.array([[1.0, 4, 4], [0, 0, 5]])
    for axis in (None, 0, -1):
        close(run(lambda x, axis=axis: T.argmax(x, axis=axis), a), a.argmax(axis))
        close(run(lambda x, axis=axis: T.argmin(x, axis=axis), a), a.argmin(axis))
    top, where = T.max_and_argmax(T.constant(a), axis=1, keepdims=True)
    close(top.eval(), [[4], [5]])
    close(where.eval(), [[1], [2]])


def test_reduction_options():
    a = rand(2, 3, 4)
    close(run(lambda x: x.norm(2, axis=range(1, 3)), a), np.sqrt((a**2).sum((1, 2))))
    close(run(lambda x: x.norm(1, [0], keepdims=True), a), abs(a).sum(0, keepdims=True))
    close(run(lambda x: T.sum(x, axis=range(1, 3)), a), a.sum((1, 2)))
    close(run(lambda x: x.var(axis=1, ddof=1), a), a.var(1, ddof=1))
    close(run(lambda x: T.ptp(x, axis=2), a), np.ptp(a, axis=2))
    close(run(lambda x: x.sum(0), np.zeros((0, 3))), np.zeros(3))
    single = np.array([2**24, 1, 1, 1, 1], "float32")
    assert run(T.sum, single) == 2**24 + 4  # float32 accumulates in float64 by default
    assert run(lambda x: x.sum(acc_dtype="float32"), single).dtype == "float32"
    assert run(lambda x: x.sum(dtype="float64"), single).dtype == "float64"


@pytest.mark.parametrize(
    "left, right",
    [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (3, 4)),
        ((2, 3), (3, 4)),
        ((5, 2, 3), (3, 4)),
        ((5, 2, 3), (3,)),
        ((2, 3), (5, 3, 4)),
        ((), (2, 3)),
        ((2, 0), (0, 3)),
    ],
    ids=str,
)
def test_dot(left, right):
    a, b = rand(*left), rand(*right, seed=1)
    close(run(T.dot, a, b), np.dot(a, b))


@table(
    "build, spec, left, right",
    tensordot=(T.tensordot, "abc,bcd->ad", (2, 3, 4), (3, 4, 5)),
    tensordot_0=(lambda x, y: T.tensordot(x, y, 0), "ab,c->abc", (2, 3), (4,)),
    tensordot_axes=(
        lambda x, y: T.tensordot(x, y, [[2, 0], [0, 1]]),
        "abc,cad->bd",
        (2, 3, 4),
        (4, 2, 5),
    ),
    outer=(T.outer, "a,b->ab", (2,), (3,)),
    batched_mm=(T.batched_dot, "nab,nbc->nac", (2, 3, 4), (2, 4, 5)),
    batched_mv=(T.batched_dot, "nab,nb->na", (2, 3, 4), (2, 4)),
    batched_vm=(T.batched_dot, "na,nab->nb", (2, 3), (2, 3, 4)),
    batched_vv=(T.batched_dot, "na,na->n", (2, 3), (2, 3)),
    batched_tensordot=(
        lambda x, y: T.batched_tensordot(x, y, [[1], [2]]),
        "nab,nca->nbc",
        (2, 3, 4),
        (2, 5, 3),
    ),
)
def test_contraction(build, spec, left, right):
    a, b = rand(*left), rand(*right, seed=1)
    close(run(build, a, b), np.einsum(spec, a, b))


# Shapes


@table(
    "build, reference",
    reshape=(lambda x: T.reshape(x, (-1, 4)), lambda a: a.reshape(-1, 4)),
    reshape_symbolic=(
        lambda x: x.reshape((x.shape[0] * x.shape[1], 1, x.shape[-1])),
        lambda a: a.reshape(6, 1, 4),
    ),
    reshape_vector=(lambda x: x.reshape(x.shape[::-1], 3), lambda a: a.reshape(4, 3, 2)),
    flatten=(lambda x: x.flatten(), np.ravel),
    flatten_2=(lambda x: x.flatten(2), lambda a: a.reshape(2, 12)),
    transpose=(lambda x: x.T, np.transpose),
    transpose_axes=(lambda x: x.transpose(1, 2, 0), lambda a: a.transpose(1, 2, 0)),
    dimshuffle=(lambda x: x.dimshuffle((1, "x", 0, 2)), lambda a: a.swapaxes(0, 1)[:, None]),
    swapaxes=(lambda x: x.swapaxes(0, 2), lambda a: a.swapaxes(0, 2)),
    concatenate=(
        lambda x: T.concatenate([x, x[:, :, :1]], axis=-1),
        lambda a: np.concatenate([a, a[:, :, :1]], -1),
    ),
    join=(lambda x: T.join(1, x, -x), lambda a: np.concatenate([a, -a], 1)),
    stack=(lambda x: T.stack([x, -x], axis=1), lambda a: np.stack([a, -a], 1)),
    list_as_tensor=(
        lambda x: T.as_tensor([x[0, 0], x[1, 2]]).T,
        lambda a: np.array([a[0, 0], a[1, 2]]).T,
    ),
    stacklists=(
        lambda x: T.stacklists([[x[0], x[1]], [x[1], x[1]]]),
        lambda a: a[np.array([[0, 1], [1, 1]])],
    ),
    split=(lambda x: T.split(x, [1, 3], 2, axis=2)[1], lambda a: a[:, :, 1:]),
    tile=(lambda x: T.tile(x, (x.shape[0], 1, 2)), lambda a: np.tile(a, (2, 1, 2))),
    roll=(lambda x: T.roll(x, -1, axis=1), lambda a: np.roll(a, -1, 1)),
    size=(lambda x: x.size, np.size),
    shape_slice=(lambda x: x.shape[1:3], lambda a: a.shape[1:3]),
    tril=(lambda x: T.tril(x[0], 1), lambda a: np.tril(a[0], 1)),
    triu=(lambda x: T.triu(x[0]), lambda a: np.triu(a[0])),
    diag_of_vector=(lambda x: T.diag(x[0, 0]), lambda a: np.diag(a[0, 0])),
    diagonal=(lambda x: x.diagonal(1, 1, 2), lambda a: a.diagonal(1, 1, 2)),
)
def test_shape_operation(build, reference):
    a = rand(2, 3, 4)
    close(run(build, a), reference(a))


@table(
    "build, want",
    zeros=(lambda n: T.zeros((n, 2)), np.zeros((3, 2))),
    ones=(lambda n: -T.ones((2, 2 * n, 1), dtype="int8"), -np.ones((2, 6, 1))),
    alloc=(lambda n: T.alloc(np.array([1.0, 2]), n, 2), np.tile([1.0, 2], (3, 1))),
    fill=(lambda n: T.fill(T.arange(n), 2.5), np.full(3, 2.5)),
    eye=(lambda n: T.eye(n, 4, 1), np.eye(3, 4, 1)),
    tri=(lambda n: T.tri(n), np.tri(3)),
    arange=(lambda n: T.arange(10, n, -3), [10, 7, 4]),
    arange_empty=(lambda n: T.arange(n, 0), np.zeros(0)),
    arange_float_stop=(lambda n: T.arange(T.ceil(n * 0.7)), [0.0, 1, 2]),
    arange_dtype=(lambda n: T.arange(n, dtype="float32") + 1.0, [1.0, 2, 3]),
    mgrid=(lambda n: T.mgrid[0:n, 0:2][0], np.mgrid[0:3, 0:2][0]),
)
def test_creation_with_symbolic_size(build, want):
    close(run(build, np.array(3)), want)


def test_static_knowledge():
    x = T.dtensor3()
    n, length, d = x.shape
    assert (n * length + d).eval({x: rand(2, 3, 4)}) == 10
    assert T.get_vector_length(x.shape[1:]) == 2
    assert T.get_scalar_constant_value(T.constant(3) * 2) == 6
    assert theano.get_scalar_constant_value(T.as_tensor_variable([4, 5])[1]) == 5
    assert T.get_scalar_constant_value(T.row().shape[0]) == 1
    with pytest.raises(T.NotScalarConstantError):
        T.get_scalar_constant_value(n)
    with pytest.raises(ValueError):
        x.reshape(T.lvector())  # the rank of the result cannot be known


# Indexing

S = np.s_
INDICES = [
    S[1],
    S[-1, 2],
    S[1, 2, 3],
    S[:, 1:],
    S[::-1, :, ::2],
    S[:, -2::-1],
    S[5:],
    S[-9:9, :-1],
    S[..., 0],
    S[1:, ..., 1:3],
    S[[2, 0, 2]],
    S[:, [3, -1]],
    S[[0, 1], [2, 3]],
    S[[0, 2], :, [1, 4]],
    S[1, :, [0, 2]],
    S[:, [[0], [1]], [1, 2, 3]],
    np.array([[0, 1], [2, 2]]),
    np.array([True, False, True]),
    S[:, np.array([True, False, False, True])],
    np.arange(12).reshape(3, 4) % 5 == 0,
]


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_index_set_and_increment(index):
    a = rand(3, 4, 5)
    close(run(lambda x: x[index], a), a[index])
    want = a.copy()
    want[index] = 7
    close(run(lambda x: T.set_subtensor(x[index], 7), a), want)
    step, want = rand(*a[index].shape, seed=1), a.copy()
    np.add.at(want, index, step)  # repeated positions accumulate
    close(run(lambda x, y: T.inc_subtensor(x[index], y), a, step), want)
    close(a, rand(3, 4, 5))


def test_symbolic_indices():
    a, i, rows = rand(6, 4), np.array(2), np.array([3, 0, -1, 1, 1, 2], "int32")
    close(run(lambda x, k: x[k : 2 * k + 1, -k], a, i), a[2:5, -2])
    close(run(lambda x, k: x[::-k], a, i), a[::-2])
    close(run(lambda x, k: x[:k, None, ..., np.newaxis], a, i), a[:2, None, :, None])
    close(run(lambda x, r: x[T.arange(x.shape[0]), r], a, rows), a[np.arange(6), rows])
    close(run(lambda x, r: x[r.reshape((2, 3))], a, rows), a[rows.reshape(2, 3)])
    close(run(lambda x, r: x.take(r, axis=1), a, rows), a.take(rows, 1))
    close(run(lambda x: x[x > 0], a), a[a > 0])
    close(run(lambda x: T.set_subtensor(x[x < 0], 0), a), np.maximum(a, 0))
    close(run(lambda x: x[(x[:, 0] > 99).nonzero()], a), np.zeros((0, 4)))
    close(run(lambda x, k: x[[slice(None), slice(1, k + 1)]], a, i), a[:, 1:3])


def test_indexing_mistakes():
    x = T.dmatrix()
    with pytest.raises(IndexError):
        x[0, 0, 0]
    with pytest.raises(TypeError):
        x[0] = 1
    with pytest.raises((TypeError, IndexError)):
        x[T.dvector()]
    with pytest.raises(TypeError):
        T.set_subtensor(x + 1, 0)
    with pytest.raises(IndexError):
        run(lambda v, i: v[i], rand(3), np.array(3))
    with pytest.raises(IndexError):
        run(lambda v, i: v[i], rand(3), np.array([0, -4]))


# Sorting, searching and extra_ops


def test_sort_and_nonzero():
    a = rand(3, 4)
    for axis in (0, -1, None):
        close(run(lambda x, axis=axis: T.sort(x, axis), a), np.sort(a, axis))
        close(run(lambda x, axis=axis: T.argsort(x, axis), a), np.argsort(a, axis))
    close(np.sort(run(lambda x: T.topk(x, 2, sorted=False), a)), np.sort(a)[:, -2:])
    a[a < 0] = 0
    assert len(T.dmatrix().nonzero()) == 2
    close(run(lambda x: x.nonzero()[1], a), a.nonzero()[1])
    close(run(lambda x: T.nonzero(x, return_matrix=True), a), np.array(a.nonzero()))
    close(run(T.flatnonzero, a), np.flatnonzero(a))
    close(run(T.nonzero_values, a), a[a != 0])


@table(
    "build, reference",
    cumsum=(lambda x: T.cumsum(x, axis=1), lambda a: a.cumsum(1)),
    cumsum_flat=(extra_ops.cumsum, np.cumsum),
    cumprod=(lambda x: x.cumprod(0), lambda a: a.cumprod(0)),
    diff=(lambda x: extra_ops.diff(x, n=2), lambda a: np.diff(a, 2)),
    repeat=(lambda x: T.repeat(x, 2, axis=0), lambda a: a.repeat(2, 0)),
    repeat_each=(lambda x: T.repeat(x, x[0], axis=1), lambda a: a.repeat(a[0], 1)),
    repeat_op=(lambda x: extra_ops.RepeatOp(axis=None)(x, 2), lambda a: a.repeat(2)),
    bincount=(
        lambda x: extra_ops.bincount(x[0], weights=x[1], minlength=6),
        lambda a: np.bincount(a[0], a[1], 6),
    ),
    one_hot=(lambda x: extra_ops.to_one_hot(x[0], 5), lambda a: np.eye(5)[a[0]]),
    unique=(lambda x: extra_ops.Unique()(x), np.unique),
    unique_counts=(
        lambda x: extra_ops.Unique(return_counts=True)(x)[1],
        lambda a: np.unique(a, return_counts=True)[1],
    ),
    searchsorted=(
        lambda x: extra_ops.searchsorted(T.sort(x[0]), x[1], side="right"),
        lambda a: np.searchsorted(np.sort(a[0]), a[1], "right"),
    ),
    compress=(lambda x: extra_ops.compress(x[0], x, axis=1), lambda a: a.compress(a[0], 1)),
    fill_diagonal=(lambda x: extra_ops.fill_diagonal(x, 9), lambda a: np.where(np.eye(2, 4), 9, a)),
    unravel=(lambda x: extra_ops.unravel_index(x[1], (2, 3))[1], lambda a: a[1] % 3),
    ravel_multi=(
        lambda x: extra_ops.ravel_multi_index((x[0], x[1]), (4, 5)),
        lambda a: a[0] * 5 + a[1],
    ),
)
def test_extra_op(build, reference):
    a = np.array([[3, 0, 1, 3], [2, 4, 1, 2]])
    close(run(build, a), reference(a))

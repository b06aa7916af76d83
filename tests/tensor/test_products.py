from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kroton as kt
from kroton.errors import GraphTypeError, ShapeError
from op_tables.products_table import IDS, PRODUCTS, SIZES, operands
from support import assert_same, compile_for, evaluate, randn


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("op", "oracle", "axes"), PRODUCTS, ids=IDS)
def test_values(op, oracle, axes, dtype, backend):
    f = compile_for(op, operands(axes, SIZES[0], dtype))
    for sizes in SIZES:
        arrays = operands(axes, sizes, dtype)
        assert_same(f(*arrays), oracle(*arrays))


@pytest.mark.parametrize(("op", "oracle", "axes"), PRODUCTS, ids=IDS)
def test_derivatives(op, oracle, axes, backend):
    kt.check_grad(op, operands(axes, (2, 3, 4, 2, 3)), order=2, trials=1)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64"])
def test_integers_and_booleans(dtype, backend):
    a, b = ((randn(*shape) * 2).astype("int64").astype(dtype) for shape in [(3, 5), (5, 4)])
    got = evaluate(lambda x, y: [x @ y, kt.einsum("ij,ij->i", x, x)], [a, b])
    assert_same(got, [a @ b, np.einsum("ij,ij->i", a, a)])


def test_an_array_on_the_left():
    a, b = randn(2, 3), randn(3, 2)
    assert_same(evaluate(lambda x: a @ x, [b]), a @ b)


def test_einsum_broadcasts_declared_axes(backend):
    a, b = randn(2, 1), randn(3, 4)
    got = evaluate(lambda y: kt.einsum("ij,jk->kji", kt.constant(a), y), [b])
    assert_same(got, np.einsum("ij,jk->kji", a, b))


@st.composite
def contractions(draw):
    terms = draw(st.lists(st.text("abcde", max_size=4), min_size=1, max_size=4))
    letters = sorted(set("".join(terms)))
    result = draw(st.permutations(letters))[: draw(st.integers(0, len(letters)))]
    sizes = {letter: draw(st.integers(0, 4)) for letter in letters}
    arrays = [randn(*map(sizes.get, term), seed=i) for i, term in enumerate(terms)]
    return f"{','.join(terms)}->{''.join(result)}", arrays


@pytest.mark.parametrize(("name", "examples"), [("reference", 200), ("cpu", 30)])
def test_random_einsums(name, examples):
    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(contractions())
    def check(drawn):
        spec, arrays = drawn
        assert_same(evaluate(partial(kt.einsum, spec), arrays, name), np.einsum(spec, *arrays))

    check()


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (kt.dot, [(2, 3), (4, 2)]),
        (kt.dot, [(2, 2, 3), (1,)]),
        (kt.tensordot, [(4, 2, 3), (3, 2, 4)]),
        (kt.batched_dot, [(2, 3, 3), (3, 3, 3)]),
        (partial(kt.einsum, "ii"), [(2, 3)]),
    ],
)
def test_sizes_must_match(op, shapes, backend):
    with pytest.raises(ShapeError):
        evaluate(op, [randn(*shape) for shape in shapes])


@pytest.mark.parametrize("spec", ["ijk", "i", "ij,jk", "ij->k", "ij->ii", "i1", "i...->i", "i..j"])
def test_bad_subscripts(spec):
    with pytest.raises(ShapeError):
        kt.einsum(spec, kt.matrix())


def test_a_scalar_is_no_matrix():
    with pytest.raises(GraphTypeError, match=r"use \*"):
        kt.matrix() @ 2


@pytest.mark.parametrize("threads", [3, 7, 16])
@pytest.mark.parametrize("vectors", ["avx2", "avx512"])
def test_a_narrow_product_is_shared_by_rows_and_columns(threads, vectors):
    a, b = kt.matrix(dtype="float64"), kt.shared(randn(300, 83))
    with kt.config.change(num_threads=threads, vectors=vectors):
        f = kt.function([a], kt.tanh(a @ b / 20))
    for rows in (80, 80, 80, 1, 0, 13, 200):
        data = randn(rows, 300)
        assert_same(f(data), np.tanh(data @ b.get_value() / 20), 1e-10)

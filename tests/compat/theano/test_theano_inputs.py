"""Empty, oddly laid out and plainly wrong inputs. Each case runs in a child."""

import contextlib
import inspect
import re
import traceback
from pathlib import Path

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal
from theano.tensor.shared_randomstreams import RandomStreams
from theano.tensor.signal.pool import pool_2d

import theano
from robust_child import isolated


def variables_like(values):
    return [T.TensorType(str(a.dtype), (False,) * a.ndim)() for a in values]


def compile_for(values, build):
    inputs = variables_like(values)
    return theano.function(inputs, build(*inputs))


# Zero-size arrays. A family is: input shapes, symbolic outputs, NumPy outputs.

EMPTY_FAMILIES = {
    "elementwise": (
        [(0, 3), (3,)],
        lambda m, v: [T.exp(m) * v, m > v, m.astype("int32")],
        lambda m, v: [np.exp(m) * v, m > v, m.astype("int32")],
    ),
    "reductions": (
        [(0, 3)],
        lambda m: [m.sum(), m.sum(0), m.prod(0), m.max(1), m.argmax(1), m.all(0)],
        lambda m: [m.sum(), m.sum(0), m.prod(0), m.max(1), m.argmax(1), m.all(0)],
    ),
    "products": (
        [(0, 3), (3, 2), (0,), (2, 4, 0)],
        lambda m, w, v, t: [
            T.dot(m, w),
            T.dot(m.T, m),
            T.dot(v, v),
            T.outer(v, w[0]),
            T.batched_dot(t, t.dimshuffle(0, 2, 1)),
        ],
        lambda m, w, v, t: [np.zeros(shape) for shape in [(0, 2), (3, 3), (), (0, 2), (2, 4, 4)]],
    ),
    "shapes": (
        [(0, 3), (2, 3)],
        lambda m, w: [
            m.T,
            m.flatten(),
            m.reshape((3, 0, 5)),
            T.concatenate([m, w, m]),
            T.stack([m, m]),
            T.tile(m, (2, 2)),
            T.repeat(m, 2, axis=1),
        ],
        lambda m, w: [
            m.T,
            m.flatten(),
            m.reshape((3, 0, 5)),
            w,
            np.stack([m, m]),
            np.tile(m, (2, 2)),
            np.repeat(m, 2, axis=1),
        ],
    ),
    "indexing": (
        [(4, 3), (0, 3)],
        lambda w, m: [
            w[3:1],
            m[::-1, 1],
            w[T.arange(m.shape[0])],
            T.set_subtensor(w[2:2], m),
            T.inc_subtensor(w[T.arange(m.shape[0])], m),
            w[(w > 100).nonzero()],
        ],
        lambda w, m: [w[3:1], m[::-1, 1], m, w, w, w[w > 100]],
    ),
    "ordering": (
        [(0, 3)],
        lambda m: [T.sort(m, 0), T.argsort(m, 1), T.cumsum(m, 0), T.cumprod(m)],
        lambda m: [np.sort(m, 0), np.argsort(m, 1), np.cumsum(m, 0), np.cumprod(m)],
    ),
    "creation": (
        [(0,)],
        lambda v: [T.ones((v.size, 2)), T.eye(v.size), T.arange(3, v.size)],
        lambda v: [np.ones((0, 2)), np.eye(0), np.arange(3, 0)],
    ),
    "softmax": (
        [(0, 3)],
        lambda m: [T.nnet.softmax(m), T.nnet.logsoftmax(m)],
        lambda m: [m, m],
    ),
    "images": (
        [(0, 2, 6, 6), (3, 2, 3, 3)],
        lambda x, k: [T.nnet.conv2d(x, k), pool_2d(x, (2, 2), ignore_border=True)],
        lambda x, k: [np.zeros((0, 3, 4, 4)), np.zeros((0, 2, 3, 3))],
    ),
    "gradients": (
        [(0, 3), (3, 2), (2,)],
        lambda x, w, b: theano.grad(T.tanh(T.dot(x, w) + b).sum(), [x, w, b]),
        lambda x, w, b: [x, 0 * w, 0 * b],
    ),
    "random": (
        [(0, 3)],
        lambda m: [RandomStreams(1).normal(m.shape, ndim=2)],
        lambda m: [m],
    ),
}


@pytest.mark.parametrize("family", EMPTY_FAMILIES)
@isolated
def test_zero_size_arrays(family):
    shapes, symbolic, reference = EMPTY_FAMILIES[family]
    values = [np.arange(1.0, np.prod(shape) + 1).reshape(shape) for shape in shapes]
    results, expected = compile_for(values, symbolic)(*values), reference(*values)
    assert len(results) == len(expected)
    for number, got in enumerate(results):
        assert got.shape == np.shape(expected[number]), (number, got.shape)
        assert_array_equal(got, expected[number], err_msg=f"output {number}")


@pytest.mark.parametrize("length_from", ["n_steps", "sequence"])
@isolated
def test_scan_of_no_steps_gives_no_rows(length_from):
    """Aesara issue 659."""
    items, start = T.dmatrix("items"), T.dvector("start")
    if length_from == "n_steps":
        rows, _ = theano.scan(lambda h: h + 1, None, [start], n_steps=items.shape[0])
    else:
        rows, _ = theano.scan(lambda item, h: h + item, [items], [start])
    f = theano.function([items, start], rows)
    assert f(np.ones((0, 3)), np.zeros(3)).shape == (0, 3)
    assert_array_equal(f(np.ones((2, 3)), np.zeros(3)), [[1, 1, 1], [2, 2, 2]])


# Memory layouts. Each keeps the values and changes how they are stored.


def strided(a):
    roomy = np.full([3 * size for size in a.shape], -99, dtype=a.dtype)
    view = roomy[(slice(1, None, 3),) * a.ndim]
    view[...] = a
    return view


def read_only(a):
    return np.frombuffer(a.tobytes(), dtype=a.dtype).reshape(a.shape)


LAYOUTS = {
    "strided": strided,
    "negative_strides": lambda a: np.flip(np.flip(a).copy()),
    "read_only": read_only,
    "fortran": lambda a: np.array(a, order="F"),
    "byte_swapped": lambda a: a.astype(a.dtype.newbyteorder()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@isolated
def test_input_layouts(layout):
    rng = np.random.RandomState(0)
    values = [rng.randn(19, 13), rng.randn(13), rng.randint(-19, 19, 7).astype("int64")]
    f = compile_for(
        values,
        lambda m, v, rows: [
            T.exp(m) * v,
            m.sum(0),
            T.dot(m, v),
            T.dot(m.T, m),
            m.flatten(),
            m[rows],
            T.inc_subtensor(m[2], v),
            theano.scan(lambda row, h: h + row, [m], [v])[0],
        ],
    )
    m, v, rows = values
    bumped = m.copy()
    bumped[2] += v
    expected = [np.exp(m) * v, m.sum(0), m @ v, m.T @ m, m.ravel(), m[rows], bumped]
    expected.append(v + np.cumsum(m, axis=0))
    odd = [LAYOUTS[layout](a) for a in values]
    for arguments in (values, odd, [odd[0], v, rows], values):
        for number, got in enumerate(f(*arguments)):
            assert_allclose(got, expected[number], atol=1e-12, err_msg=str(number))
    for number, argument in enumerate(odd):
        assert_array_equal(argument, values[number])


# Wrong inputs raise, and the function still works afterwards.


def rows_where(m, rows, new):
    return np.where(np.isin(np.arange(len(m)), rows % len(m))[:, None], new, m)


INDEXING = {  # Symbolic, then NumPy.
    "scalar": (lambda m, i: m[i[0]], lambda m, i: m[i[0]]),
    "rows": (lambda m, i: m[i], lambda m, i: m[i]),
    "pairs": (lambda m, i: m[i, i], lambda m, i: m[i, i]),
    "fused_gather": (lambda m, i: T.exp(m[i]).sum(), lambda m, i: np.exp(m[i]).sum()),
    "set_row": (lambda m, i: T.set_subtensor(m[i[0]], 1.0), lambda m, i: rows_where(m, i[0], 1)),
    "increment_rows": (
        lambda m, i: T.inc_subtensor(m[i], 1.0),
        lambda m, i: rows_where(m, i, m + 1),
    ),
}


@pytest.mark.parametrize("kind", INDEXING)
@isolated
def test_index_out_of_range(kind):
    symbolic, reference = INDEXING[kind]
    m, good = np.arange(16.0).reshape(4, 4) / 8, np.array([-4, 3], dtype="int64")
    expected = np.array(reference(m, good))
    f = compile_for([m, good], symbolic)
    for bad in (4, -5, 2**32, 2**62, -(2**63)):
        with pytest.raises(IndexError):
            f(m, np.array([bad, 0], dtype="int64"))
        assert_allclose(f(m, good), expected, rtol=1e-12, err_msg=f"after {bad}")


MISMATCHES = {  # Symbolic, NumPy, a shape of `b` that fits a (3, 4) `a`, shapes that do not.
    "elementwise": (
        lambda a, b: T.exp(a) + b,
        lambda a, b: np.exp(a) + b,
        (3, 4),
        [(3, 5), (2, 4), (0, 4)],
    ),
    "dot": (lambda a, b: T.dot(a, b), np.dot, (4, 2), [(3, 2), (400_000, 2), (0, 2)]),
    "concatenate": (
        lambda a, b: T.concatenate([a, b]),
        lambda a, b: np.concatenate([a, b]),
        (2, 4),
        [(2, 3), (2, 9000)],
    ),
    "reshape": (
        lambda a, b: a.reshape(b.shape),
        lambda a, b: a.reshape(b.shape),
        (6, 2),
        [(5, 2), (900, 900)],
    ),
    "set_block": (
        lambda a, b: T.set_subtensor(a[:2], b),
        lambda a, b: np.concatenate([b, a[2:]]),
        (2, 4),
        [(3, 4), (2, 9000)],
    ),
    "max_of_nothing": (lambda a, b: a + b.max(), lambda a, b: a + b.max(), (2, 2), [(0, 2)]),
}


@pytest.mark.parametrize("kind", MISMATCHES)
@isolated
def test_mismatched_shapes(kind):
    symbolic, reference, good, bad_shapes = MISMATCHES[kind]
    a, b = np.arange(12.0).reshape(3, 4), np.ones(good)
    expected = np.array(reference(a, b))
    f = compile_for([a, b], symbolic)
    for shape in bad_shapes:
        with pytest.raises(ValueError):
            f(a, np.ones(shape))
        assert_allclose(f(a, b), expected, rtol=1e-12, err_msg=f"after {shape}")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("fault", ["by_zero", "lowest_by_minus_one"])
@isolated
def test_integer_division_never_traps(fault, dtype):
    """Either an ArithmeticError or NumPy's value will do."""
    a, b = T.vector("a", dtype=dtype), T.vector("b", dtype=dtype)
    lowest = np.iinfo(dtype).min
    top, bottom, quotient = (7, 0, 0) if fault == "by_zero" else (lowest, -1, lowest)
    for output, expected, usual in [(a // b, quotient, -4), (a % b, 0, 1)]:
        f = theano.function([a, b], output)
        for size in (1, 300_000):
            with contextlib.suppress(ArithmeticError):
                got = f(np.full(size, top, dtype), np.full(size, bottom, dtype))
                assert_array_equal(got, np.full(size, expected, dtype))
        assert f(np.array([-7], dtype), np.array([2], dtype)).tolist() == [usual]


@isolated
def test_absurd_allocation_raises():
    rows, columns, fill = T.lscalar("rows"), T.lscalar("columns"), T.dscalar("fill")
    f = theano.function([fill, rows, columns], T.alloc(fill, rows, columns))
    # Larger than any address space; bytes overflow; elements overflow; negative.
    for shape in [(2**28, 2**28), (2**31, 2**30), (2**32, 2**32), (-1, 4)]:
        with pytest.raises((MemoryError, ValueError)):
            f(1.0, *shape)
    assert_array_equal(f(2.0, 2, 3), np.full((2, 3), 2.0))


@isolated
def test_failed_call_leaves_shared_variables_untouched():
    weights, steps = theano.shared(np.arange(5.0)), theano.shared(np.int64(0))
    change, pick = T.dvector("change"), T.lscalar("pick")
    moved = weights + change
    updates = [(steps, steps + 1), (weights, moved)]
    f = theano.function([change, pick], moved[pick], updates=updates)
    for error, arguments in [
        (TypeError, (np.ones((5, 1)), 0)),
        (ValueError, (np.ones(4), 0)),
        (IndexError, (np.ones(5), 5)),
    ]:
        with pytest.raises(error):
            f(*arguments)
        assert_array_equal(weights.get_value(), np.arange(5.0), err_msg=str(error))
        assert steps.get_value() == 0, error
    assert f(np.ones(5), 4) == 5
    assert steps.get_value() == 1


@pytest.mark.parametrize("operation", ["add", "dot"])
@isolated
def test_shape_error_names_the_line_that_built_the_operation(operation):
    a, b = T.dmatrix("a"), T.dmatrix("b")
    hidden = T.tanh(a) * 2
    line = inspect.currentframe().f_lineno + 1
    joined = hidden + b if operation == "add" else T.dot(hidden, b)
    cost = T.exp(joined * 3).sum()
    f = theano.function([a, b], cost)
    with pytest.raises(ValueError) as caught:
        f(np.ones((17, 23)), np.ones((17, 29)))
    text = "".join(traceback.format_exception_only(caught.type, caught.value))
    assert re.search(rf"{re.escape(Path(__file__).name)}\D{{1,12}}{line}\b", text), text
    assert re.search(r"\b23\b", text), text


@isolated
def test_product_over_an_empty_inner_axis_is_zero():
    """Theano issue 3217: the output was never written."""
    m, v, n = T.dmatrix("m"), T.dvector("v"), T.dmatrix("n")
    f = theano.function([m, v, n], [T.dot(m, v), T.dot(m, n)])
    for _ in range(3):
        f(np.full((7, 2), np.nan), np.ones(2), np.ones((2, 3)))
        vector, matrix = f(np.ones((7, 0)), np.ones(0), np.ones((0, 3)))
        assert vector.tolist() == [0] * 7
        assert matrix.tolist() == [[0] * 3] * 7

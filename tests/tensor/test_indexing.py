import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import kroton as kt
from kroton.core.traversal import toposort
from kroton.errors import BoundsError, GraphTypeError, ShapeError
from kroton.ops.search import Nonzero
from op_tables.indexing_table import INDICES
from support import assert_same, compile_for, evaluate, randn


def check_reading_and_writing(a, index):
    def build(x, y):
        return [x[index], kt.set_subtensor(x[index], 7), kt.inc_subtensor(x[index], y)]

    step, written, added = randn(*a[index].shape, seed=1), a.copy(), a.copy()
    written[index] = 7
    np.add.at(added.reshape(-1), np.arange(a.size).reshape(a.shape)[index], step)
    assert_same(evaluate(build, [a, step]), [a[index], written, added])


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_reading_and_writing(index, backend):
    check_reading_and_writing(randn(3, 4, 5), index)


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_derivatives(index, backend):
    def build(x, y):
        return kt.inc_subtensor(x[index], y * x[index]) * kt.set_subtensor(x[index], y.sum())

    a = randn(3, 4, 5)
    kt.check_grad(build, [a, randn(*a[index].shape)], order=2, trials=1)


@st.composite
def subscripts(draw):
    shape = draw(arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=4))
    count, items = draw(st.integers(0, 3)), []
    for size in shape:
        kinds = [st.slices(size + 2)]
        if size:
            positions = st.integers(-size, size - 1)
            index_shapes = st.sampled_from([(count,), (2, 1)])
            kinds += [positions, arrays.arrays("int32", index_shapes, elements=positions)]
        items += [None] * draw(st.integers(0, 1)) + [draw(st.one_of(kinds))]
    start = draw(st.integers(0, len(items)))
    if draw(st.booleans()):
        items[start : draw(st.integers(start, len(items)))] = [...]
    return shape, tuple(items)


@pytest.mark.parametrize(("name", "examples"), [("reference", 300), ("cpu", 30)])
def test_random_subscripts(name, examples):
    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(subscripts())
    def check(drawn):
        shape, index = drawn
        with kt.config.change(backend=name):
            check_reading_and_writing(randn(*shape), index)

    check()


def test_symbolic_bounds_and_steps(backend):
    f = compile_for(lambda x, i, j, k: [x[i:j:k], x[i:], x[:j], x[::k]], [randn(1), 0, 0, 1])
    bounds = (-(2**63), -7, -2, 0, 1, 3, 2**63 - 1)
    for a in (randn(0), randn(1), randn(5)):
        for i, j, k in ((i, j, k) for i in bounds for j in bounds for k in (-(2**63), -2, 1, 3)):
            assert_same(f(a, i, j, k), [a[i:j:k], a[i:], a[:j], a[::k]])
    with pytest.raises(ShapeError, match="step cannot be zero"):
        f(a, 0, 1, 0)


def test_symbolic_positions_and_masks(backend):
    def build(m, x, i, rows):
        picks = [x[i, -i], x[m.arange(x.shape[0]), rows], x[rows.reshape(2, 3), 1:], x[[i, 0]]]
        return [*picks, x[x > 0], x[x[:, 0] > 99], x[:, x[0] < 0], x[x[:, 0].argmax()]]

    values = [randn(6, 4), np.array(2, "int8"), np.array([3, 0, -1, 1, 1, 2], "int32")]
    assert_same(evaluate(lambda *xs: build(kt, *xs), values), build(np, *values))


def test_a_list_of_slices_is_a_tuple():
    a = randn(3, 4)
    assert_same(evaluate(lambda x: x[[slice(1, None), 2]], [a]), a[1:, 2])


def test_taking(backend):
    def build(m, x, i):
        modes = [m.take(x, 3 * i, 1, mode=mode) for mode in ("wrap", "clip")]
        lines = [m.take_along_axis(x, i, 1), m.take_along_axis(x, i[0], None)]
        return [m.take(x, i), m.take(x, i, -1), x.take(i[0, 0], 1), *modes, *lines]

    values = [randn(2, 4), np.array([[3, 0, -1], [1, 1, -4]])]
    assert_same(evaluate(lambda *xs: build(kt, *xs), values), build(np, *values))


def test_the_last_write_to_a_position_wins(backend):
    got = evaluate(lambda x, y: kt.set_subtensor(x[[1, 1, 1]], y), [np.zeros(2), np.arange(3.0)])
    assert_same(got, np.array([0.0, 2]))


def test_a_scalar_written_through_a_mask_needs_no_search():
    x = kt.matrix()
    cleared = kt.set_subtensor(x[x < 0], 0)
    assert not any(isinstance(node.op, Nonzero) for node in toposort([cleared]))
    assert cleared.eval({x: [[1, -2]]}).tolist() == [[1, 0]]


def test_separate_subscripts_are_not_confused_with_one():
    x, a = kt.matrix(dtype="float64"), randn(3, 4)
    assert kt.set_subtensor(x[1:, [0]], 0).eval({x: a}).shape == (3, 4)
    assert kt.set_subtensor(x[1:][:, [0]], 0).eval({x: a}).shape == (2, 4)
    assert kt.set_subtensor(x.T[[0]], 0).eval({x: a}).shape == (4, 3)
    assert kt.set_subtensor(x.shape[0], 9).eval({x: a}).tolist() == [9, 4]


def test_a_subscript_can_be_updated_after_cloning_and_pickling():
    x, z, a = kt.matrix(dtype="float64"), kt.matrix(dtype="float64"), randn(3, 4)
    want = a.copy()
    want[1:, [0, 2]] = 5
    part = x[1:, [0, 2]]
    for source, copy in [(z, kt.clone(part, {x: z})), pickle.loads(pickle.dumps((x, part)))]:
        assert_same(kt.set_subtensor(copy, 5).eval({source: a}), want)


@pytest.mark.parametrize("build", [lambda x, i: x[i[0]], lambda x, i: x[i], lambda x, i: x[:, i]])
def test_a_position_out_of_range(build, backend):
    f = compile_for(build, [randn(3, 3), np.array([0])])
    for bad in (3, -4, 2**40):
        with pytest.raises(BoundsError, match=f"index {bad} is out of range"):
            f(randn(3, 3), [bad])


@pytest.mark.parametrize("use", [lambda part: part, lambda part: kt.set_subtensor(part, 0)])
def test_a_mask_must_fit(use, backend):
    with pytest.raises(ShapeError, match="2 entries for axis 0, whose size is 3"):
        evaluate(lambda x, mask: use(x[mask]), [randn(3), np.array([True, False])])


def test_a_mask_with_no_axes_adds_one():
    found = evaluate(lambda x, keep: x[keep], [np.float32([1, 2]), np.array(True)])
    assert found.tolist() == [[1, 2]]


@pytest.mark.parametrize("shape", [(), (2, 3)])
@pytest.mark.parametrize("keep", [False, True])
def test_reading_and_writing_through_a_symbolic_mask_with_no_axes(shape, keep, backend):
    def build(x, keep):
        part = x[..., keep]
        slope = kt.grad(part.sum(), x)
        return [part, kt.set_subtensor(part, 7), kt.inc_subtensor(x[keep], x[keep]), slope]

    a = randn(*shape)
    expected = [a[..., keep], np.where(keep, 7, a), a + keep * a, np.full(shape, float(keep))]
    assert_same(evaluate(build, [a, np.array(keep)]), expected)


X = kt.matrix("x")
MISTAKES = {
    "too_many": (lambda: X[0, 0, 0], BoundsError, "too many"),
    "ellipses": (lambda: X[..., 0, ...], BoundsError, "one ellipsis"),
    "known_size": (lambda: X.shape[2], BoundsError, "index 2 is out of range"),
    "float": (lambda: X[kt.vector()], GraphTypeError, "cannot index"),
    "float_bound": (lambda: X[:1.5], GraphTypeError, "integer"),
    "boolean": (lambda: kt.take(X, True), GraphTypeError, "cannot index"),
    "assignment": (lambda: X.__setitem__(0, 1), GraphTypeError, "set_subtensor"),
    "no_subscript": (lambda: kt.set_subtensor(X + 1, 0), GraphTypeError, "not a subscript"),
    "rank": (lambda: kt.set_subtensor(X[0], X), GraphTypeError, "too many axes"),
    "lost_fraction": (lambda: kt.inc_subtensor(kt.arange(3)[0], 0.5), GraphTypeError, "cast"),
}


@pytest.mark.parametrize(("build", "error", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_a_negative_label_does_not_count_from_the_end(backend):
    f = compile_for(lambda labels: kt.one_hot(labels, 3), [np.array([0])])
    assert f([2]).tolist() == [[0, 0, 1]]
    with pytest.raises(BoundsError, match="-1 is out of range"):
        f([0, -1])


def test_elements_are_added_at_positions_from_either_end(backend):
    x, i = kt.vector(), kt.vector(dtype="int8")
    f = kt.function([x, i], kt.inc_subtensor(x[i], 1))
    assert f([0, 0, 0], [2, -3, -1, 0]).tolist() == [2, 0, 2]
    assert f([7], np.zeros(0, "int8")) == [7] and f([], np.zeros(0, "int8")).size == 0
    for values, positions, wrong in ([0, 0], [1, 2], 2), ([0, 0], [0, -3], -3), ([], [0], 0):
        with pytest.raises(IndexError, match=f"index {wrong} is out of range"):
            f(values, positions)

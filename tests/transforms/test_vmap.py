import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kroton as kt
from kroton.core.traversal import toposort
from kroton.errors import (
    ArgumentError,
    BoundsError,
    CheckError,
    GraphTypeError,
    ShapeError,
    UnsupportedError,
)
from kroton.random.host import NumPyStream
from kroton.tensor.elementwise import require
from kroton.transforms.autodiff.custom import with_gradient
from support import assert_same, compile_for, evaluate, randn
from vmap_support import check_against_loop, mixes, operations, with_gradients


@pytest.fixture(autouse=True)
def _on_the_reference():
    with kt.config.change(backend="reference"):
        yield


def check_every_mix(build, batches, natively=True):
    """On the reference, and natively with everything mapped."""
    for axes in mixes(len(batches)):
        check_against_loop(build, batches, axes, gradients=True)
    if natively:
        check_against_loop(build, batches, backend="cpu", gradients=True)


def test_axes_and_nested_values():
    def one(pair, table, nothing, *, scale):
        assert nothing is None
        y = scale * pair[0] * pair[1] + table["offset"]
        return {"y": y, "parts": (y.sum(), table["offset"], None), "length": y.shape[0]}

    def build(a, b, c):
        in_axes = ([1, -1], {"offset": None}, 0)
        mapped = kt.vmap(one, in_axes, {"y": -1, "parts": 0, "length": None})
        found = mapped((a, b), {"offset": c}, None, scale=2)
        assert found["parts"][2] is None
        return [found["y"], *found["parts"][:2], found["length"]]

    a, b, c = randn(2, 3), randn(3), randn(2)
    y = 2 * a * b + c[:, None]
    assert_same(evaluate(build, [a, b, c]), [y, y.sum(0), np.tile(c, (3, 1)), np.int64(2)])


def test_vmap_within_vmap_with_closures():
    w = kt.shared(randn(3))

    def build(xs, ys):
        table = kt.vmap(lambda x: kt.vmap(lambda y: ((x - y) ** 2) @ w)(ys))(xs)
        return [table, kt.grad(table.sum(), w)]

    xs, ys = randn(4, 3), randn(2, 3)
    squares = (xs[:, None] - ys) ** 2
    assert_same(evaluate(build, [xs, ys]), [squares @ w.get_value(), squares.sum((0, 1))])


def test_any_number_of_examples(backend):
    def one(image, filters):
        y = kt.conv(image, filters).reshape(-1, 2) @ filters[0, :, :2]
        return kt.while_loop(lambda y: abs(y).sum() < 50, lambda y: 2 * y, y)

    f = compile_for(kt.vmap(one, (0, None)), [randn(1, 1, 2, 4), randn(2, 2, 3)])
    whole = f(randn(3, 1, 2, 4), randn(2, 2, 3))
    for count in (0, 1):
        assert_same(f(randn(3, 1, 2, 4)[:count], randn(2, 2, 3)), whole[:count])


@pytest.mark.parametrize("count", [1, 3])
def test_known_sizes_stay_known(count):
    xs = kt.placeholder(shape=(count, 1, 4))
    found = kt.vmap(lambda x: kt.scan(lambda c, row: (c + row, None), x[0], x)[0].reshape(1, 4))(xs)
    assert found.static_shape == (count, 1, 4)
    assert_array_equal(
        found.eval({xs: np.ones((count, 1, 4), "float32")}), np.full((count, 1, 4), 2)
    )


SLICES = {
    "index": lambda x, i: x[i, 1:],
    "window": lambda x, i: x[::2, i + 2 : i + 4],
    "backwards": lambda x, i: x[i, i + 4 : i + 2 : -1],
    "step": lambda x, i: x[:, :: 2 * (i > 0) - 1],
    "arrays": lambda x, i: x[kt.stack([i, i, 0]), [1, 1, 2]],
}


@pytest.mark.parametrize("name", SLICES)
def test_mapped_subscripts(name):
    def build(x, i, y):
        part = SLICES[name](x, i)
        return part, kt.set_subtensor(part, y), kt.inc_subtensor(part, y * part)

    batches = [randn(3, 3, 7), np.array([2, -1, 0]), randn(3)]
    for axes in mixes(3):
        check_against_loop(build, batches, axes, gradients=True)
    if name == "window":
        check_against_loop(build, batches, backend="cpu")


def recurrence(h, xs, w, reverse=False):
    def step(state, x):
        h, lagged, count = state
        return (kt.tanh(h @ w + x), h, count + 1), (lagged * x[count % 2], count)

    (h, lagged, _), (ys, counts) = kt.scan(step, (h, kt.zeros_like(h), 0), xs, reverse=reverse)
    return h, lagged, ys, counts


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse):
    batches = [randn(3, 2), randn(3, 4, 2), randn(3, 2, 2)]
    check_every_mix(lambda *xs: recurrence(*xs, reverse), batches, natively=reverse)


def test_a_loop_and_its_gradient_still_share_their_forward_pass():
    def slope(h, xs, w):
        last = recurrence(h, xs, w)[0]
        return kt.grad((last**2).sum(), w)

    found = kt.vmap(slope, (0, 0, None))(kt.matrix(), kt.tensor3(), kt.matrix())
    loops = [node for node in toposort([found]) if hasattr(node.op, "body")]
    assert (len(loops), len({(node.op.body, *node.inputs) for node in loops})) == (3, 2)


def root(a, tolerance):
    return kt.while_loop(lambda r: abs(r * r - a) > tolerance, lambda r: (r + a / r) / 2, a)


def test_while_loops_of_different_lengths():
    batches = [np.array([1.0, 4, 900]), np.array([0.1, 1e-3, 1])]
    check_every_mix(root, batches)
    assert operations(kt.vmap(root), batches).count("Scan") == 1
    check_against_loop(lambda a, t: kt.grad(kt.grad(root(a, t), a), a), batches)


def test_an_example_that_has_finished_takes_no_more_steps():
    def climb(x, limit):  # One more step would index beyond the end.
        def step(state):
            return state[0] + 1, state[1] * kt.sqrt(x[state[0]]) + kt.arange(state[0]).sum()

        return kt.while_loop(lambda s: s[0] < limit, step, (0, x.sum()))

    x = np.array([[4.0, -1, -1], [1, 2, 3], [-1, -1, -1]])
    check_against_loop(climb, [x, np.array([1, 3, 0])], backend="cpu", gradients=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_with_a_mapped_length(reverse):
    def power(x, n):
        return kt.scan(lambda p, _: (kt.sin(p) * x, None), x, length=n, reverse=reverse)[0]

    check_against_loop(power, [randn(3, 2), np.array([2, 0, 5])], gradients=True)
    with pytest.raises(CheckError, match="fewer than 0"):
        evaluate(kt.vmap(power), [randn(2, 2), np.array([2, -1])])


def test_the_rows_of_a_loop_that_stops():
    def totals(xs):
        return kt.scan(lambda t, x: (t + x, t * x), 0, xs, until=lambda t: t > 2)[1]

    batch = np.array([[1.0, 2, 3], [3, 1, 1], [0.5, 0.5, 0.5]])
    check_against_loop(lambda xs: totals(xs)[-1] + totals(xs).sum(), [batch], gradients=True)
    with pytest.raises(UnsupportedError, match="stacked rows"):
        kt.vmap(totals)(kt.matrix())


def guarded(x, i):
    inner = kt.ifelse(x[i] > 0, kt.sqrt(x[i]) * x, -x)
    return kt.ifelse(i < x.shape[0], inner, x / (i - 1))


@pytest.mark.parametrize("positions", [[1, 7, 1, 0], [5, 6, 7, 8], [1, 1, 1, 1]], ids=str)
def test_a_side_cannot_fail_for_the_examples_that_skip_it(positions, backend):
    batches = [np.array([[1.0, 4], [-1, 2], [3, -9], [0, 5]]), np.array(positions)]
    for axes in mixes(2) if backend == "reference" else [(0, 0)]:
        check_against_loop(guarded, batches, axes, gradients=True)


def test_the_sides_of_a_branch_need_one_size_only_if_both_are_taken(backend):
    f = compile_for(kt.vmap(lambda x: kt.ifelse(x[0] > 0, x, x[1:])), [randn(2, 2)])
    assert_array_equal(f([[1, 2], [3, 4]]), [[1, 2], [3, 4]])
    assert_array_equal(f([[-1, 2], [-3, 4]]), [[2], [4]])
    with pytest.raises(ShapeError, match="sides have sizes 2 and 1"):
        f([[1, 2], [-3, 4]])


def test_where_keeps_the_nan_of_a_shared_value_out_of_its_gradient():
    def build(x, w):
        return kt.where((w > 0) & (x > 0), kt.sqrt(w), x)

    batches = [np.array([[1.0, 2], [-3, 4]]), np.array([[4.0, -1]] * 2)]
    check_against_loop(build, batches, (0, None), gradients=True)
    assert_array_equal(evaluate(with_gradients(build), [batches[0], batches[1][0]])[-1][1], 0)


def unit_gradient(x, w):
    return with_gradient(x * w, [x, w], lambda g, y, x, w: [g / kt.norm(g), g * y.sum()])


def wrapped(**overrides):
    x, w = (kt.vector(dtype="float64") for _ in range(2))
    return kt.OpFromGraph([x, w], [kt.sin(x) * (x @ w), w * 2], **overrides)


class Cube(kt.Op):
    __props__ = ()

    def make_node(self, x):
        return kt.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] ** 3 - inputs[0][0]

    def grad(self, inputs, output_grads):
        (x,), (g,) = inputs, output_grads
        return [kt.inc_subtensor((3 * x**2 * g)[0], -g.sum())]


WRAPPERS = {
    "with_gradient": unit_gradient,
    "plain": wrapped(),
    "overridden": wrapped(lop_overrides=lambda xs, ys, gs: [gs[0] / gs[0].max(), ys[0] * gs[1]]),
    "pattern": wrapped(connection_pattern=[[True, False], [False, True]]),
    "clipped": lambda x, w: kt.grad_clip(x * w, -0.1, 0.1),
    "users": lambda x, w: Cube()(x) * w,
    "sparse": lambda x, w: kt.sparse.from_dense(kt.outer(x, w)) @ w,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_derivatives_are_those_of_each_example(name):
    build, batches = WRAPPERS[name], [randn(3, 2), randn(3, 2, seed=1)]
    for axes in mixes(2):
        check_against_loop(build, batches, axes, gradients=True)
    twice = kt.vmap(build, (0, None))
    check_against_loop(twice, [randn(2, 3, 2), randn(2, 2)], gradients=True)
    if name in ("overridden", "users"):
        check_against_loop(build, batches, backend="cpu", gradients=True)


def test_forward_derivatives_and_pickles():
    op = wrapped(rop_overrides=wrapped_tangents())

    def tangent(function, x, w):
        return kt.Rop(function(x, w)[0], [x, w], [x * x, -w])

    xs, w = kt.matrix(dtype="float64"), kt.vector(dtype="float64")
    inside = kt.vmap(lambda x, w: tangent(op, x, w), (0, None))(xs, w)
    f = kt.function([xs, w], [inside, tangent(kt.vmap(op, (0, None)), xs, w)])
    x, w = randn(3, 2), randn(2)
    want = x * x * -w.sum()
    assert_same(pickle.loads(pickle.dumps(f))(x, w), [want, want])


def wrapped_tangents():
    x, w, dx, dw = (kt.vector(dtype="float64") for _ in range(4))
    return kt.OpFromGraph([x, w, dx, dw], [dx * dw.sum(), dw])


@pytest.mark.parametrize("stream", [kt.RandomStream, NumPyStream])
def test_draws_differ_between_examples_and_calls(stream, backend):
    rng, xs = stream(0), kt.matrix("xs")
    outside = rng.uniform(())

    def one(x):
        noise = rng.uniform(x.shape)
        steps = kt.scan(lambda c, _: (c, rng.uniform(())), 0, length=2)[1]
        return (noise * x).sum(), noise, steps, outside

    costs, noise, steps, same = kt.vmap(one)(xs)
    f = kt.function([xs], [noise, steps, same, kt.grad(costs.sum(), xs)])
    calls = [f(np.ones((3, 2), "float32")) for _ in range(2)]
    assert len(np.unique([call[:2] for call in calls])) == 24
    for noise, _, same, slopes in calls:
        assert len(set(same)) == 1
        assert_array_equal(slopes, noise)


def test_draws_in_nested_maps_and_loops_are_those_of_scan():
    def draws(outer, inner):
        rng = kt.RandomStream(1)
        return outer(lambda: inner(lambda: rng.normal((2,)))).eval()

    def mapped(draw):
        return kt.vmap(draw, axis_size=3)()

    def looped(draw):
        return kt.scan(lambda c, _: (c, draw()), 0, length=3)[1]

    want = draws(looped, looped)
    assert len(np.unique(want)) == 18
    for outer, inner in (mapped, mapped), (mapped, looped), (looped, mapped):
        assert_array_equal(draws(outer, inner), want)


def per_example_gradients(model, params, batches):
    def slopes(x, label):
        return kt.grad(kt.cross_entropy(model(x), label[None]).sum(), params)

    check_against_loop(slopes, batches, backend="cpu")
    return operations(kt.vmap(slopes), batches)


def test_per_example_gradients_of_a_convnet():
    shapes = [(4, 2, 3, 3), (4, 2, 2, 2), (16, 3), (3,)]
    first, second, w, b = params = [kt.shared(randn(*shape) / 3) for shape in shapes]

    def model(image):
        hidden = kt.max_pool(kt.relu(kt.conv(image[None], first, padding=1)), (2, 2))
        return kt.tanh(kt.conv(hidden, second, stride=2, groups=2)).reshape(1, -1) @ w + b

    used = per_example_gradients(model, params, [randn(5, 2, 8, 8), np.array([0, 2, 1, 1, 0])])
    assert "Scan" not in used
    assert used.count("Conv") == 3


def test_per_example_gradients_of_an_lstm():
    shapes = [(6, 3), (3, 16), (4, 16), (16,), (4, 3)]
    table, u, v, b, w = params = [kt.shared(randn(*shape) / 2) for shape in shapes]

    def step(state, x):
        i, f, o, g = kt.split(x @ u + state[0] @ v + b, 4)
        cell = kt.sigmoid(f) * state[1] + kt.sigmoid(i) * kt.tanh(g)
        return (kt.sigmoid(o) * kt.tanh(cell), cell), None

    def model(tokens):
        (hidden, _), _ = kt.scan(step, (kt.zeros(4, "float64"),) * 2, table[tokens])
        return hidden[None] @ w

    tokens = np.random.default_rng(0).integers(6, size=(5, 7))
    used = per_example_gradients(model, params, [tokens, np.array([0, 2, 1, 1, 0])])
    assert used.count("Scan") == 3  # Forwards, its twin, and backwards.


def test_checks_hold_for_every_example(backend):
    f = compile_for(
        kt.vmap(lambda x, i: require(x, x[0] > 0, "not positive")[i]), [randn(2, 2), [0, 0]]
    )
    assert_array_equal(f([[1, 2], [3, 4]], [1, -2]), [2, 3])
    with pytest.raises(CheckError, match="not positive"):
        f([[1, 2], [-3, 4]], [1, 0])
    with pytest.raises(BoundsError, match="index 2"):
        f([[1, 2], [3, 4]], [2, 0])
    with pytest.raises(ShapeError, match=r"args\[1\] has 3 examples, but args\[0\] has 2"):
        f([[1, 2], [3, 4]], [0, 0, 0])


@pytest.mark.parametrize(
    "build", [lambda x: x[x > 0], kt.unique, lambda x: kt.arange(kt.argmax(x)), kt.nonzero]
)
def test_shapes_that_depend_on_values_are_refused(build):
    with pytest.raises(UnsupportedError, match=r"(?s)shape depends on the values.*test_vmap.py"):
        kt.vmap(build)(kt.matrix())


def test_slices_of_different_lengths_are_refused():
    with pytest.raises(CheckError, match="length differs between the examples"):
        evaluate(kt.vmap(lambda x, n: x[:n].sum()), [randn(2, 3), np.array([1, 2])])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: kt.vmap(x), ArgumentError, "takes a function"),
        (lambda x: kt.vmap(kt.exp, 2)(x), ShapeError, r"axis 2 of args\[0\]"),
        (lambda x: kt.vmap(kt.add)(x, 1), ShapeError, "Give None in in_axes"),
        (lambda x: kt.vmap(kt.add)(x, "text"), GraphTypeError, r"args\[1\]"),
        (lambda x: kt.vmap(kt.exp, None)(x), ArgumentError, "or axis_size"),
        (
            lambda x: kt.vmap(kt.exp, (0, 0))(x),
            ArgumentError,
            "in_axes must be a list or tuple of 1",
        ),
        (lambda x: kt.vmap(kt.exp, 0.5)(x), ArgumentError, "in_axes must be an integer"),
        (lambda x: kt.vmap(kt.exp, 0, 2)(x), ShapeError, "axis 2 of the batched result"),
        (lambda x: kt.vmap(kt.exp, 0, None)(x), ArgumentError, "out_axes is None"),
        (lambda x: kt.vmap(kt.exp, axis_size=-1)(x), ShapeError, "cannot be -1"),
        (lambda x: kt.vmap(kt.add)(np.ones(2), np.ones(1)), ShapeError, "has 1 examples"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build(kt.matrix())


def test_test_values_pass_through():
    with kt.config.change(test_values="raise"):
        xs = kt.matrix(dtype="float64")
        xs.tag.test_value = values = np.array([[2.0, 4], [9, 16]])
        found = kt.vmap(lambda x: kt.jacobian(kt.stack([root(x[0], 1e-9), x[1] ** 2]), x))(xs)
    want = [np.diag([0.5 / np.sqrt(a), 2 * b]) for a, b in values]
    np.testing.assert_allclose(found.tag.test_value, want, atol=1e-6)


@pytest.mark.parametrize(("hidden", "widest"), [(3, 70), (2**20, 1)])
def test_jacobian_takes_fewer_rows_at_once_of_a_larger_graph(hidden, widest):
    x, w = kt.vector(dtype="float64"), kt.vector(dtype="float64")
    found = kt.jacobian(x * kt.cumsum(w * x[0]).max(), x, consider_constant=[])  # By rows alone.
    (loop,) = [node for node in toposort([found]) if hasattr(node.op, "body")]
    given = {x: randn(70), w: np.ones(hidden) / hidden}
    assert kt.function([x, w], loop.inputs[1])(*given.values()).shape[1] == widest
    if hidden == 3:
        given[x][0] = 2
        want = 2 * np.eye(70) + np.outer(given[x], np.eye(70)[0])
        assert_same(kt.function([x, w], found, backend="cpu")(*given.values()), want)


def test_jacobian_of_a_backward_pass_that_cannot_be_batched():
    def build(x):
        y = with_gradient(x, [x], lambda g, y, x: [x * g[g > 0].sum()])
        return kt.jacobian(y, x)

    assert_same(evaluate(build, [randn(3)]), np.tile(randn(3), (3, 1)))


@pytest.mark.parametrize(
    "options",
    [{}, {"stride": (2, 3), "padding": 1}, {"dilation": (2, 1), "groups": 2, "stride": 2}],
    ids=str,
)
def test_gradients_of_a_convolution_whose_operands_are_both_mapped(options):
    rng = np.random.default_rng(0)
    shapes = (3, 2, 4, 8, 7), (3, 6, 4 // options.get("groups", 1), 3, 2)
    arrays = [rng.normal(size=shape) for shape in shapes]
    inputs = [kt.placeholder(shape=(None,) * 5, dtype="float64") for _ in shapes]

    def slopes(images, filters):
        return kt.grad((kt.conv(images, filters, **options) ** 2).sum(), [images, filters])

    found = kt.function(inputs, kt.vmap(slopes)(*inputs), backend="reference")(*arrays)
    one = kt.function(inputs, slopes(*(x[1] for x in inputs)), backend="reference")(*arrays)
    for batch, expected in zip(found, one, strict=True):
        np.testing.assert_allclose(batch[1], expected)


def test_an_example_that_skips_nested_branches_is_kept_consistent(backend):
    """An index from the inner branch is valid only beside its own example's offset."""

    def pick(outer, inner, offset):
        index = kt.ifelse(inner, -offset, 1 - offset)
        return kt.ifelse(outer, kt.constant([5, 7])[index + offset], -1)

    flags, offsets = kt.matrix(dtype="bool"), kt.vector(dtype="int64")
    f = kt.function([flags, offsets], kt.vmap(pick)(flags[0], flags[1], offsets))
    for bits in range(256):
        both = (bits >> np.arange(8) & 1).astype(bool).reshape(2, 4)
        expected = np.where(both[0], np.where(both[1], 5, 7), -1)
        assert f(both, np.arange(4) * 10).tolist() == expected.tolist()
    assert f(np.zeros((2, 0), bool), np.zeros(0, "int64")).shape == (0,)

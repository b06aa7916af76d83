"""Loops and conditionals: theano.scan, its wrappers, and ifelse."""

import contextlib

import numpy as np
import pytest
import theano.tensor as T
from numpy.testing import assert_allclose, assert_array_equal
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.scan_module import until
from theano.tensor.shared_randomstreams import RandomStreams

import theano
from door_support import close, rand, slope
from robust_child import isolated


def real(value):
    return T.constant(value, dtype="float64")


def test_argument_order_and_several_outputs():
    xs, ys, k = T.dvector(), T.dvector(), T.dscalar()

    def step(x, y, total, count, k):
        return x * y, total + k * x, count + 1

    outputs, updates = theano.scan(
        step, sequences=[xs, ys], non_sequences=k, outputs_info=[None, real(10), np.int64(0)]
    )
    assert len(updates) == 0
    products, totals, counts = theano.function([xs, ys, k], outputs)([1, 2, 3], [4, 5, 6, 7], 2)
    close(products, [4, 10, 18])  # the shortest sequence decides
    close(totals, [12, 16, 22])  # the initial state is not part of the result
    assert (counts.tolist(), counts.dtype) == ([1, 2, 3], "int64")


def test_symbolic_step_count_and_implicit_inputs():
    n, x, w = T.iscalar(), T.dvector(), theano.shared(2.0)
    powers, _ = theano.scan(lambda p: [p * x * w], outputs_info=[T.ones_like(x)], n_steps=n)
    assert powers.ndim == 2  # a list of one output is unwrapped
    f = theano.function([x, n], [powers[-1], T.grad(powers[-1].sum(), w)])
    for steps in (1, 5):
        last, g = f([1, 3], steps)
        close(last, [2**steps, 6**steps])
        close(g, steps * (2**steps + 6**steps) / 2)
    once, _ = theano.scan(lambda p: p + 1, outputs_info=x, n_steps=1)
    close(once.eval({x: [1, 2]}), [[2, 3]])


def test_sequence_taps():
    x, a = T.dvector(), rand(7)
    out, _ = theano.scan(
        lambda old, now, new: old + 10 * now * new, sequences={"input": x, "taps": [-2, 0, 1]}
    )
    close(out.eval({x: a}), a[:-3] + 10 * a[2:-1] * a[3:])
    close(
        T.grad(out.sum(), x).eval({x: a}),
        slope(lambda b: (b[:-3] + 10 * b[2:-1] * b[3:]).sum(), a),
        1e-6,
    )


def test_output_taps():
    def reference(first):
        values = list(first)
        for _ in range(6):
            values.append(np.sin(values[-3]) + 0.5 * values[-1])
        return np.array(values[3:])

    x, a = T.dvector(), rand(3)
    out, _ = theano.scan(
        lambda far, near: T.sin(far) + 0.5 * near,
        n_steps=6,
        outputs_info={"initial": x, "taps": [-3, -1]},
    )
    close(out.eval({x: a}), reference(a))
    close(T.grad(out[-1], x).eval({x: a}), slope(lambda b: reference(b)[-1], a), 1e-6)


def test_go_backwards_returns_steps_in_the_order_they_ran():
    x = T.dvector()
    out, _ = theano.scan(lambda v, acc: 10 * acc + v, x, real(0), go_backwards=True)
    close(out.eval({x: [1, 2, 3]}), [3, 32, 321])
    close(T.grad(out[-1], x).eval({x: [1, 2, 3]}), [1, 10, 100])


def test_until_keeps_the_step_that_stops():
    x = T.dscalar()
    out, _ = theano.scan(lambda v: (v * x, until(v * x > 20)), outputs_info=real(1), n_steps=6)
    f = theano.function([x], [out, T.grad(out[-1], x)])
    for base, steps in [(3, 3), (30, 1), (1.5, 6)]:
        values, g = f(base)
        close(values, float(base) ** np.arange(1, steps + 1))
        close(g, steps * base ** (steps - 1))


def test_shared_updates_inside_the_loop():
    x, total = T.dvector(), theano.shared(0.0)
    seen, updates = theano.scan(lambda v: (total * 1, {total: total + v}), sequences=x)
    close(theano.function([x], seen)([1, 2, 3]), [0, 1, 3])
    assert total.get_value() == 0  # nothing is stored unless the updates are passed on
    theano.function([x], seen, updates=updates)([1, 2, 3])
    assert total.get_value() == 6
    nothing, updates = theano.scan(lambda: {total: total * 2}, n_steps=3)
    assert nothing is None
    close(updates[total].eval(), 48)


@pytest.mark.parametrize("streams", [RandomStreams, MRG_RandomStreams])
def test_random_numbers_inside_the_loop(streams):
    rng = streams(3)
    draws, updates = theano.scan(lambda: rng.uniform((4,)), n_steps=3)
    f = theano.function([], draws, updates=updates)
    assert len(np.unique([f(), f()])) == 24


def test_gradient_sees_the_noise_of_the_forward_pass():
    x, rng = T.dvector(), MRG_RandomStreams(3)
    out, updates = theano.scan(lambda v: v * rng.normal((2,)), sequences=x)
    f = theano.function([x], [out, T.grad(out.sum(), x)], updates=updates)
    a = np.array([1.0, 2, 4])
    for _ in range(2):
        value, g = f(a)
        close(g, value.sum(1) / a)


def test_gradients_of_a_recurrent_network():
    def reference(xs, h, w):
        cost = 0
        for x in xs:
            h = np.tanh(x + h @ w)
            cost += (h * x).sum()
        return cost + (h**2).sum()

    inputs = [T.dtensor3(), T.dmatrix(), T.dmatrix()]
    arrays = [rand(4, 2, 3), rand(2, 3), rand(3, 3)]

    def step(x, h, w):
        h = T.tanh(x + h.dot(w))
        return h, (h * x).sum()

    (hs, costs), _ = theano.scan(step, inputs[0], [inputs[1], None], [inputs[2]], strict=True)
    grads = theano.function(inputs, T.grad(costs.sum() + (hs[-1] ** 2).sum(), inputs))(*arrays)
    for i, g in enumerate(grads):
        close(g, slope(lambda a, i=i: reference(*arrays[:i], a, *arrays[i + 1 :]), arrays[i]), 1e-6)


@pytest.mark.parametrize("keep, want", [(-1, [8, 4, 2, 1]), (2, [0, 0, 2, 1]), (9, [8, 4, 2, 1])])
def test_truncate_gradient(keep, want):
    x = T.dvector()
    out, _ = theano.scan(lambda v, acc: 2 * acc + v, x, real(0), truncate_gradient=keep)
    close(T.grad(out[-1], x).eval({x: rand(4)}), want)


def test_nested_scan():
    def outer(row, carry):
        inner, _ = theano.scan(lambda v, acc: T.tanh(acc) + v, row, carry)
        return inner[-1] / 2

    def reference(a):
        acc = 0.0
        for row in a:
            for v in row:
                acc = np.tanh(acc) + v
            acc /= 2
        return acc

    x, a = T.dmatrix(), rand(3, 2)
    last = theano.scan(outer, x, real(0))[0][-1]
    value, g = theano.function([x], [last, T.grad(last, x)])(a)
    close(value, reference(a))
    close(g, slope(reference, a), 1e-6)


def test_differentiating_through_gradient_descent():
    start, rate, a = T.dvector(), T.dscalar(), rand(3)
    path, _ = theano.scan(lambda w: w - rate * T.grad((w**2).sum(), w), None, start, n_steps=4)
    last, g = theano.function([start, rate], [path[-1], T.grad(path[-1].sum(), rate)])(a, 0.1)
    close(last, 0.8**4 * a)
    close(g, -8 * 0.8**3 * a.sum())


def test_second_order_and_forward_mode():
    x, v, a, b = T.dvector(), T.dvector(), rand(4), rand(4, seed=1)
    products, _ = theano.scan(lambda e, acc: acc * e, x, real(1))
    hessian = a.prod() / np.outer(a, a) * (1 - np.eye(4))
    second = T.grad(T.dot(T.grad(products[-1], x), v), x)
    close(second.eval({x: a, v: b}), hessian @ b)
    close(T.Rop(products, x, v).eval({x: a, v: b}), a.cumprod() * (b / a).cumsum())


def test_map_reduce_and_folds():
    x = T.dvector()

    def digits(v, acc):
        return 10 * acc + v

    outputs = [
        theano.map(lambda v, k: v * k, x, non_sequences=[x[-1]])[0],
        *(fold(digits, x, real(0))[0] for fold in (theano.reduce, theano.foldl, theano.foldr)),
    ]
    for got, want in zip(
        theano.function([x], outputs)([1, 2, 3]), [[3, 6, 9], 123, 123, 321], strict=True
    ):
        close(got, want)


def test_zero_steps():
    x, n = T.dmatrix(), T.iscalar()
    out, _ = theano.scan(lambda h: T.tanh(h) + 1, outputs_info=x, n_steps=n)
    a = rand(2, 3)
    guarded = theano.function([x, n], ifelse(n > 0, out[-1], x))
    close(guarded(a, 0), a)
    close(guarded(a, 1), np.tanh(a) + 1)
    with contextlib.suppress(NotImplementedError):  # Theano refuses; an empty result is fine too
        assert theano.function([x, n], out)(a, 0).shape == (0, 2, 3)


def test_mistakes_are_reported():
    x, w = T.dvector(), theano.shared(1.0)
    with pytest.raises(ValueError):  # the state would have to widen from int8 to float64
        theano.scan(lambda v, acc: acc + v, x, T.constant(0))
    with pytest.raises(ValueError):  # nothing says how many steps to take
        theano.scan(lambda acc: acc + 1, outputs_info=x)
    with pytest.raises(ValueError):  # two results for one state
        theano.scan(lambda acc: (acc, acc), outputs_info=[x], n_steps=2)
    with pytest.raises(theano.gof.MissingInputError):
        theano.scan(lambda v: v * w, x, strict=True)
    out, _ = theano.scan(lambda v, acc: acc * v, x, real(1), n_steps=5)
    with pytest.raises(ValueError):  # the sequence is too short
        out.eval({x: [1, 2]})


@pytest.mark.parametrize("every, powers", [(2, [2, 4, 6]), (4, [4, 6])])
def test_scan_checkpoints(every, powers):
    x, a = T.dvector(), rand(3)
    out, _ = theano.scan_checkpoints(
        lambda acc, x: acc * x,
        outputs_info=[T.ones_like(x)],
        non_sequences=[x],
        n_steps=6,
        save_every_N=every,
    )
    kept, g = theano.function([x], [out, T.grad(out[-1].sum(), x)])(a)
    close(kept, [a**k for k in powers])
    close(g, 6 * a**5)


def test_ifelse_runs_one_branch_only():
    calls = []

    @theano.as_op([T.dvector], [T.dvector])
    def recorded(a):
        calls.append(1)
        return a[:1] * 2

    c, x = T.iscalar(), T.dvector()
    f = theano.function([c, x], ifelse(c, recorded(x), x + 1))
    close(f(0, [1, 2]), [2, 3])
    assert calls == []
    close(f(-3, [1, 2]), [2])
    assert calls == [1]


def test_ifelse_lists_and_gradients():
    x, y = T.dvectors("x", "y")
    low, high = ifelse(x.sum() < y.sum(), [x, y], [y, x])
    f = theano.function([x, y], T.grad((low + high**2).sum(), [x, y]))
    close(f([1], [3]), [[1], [6]])
    close(f([4], [3]), [[8], [1]])
    with pytest.raises(TypeError):
        ifelse(x.sum() > 0, x, T.dmatrix())


def test_sequence_taps_that_all_lie_in_the_past():
    """Theano issue 2946."""
    v = T.dvector("v")
    out, _ = theano.scan(
        lambda older, newer: 100 * older + newer,
        sequences=[{"input": v, "taps": [-3, -1]}],
    )
    value = np.arange(1.0, 9.0)
    assert_array_equal(theano.function([v], out)(value), 100 * value[:5] + value[2:7])


@isolated
def test_last_row_of_a_scan_of_no_steps_is_an_index_error():
    """Theano issue 1455 and PyTensor issue 1288: one step was run instead."""
    start, count = T.dvector("start"), T.lscalar("count")
    rows, _ = theano.scan(lambda h: h * 3, outputs_info=[start], n_steps=count)
    f = theano.function([start, count], rows[-1])
    assert_array_equal(f([1.0, 2.0], 2), [9.0, 18.0])
    with pytest.raises(IndexError):
        f([1.0, 2.0], 0)


def test_gradient_of_a_scan_that_stops_early():
    """Theano issue 5439: the gradient landed on the wrong end of the sequence."""
    v = T.dvector("v")
    cubes, _ = theano.scan(lambda item: (item**3, until(item > 3.5)), sequences=[v])
    f = theano.function([v], theano.grad(cubes.sum(), v))
    assert_allclose(f(np.arange(1.0, 8.0)), [3, 12, 27, 48, 0, 0, 0])


def test_third_derivative_through_a_scan():
    """PyTensor pull request 1975. Squaring three times is the eighth power."""
    s = T.dscalar("s")
    powers, _ = theano.scan(lambda h: h * h, outputs_info=[s], n_steps=3)
    first = theano.grad(powers[-1], s)
    second = theano.grad(first, s)
    third = theano.grad(second, s)
    got = theano.function([s], [first, second, third])(1.1)
    assert_allclose(got, [8 * 1.1**7, 56 * 1.1**6, 336 * 1.1**5], rtol=1e-10)


def test_gradient_of_nested_scans_started_from_their_first_item():
    """Theano issue 3276: a loop of no steps appeared in the gradient."""
    table, rate = T.dmatrix("table"), T.dscalar("rate")

    def horner(row, r):
        return theano.scan(lambda c, h, r: h * r + c, [row[1:]], [row[0]], [r])[0][-1]

    values, _ = theano.scan(horner, sequences=[table], non_sequences=[rate])
    f = theano.function([table, rate], theano.grad(values.sum(), [table, rate]))
    for width in (5, 2):
        coefficients = np.arange(1.0, 3 * width + 1).reshape(3, width)
        table_slope, rate_slope = f(coefficients, 0.7)
        assert_allclose(table_slope, np.vander([0.7] * 3, width))
        assert_allclose(rate_slope, np.polyval(np.polyder(coefficients.sum(axis=0)), 0.7))


@isolated
def test_loops_of_two_lengths_that_feed_each_other():
    """PyTensor issue 2221: merging the loops of each length made a cycle, and a hang."""
    v = T.dvector("v")

    def running_sum(items, steps):
        return theano.scan(lambda item, h: h + item, [items], [v[0] * 0], n_steps=steps)[0]

    short, long = running_sum(v, 4), running_sum(2 * v, 6)
    outputs = [running_sum(long, 4), running_sum(T.concatenate([short, short]), 6)]
    value = np.array([1.0, -2.0, 4.0, 8.0, 0.5, 3.0])
    from_long, from_short = theano.function([v], outputs)(value)
    assert_array_equal(from_long, np.cumsum(np.cumsum(2 * value))[:4])
    assert_array_equal(from_short, np.cumsum(np.tile(np.cumsum(value[:4]), 2))[:6])


def test_draws_inside_a_scan_are_new_at_every_step_and_call():
    """Aesara issue 898: every step repeated one draw."""
    stream = RandomStreams(11)
    draws, updates = theano.scan(lambda: stream.uniform((3,)), n_steps=200)
    f = theano.function([], draws, updates=updates)
    both = np.concatenate([f(), f()])
    assert both.shape == (400, 3)
    assert len(np.unique(both, axis=0)) == 400
    assert abs(both.mean() - 0.5) < 0.05

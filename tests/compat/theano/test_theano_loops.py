"""Corners of theano.scan: taps against unrolled loops, updates, noise, and mistakes."""

from functools import partial

import numpy as np
import pytest
import theano.tensor as T
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.scan_module.scan_utils import until
from theano.tensor import nlinalg, slinalg
from theano.tensor.shared_randomstreams import RandomStreams

import door_support
import theano

pytestmark = pytest.mark.usefixtures("backend")
STREAMS = [RandomStreams, MRG_RandomStreams]


def randn(*shape):
    return np.random.default_rng(shape).normal(size=shape)


close = partial(door_support.close, tol=1e-9)


def all_close(got, want):
    for pair in zip(got, want, strict=True):
        close(*pair)


def with_two_derivatives(rows, inputs):
    slopes = T.grad(T.sin(rows).sum(), inputs, disconnected_inputs="ignore")
    curves = T.grad(sum((g**2).sum() for g in slopes), inputs, disconnected_inputs="ignore")
    return [rows, *slopes, *curves]


@pytest.mark.parametrize("seed", range(8))
def test_random_taps_match_the_unrolled_loop(seed):
    rng = np.random.default_rng(seed)
    row_taps = rng.choice(np.arange(-2, 3), rng.integers(1, 4), replace=False).tolist()
    deepest = [1, 2, 4, 11][seed % 4]
    state_taps = list(dict.fromkeys([-deepest, *-rng.integers(1, deepest + 1, 1)]))
    backwards, stop_at = bool(rng.integers(2)), [None, 2][rng.integers(2)]
    weights = rng.normal(size=len(row_taps) + len(state_taps))

    def step(*values):
        return T.tanh(sum(w * v for w, v in zip(weights, values, strict=True)) * values[-1] + 0.5)

    def counted(t, *values):
        return step(*values) if stop_at is None else (step(*values), until(t >= stop_at))

    xs, past = T.dmatrix(), T.dmatrix()
    state = past[0] if state_taps == [-1] else {"initial": past, "taps": state_taps}
    clock = T.arange(9)[:: -1 if backwards else 1]
    sequences = [clock, {"input": xs, "taps": row_taps}]
    rows, _ = theano.scan(counted, sequences, state, go_backwards=backwards)

    times = range(-min(0, *row_taps), 7 - max(0, *row_taps))[:: -1 if backwards else 1]
    history = [past[i] for i in range(deepest)]
    for t in times[: None if stop_at is None else stop_at + 1]:
        history.append(step(*(xs[t + k] for k in row_taps), *(history[k] for k in state_taps)))
    values = randn(7, 2), randn(deepest + 1, 2)  # The spare row of `past` is not read.
    got = theano.function([xs, past], with_two_derivatives(rows, [xs, past]))(*values)
    unrolled = with_two_derivatives(T.stack(history[deepest:]), [xs, past])
    want = theano.function([xs, past], unrolled, mode="DebugMode")(*values)
    all_close(got, want)


def test_taps_that_leave_no_steps_or_lie_in_the_past():
    x = T.dvector()
    out, _ = theano.scan(lambda a, b: 100 * a + b, {"input": x, "taps": [-3, -1]})
    f = theano.function([x], out)
    close(f([1, 2, 3, 4, 5]), [103, 204])
    for length in range(4):
        close(f(np.ones(length)), [])


def test_go_backwards_starts_at_the_end_of_each_sequence():
    x = T.dvector()
    pairs, _ = theano.scan(lambda a, b: 10 * a + b, [x, x[:2]], go_backwards=True)
    few, _ = theano.scan(lambda a: 10 * a, x, go_backwards=True, n_steps=np.int8(2))
    close(pairs.eval({x: [1, 2, 3, 4]}), [42, 31])
    close(few.eval({x: [1, 2, 3, 4]}), [40, 30])


def test_a_state_is_stacked_as_it_is_carried():
    x = T.dmatrix()
    out, _ = theano.scan(lambda row, h: h + row, x, T.zeros((3,)))
    loop = out.owner.inputs[-1].owner
    assert loop.op.ys == loop.op.body.nexts
    assert x in loop.inputs


def test_return_list_and_an_endless_step_count():
    x = T.dvector()
    (out,), updates = theano.scan(lambda v: 2 * v, x, n_steps=np.inf, return_list=True)
    close(out.eval({x: [1, 2]}), [2, 4])
    assert isinstance(updates, theano.OrderedUpdates)


def test_updates_as_pairs_with_a_stop():
    total = theano.shared(1.0)
    _, updates = theano.scan(lambda: ([(total, 2 * total)], until(total >= 4)), n_steps=99)
    close(updates[total].eval(), 8)
    close(T.grad(updates[total], total).eval(), 8)


def test_a_non_sequence_keeps_its_first_value():
    w = theano.shared(1.0)
    doubled, tripled = 2 * w, 3 * w

    def step(given, itself):
        return [given, tripled, itself], {w: w + 1}

    outputs, _ = theano.scan(step, non_sequences=[doubled, w], n_steps=3, strict=True)
    close(T.stack(outputs).eval(), [[2, 2, 2], [3, 6, 9], [1, 2, 3]])


@pytest.mark.parametrize("streams", STREAMS)
def test_noise_from_outside_is_fixed_only_as_a_non_sequence(streams):
    noise = streams(1).uniform((2,))
    fixed, updates = theano.scan(lambda z: z + 0, non_sequences=noise, n_steps=3, strict=True)
    assert not updates
    rows, once = theano.function([], [fixed, noise])()
    close(rows, [once] * 3)
    fresh, updates = theano.scan(lambda: noise, n_steps=3, strict=True)
    assert len(np.unique(theano.function([], fresh, updates=updates)())) == 6


@pytest.mark.parametrize("streams", STREAMS)
def test_nested_loops_never_repeat_a_draw(streams):
    rng, x = streams(1), T.dtensor3()
    draws, updates = theano.map(lambda m: theano.map(lambda v: rng.uniform(v.shape), m), x)
    f = theano.function([x], draws, updates=updates)
    assert len(np.unique([f(np.zeros((2, 3, 2))) for _ in range(2)])) == 24


def test_givens_reach_what_a_step_reads():
    x, w = T.dvector(), theano.shared(2.0)
    out, _ = theano.map(lambda v: v * T.exp(w), x)
    close(theano.function([x], out, givens={w: x[0]})([0, 3]), [0, 3])


def test_test_values_pass_through_a_loop():
    with theano.change_flags(compute_test_value="raise"):
        x = T.dvector()
        x.tag.test_value = np.array([1.0, 2, 3])
        out, _ = theano.scan(lambda a, b, h: h + a * b, {"input": x, "taps": [0, 1]}, x[0])
    close(out.tag.test_value, [3, 9])


@pytest.mark.parametrize("length", [0, 1, 6, 7])
def test_checkpoints_over_sequences(length):
    x, w, a = T.dmatrix(), T.dscalar(), randn(length, 2)

    def step(row, h, w):
        return (row * h).sum(), T.tanh(w * h + row)

    arguments = step, [x], [None, T.ones((2,))], [w]
    results = []
    for loop in (theano.scan, lambda *args: theano.scan_checkpoints(*args, save_every_N=3)):
        (sums, states), _ = loop(*arguments)
        slopes = T.grad(states[-1:].sum() + sums[-1:].sum(), [x, w])
        results.append(theano.function([x, w], [sums, states, *slopes])(a, 0.7))
    (sums, states, *slopes), got = results
    kept = [t for t in range(length) if t % 3 == 2 or t == length - 1]
    all_close(got, [sums[kept], states[kept], *slopes])


def test_checkpoints_refuse_taps_and_stops():
    x = T.dvector()
    with pytest.raises(RuntimeError, match="taps"):
        theano.scan_checkpoints(lambda h: h, None, {"initial": x, "taps": [-2]}, n_steps=4)
    with pytest.raises(RuntimeError, match="stop"):
        theano.scan_checkpoints(lambda v: (v, until(v > 0)), x)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (lambda x: {"n_steps": -2}, IndexError, "go_backwards"),
        (lambda x: {"n_steps": x[0]}, ValueError, "integer scalar"),
        (lambda x: {"n_steps": 2.0}, TypeError, "integer scalar"),
        (lambda x: {"sequences": x[0]}, ValueError, r"sequences\[0\].*scalar"),
        (lambda x: {"outputs_info": {"taps": [-1]}}, ValueError, "'initial'"),
        (lambda x: {"outputs_info": {"initial": x, "taps": [0]}}, ValueError, "negative"),
        (lambda x: {"outputs_info": {"initial": x, "taps": [-1, -1]}}, ValueError, "distinct"),
        (lambda x: {"outputs_info": {"initial": x[0], "taps": [-2]}}, ValueError, "2 rows"),
        (lambda x: {"outputs_info": x, "name": "rnn"}, ValueError, r"rnn.outputs_info\[0\]"),
        (lambda x: {"truncate_gradient": -2}, ValueError, "truncate_gradient"),
    ],
)
def test_mistakes_name_their_cause_and_the_users_line(arguments, error, message):
    x = T.dvector()
    with pytest.raises(error, match=rf"(?s){message}.*test_theano_loops.py"):
        theano.scan(lambda row, *others: row, **{"sequences": x, **arguments(x)})


@pytest.mark.parametrize(
    "step", [lambda v: None, lambda v: (v, 1), lambda v: ({}, v), lambda v: (until(v > 0), v)]
)
def test_a_step_returns_outputs_then_updates_then_a_stop(step):
    with pytest.raises(ValueError, match="must return its outputs"):
        theano.scan(step, T.dvector())


@pytest.mark.parametrize("depth", [3, 12])
def test_too_few_initial_rows(depth):
    x = T.dvector()
    out, _ = theano.scan(lambda h: h + 1, None, {"initial": x, "taps": [-depth]}, n_steps=2)
    with pytest.raises(IndexError):
        out.eval({x: np.zeros(depth - 1)})


def test_ifelse_keeps_the_form_of_its_branches():
    c, x = T.iscalar(), T.dvector()
    assert isinstance(ifelse(c, (x, x), (-x, x), name="choice"), tuple)
    (only,) = ifelse(c, [x], (-x,))
    close(only.eval({c: 0, x: [1]}), [-1])
    close(ifelse(c, 1, 2).eval({c: 5}), 1)
    with pytest.raises(ValueError):
        ifelse(c, [x, x], [x])


def test_a_step_may_factor_a_matrix():
    x, a = T.dtensor3(), randn(3, 2, 2) / 4 + np.eye(2)
    out, _ = theano.map(lambda m: nlinalg.trace(slinalg.solve(m, nlinalg.matrix_power(m, -1))), x)
    close(out.eval({x: a}), np.trace(np.linalg.inv(a @ a), axis1=1, axis2=2))


class Counted(theano.Op):
    itypes = otypes = (T.dvector,)

    def __init__(self, folds):
        self.folds, self.runs = folds, 0

    def do_constant_folding(self, node):
        return self.folds

    def perform(self, node, inputs, output_storage):
        self.runs += 1
        output_storage[0][0] = np.linalg.inv(np.diag(inputs[0])).diagonal()


@pytest.mark.parametrize("folds, runs", [(True, 2), (False, 6)])
def test_an_op_says_whether_it_is_folded(folds, runs):
    op = Counted(folds)
    f = theano.function([], op(2 * op(T.ones((2,)))))
    close(np.array([f(), f(), f()]), np.full((3, 2), 0.5))
    assert op.runs == runs


def test_an_op_that_fails_on_constants_fails_only_when_needed():
    c = T.iscalar()
    f = theano.function([c], ifelse(c, Counted(True)(T.zeros((2,))), T.ones((2,))))
    close(f(0), [1, 1])
    with pytest.raises(np.linalg.LinAlgError):
        f(1)


def test_a_scan_of_no_steps_does_not_check_what_its_step_would():
    table, i, n, calls = T.dvector(), T.lscalar(), T.lscalar(), theano.shared(0.0)
    rows, updates = theano.scan(
        lambda h: (h * table[i], {calls: calls + table[i]}), outputs_info=table.sum(), n_steps=n
    )
    f = theano.function([table, i, n], [rows, T.grad(rows.sum(), table)], updates=updates)
    assert [x.tolist() for x in f([1, 2], 7, 0)] == [[], [0, 0]]
    assert calls.get_value() == 0
    assert [x.tolist() for x in f([1, 2], 1, 2)] == [[6, 12], [6, 21]]
    assert calls.get_value() == 4
    with pytest.raises(IndexError):
        f([1, 2], 7, 1)

"""Random loops with taps agree with their unrolled forms, to second derivatives."""

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from theano.scan_module import until

import kroton as kt
import theano
from random_loops import WIDTH, programs, run, with_derivatives
from support import assert_same, evaluate, randn


def taps(low, high):
    return st.lists(st.integers(low, high), min_size=1, max_size=2, unique=True)


@settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # Shrinking would compile hundreds of graphs.
    suppress_health_check=list(HealthCheck),
)
@given(
    program=programs(2),
    n=st.integers(1, 4),
    reads=taps(-2, 1),
    lags=taps(-3, -1),
    limit=st.none() | st.sampled_from([0.0, 0.5]),
)
def test_taps_agree_with_the_unrolled_loop(backend, program, n, reads, lags, limit):
    before, after, depth = max(0, -min(reads)), max(0, max(reads)), -min(lags)
    first = randn(WIDTH) if lags == [-1] else randn(depth, WIDTH)
    arrays = [randn(before + n + after, WIDTH, seed=1), first, randn(WIDTH, WIDTH, seed=2)]

    def looped(xs, first, w):
        def step(*operands):
            h, y = run(program, operands, w)
            return [h, y] if limit is None else ([h, y], until(h[0] > limit))

        states = [{"initial": first, "taps": lags}, None]
        outputs, _ = theano.scan(step, [{"input": xs, "taps": reads}], states)
        return with_derivatives(outputs, [xs, first, w])

    def unroll(steps, xs, first, w):
        hs, ys = [first] if lags == [-1] else [first[i] for i in range(depth)], []
        for i in range(before, before + steps):
            h, y = run(program, [*(xs[i + t] for t in reads), *(hs[t] for t in lags)], w)
            hs.append(h)
            ys.append(y)
        return [kt.stack(hs[depth:]), kt.stack(ys)]

    hs, _ = evaluate(lambda *inputs: unroll(n, *inputs), arrays, "reference")
    steps = n if limit is None else 1 + np.argmax([*(hs[:-1, 0] > limit), True])

    def unrolled(*inputs):
        return with_derivatives(unroll(steps, *inputs), inputs)

    assert_same(evaluate(looped, arrays), evaluate(unrolled, arrays, "reference"), 1e-8)

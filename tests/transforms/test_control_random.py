"""Random loops agree with the same loops unrolled, in values and in two orders of derivatives."""

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import kroton as kt
from random_loops import WIDTH, programs, run, with_derivatives
from support import assert_same, evaluate, randn


@settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # Shrinking would compile hundreds of graphs.
    suppress_health_check=list(HealthCheck),
)
@given(
    program=programs(3),
    n=st.integers(1, 4),
    reverse=st.booleans(),
    limit=st.none() | st.sampled_from([0.3, 1.0, 2.0]),
    used=st.sets(st.integers(0, 2), min_size=1),
)
def test_a_loop_agrees_with_its_unrolled_form(backend, program, n, reverse, limit, used):
    arrays = [randn(n, WIDTH), randn(WIDTH), randn(WIDTH, seed=1), randn(WIDTH, WIDTH)]

    def step(carry, x, w):
        g, h, y = run(program, [x, *carry[:2]], w)
        return (g, h, carry[2] + kt.abs(g[0])), y

    def looped(xs, g, h, w):
        until = None if limit is None else lambda carry: carry[2] > limit
        last, ys = kt.scan(lambda c, x: step(c, x, w), (g, h, 0), xs, reverse=reverse, until=until)
        return with_derivatives([[*last[:2], ys][i] for i in used], [xs, g, h, w])

    def unroll(steps, xs, g, h, w):
        carries, ys = [(g, h, 0)], []
        for i in range(steps):
            carry, y = step(carries[-1], xs[n - 1 - i if reverse else i], w)
            carries.append(carry)
            ys.append(y)
        return carries[1:], kt.stack(ys[::-1] if reverse else ys)

    totals = evaluate(lambda *inputs: [c[2] for c in unroll(n, *inputs)[0]], arrays, "reference")
    steps = n if limit is None else min(n, 1 + np.sum(np.array(totals) <= limit))

    def unrolled(*inputs):
        carries, ys = unroll(steps, *inputs)
        return with_derivatives([[*carries[-1][:2], ys][i] for i in used], inputs)

    assert_same(evaluate(looped, arrays), evaluate(unrolled, arrays, "reference"), 1e-8)

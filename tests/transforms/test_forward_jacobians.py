"""A tall Jacobian is found in forward mode, where that gives what reverse mode does."""

import numpy as np
import pytest

import kroton as kt


def by_rows(y, x):
    return kt.jacobian(y, x, consider_constant=[])


def operations_of(results, inputs, values):
    f = kt.function(inputs, results, profile=True)
    f(*values)
    return sum(kernel.flops for kernel in f.profile.kernels)


def curve(p, t):
    return p[0] * kt.exp(-p[1] * t) + kt.sqrt(p[2] * t + 1)


def trajectory(p, t):
    return kt.scan(lambda h, x: (kt.tanh(h * p[:2] + x * p[2]), h), p[1:], t)[1]


@pytest.mark.parametrize("model", [curve, trajectory])
def test_either_mode_gives_the_same_values_and_derivatives(model, backend):
    p, t = kt.vector(dtype="float64"), kt.vector(dtype="float64")
    results = [mode(model(p, t), p) for mode in (kt.jacobian, by_rows)]
    f = kt.function([p, t], [*results, *(kt.grad((x**2).sum(), p) for x in results)])
    for length in (40, 3, 0):
        found, expected, slope, expected_slope = f([0.5, 0.3, 0.9], np.linspace(0, 1, length))
        np.testing.assert_allclose(found, expected, 1e-12, 1e-14, strict=True)
        np.testing.assert_allclose(slope, expected_slope, 1e-11)


def test_the_work_follows_the_shorter_side():
    p, t = kt.vector(), kt.matrix()
    slopes = kt.jacobian(kt.tanh(t @ p), p)
    tall, wide = (
        operations_of(slopes, [p, t], [np.zeros(shape[1], "float32"), np.ones(shape, "float32")])
        for shape in ((3000, 4), (4, 3000))
    )
    assert max(tall, wide) < 100 * 3000 * 4


def test_nested_variables_of_any_rank_and_dtype():
    a, b, t = kt.scalar(dtype="float64"), kt.placeholder(shape=(1, 2)), kt.matrix()
    y = kt.sin(a * t) * b
    f = kt.function([a, b, t], [mode(y, {"a": a, "b": b}) for mode in (kt.jacobian, by_rows)])
    found, expected = f(0.7, [[2, 3]], np.arange(60, dtype="float32").reshape(30, 2))
    for name in "ab":
        np.testing.assert_allclose(found[name], expected[name], 1e-6, strict=True)


def test_an_infinite_slope_stays_in_its_column_also_under_vmap():
    ps, t = kt.matrix(), kt.constant(np.arange(1, 51, dtype="float32"))
    slopes = kt.vmap(
        lambda p: kt.jacobian(kt.concatenate([t * r for r in kt.unstack(kt.sqrt(p).reshape(2))]), p)
    )(ps)
    found = slopes.eval({ps: [[0, 4], [1, 4]]})
    np.testing.assert_array_equal(found[:, 50:, 1], [t.data / 4] * 2)
    np.testing.assert_array_equal(found[:, :50, 1], 0)


@pytest.mark.parametrize(
    "halved",
    [
        lambda x: kt.grad_scale(x, 0.5),
        lambda x: kt.grad_clip(x, -0.5, 0.5),
        lambda x: kt.OpFromGraph([x], [x * 1], grad_overrides=lambda _, gs: [gs[0] / 2])(x),
        lambda x: kt.scan(lambda h, _: (kt.grad_scale(h, 0.5), None), x, kt.zeros(1))[0],
    ],
)
def test_a_changed_gradient_is_kept(halved):
    p = kt.vector()
    found = kt.jacobian(kt.tile(halved(p), 40), p).eval({p: [1, 2]})
    np.testing.assert_array_equal(found, np.tile(np.eye(2) / 2, (40, 1)))

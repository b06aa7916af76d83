"""In subscripts, an axis whose size turns out to be 1 broadcasts, as it does in Theano."""

import numpy as np
import pytest
import theano.tensor as T

import kroton as kt
import theano

rng = np.random.RandomState(0)
SHAPES = [(3, 4), (1, 4), (3, 1), (1, 1), (3, 4)]  # One function meets them all, in turn.


@pytest.fixture(params=["cpu", "reference"])
def _backend(request):
    with kt.config.change(backend=request.param):
        yield


def summed_to(g, shape):
    return g.sum(tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)


@pytest.mark.usefixtures("_backend")
@pytest.mark.parametrize(
    ("update", "index"), [(T.set_subtensor, np.s_[1:4]), (T.inc_subtensor, np.s_[[4, 0, 2]])]
)
def test_a_written_value_broadcasts_and_its_gradient_is_summed(update, index):
    x, y = T.dmatrices("xy")
    z = update(x[index], y)
    slope = T.grad((z**2).sum() / 2, y)
    f = theano.function([x, y], [z, slope, T.grad(slope.sum(), y)])
    for shape in SHAPES:
        a, b = rng.randn(5, 4), rng.randn(*shape)
        want = a.copy()
        want[index] = b + a[index] * (update is T.inc_subtensor)
        wanted = want, summed_to(want[index], shape), summed_to(np.ones((3, 4)), shape)
        for got, expected in zip(f(a, b), wanted, strict=True):
            np.testing.assert_allclose(got, expected, strict=True)
    with pytest.raises(ValueError, match="axis 0 is 2 where 3"):
        f(a, rng.randn(2, 4))


@pytest.mark.usefixtures("_backend")
def test_index_arrays_broadcast_together():
    x, i, j = T.dmatrix("x"), T.lvector("i"), T.lvector("j")
    f = theano.function([x, i, j], [x[i, j], T.grad(x[i, j].sum(), x)])
    a = rng.randn(3, 4)
    for at in [([0, 2], [1, 3]), ([1], [0, 3, 3]), ([2, 0], [1]), ([1], [2]), ([0, 1], [1, 1])]:
        counts = np.zeros_like(a)
        np.add.at(counts, at, 1)
        picked, slope = f(a, *at)
        np.testing.assert_array_equal(picked, a[at], strict=True)
        np.testing.assert_array_equal(slope, counts)
    with pytest.raises(ValueError, match="in one and"):
        f(a, [0, 1], [0, 1, 2])


def test_a_slice_of_one_row_and_a_shared_row_broadcast_within_a_loop():
    x, row = T.dmatrix("x"), theano.shared(rng.randn(1, 3))

    def step(h):
        return T.inc_subtensor(T.set_subtensor(h[1:], h[:1] * 2)[:], row)

    last = theano.scan(step, outputs_info=x, n_steps=2)[0][-1]
    f = theano.function([x], [last, *T.grad(last.sum(), [x, row])])
    for count in (4, 2, 6):
        a, b = rng.randn(count, 3), row.get_value()
        got, for_x, for_row = f(a)
        np.testing.assert_allclose(got, [a[0] + 2 * b[0], *[2 * a[0] + 3 * b[0]] * (count - 1)])
        np.testing.assert_allclose(for_x, [[2 * count - 1] * 3, *[[0] * 3] * (count - 1)])
        np.testing.assert_allclose(for_row, [[3 * count - 1] * 3])


def test_the_usual_case_has_the_plan_that_native_code_has(capsys):
    def plan(update, x, y, i):
        z = update(x[1:-1], y)
        cost = z[kt.arange(z.shape[0]), i].sum()
        f = kt.function([x, y, i], [cost, kt.grad(cost, y)], backend="cpu")
        f.explain(np.ones((6, 5)), np.ones((4, 5)), np.ones(6, "int64"))
        text = capsys.readouterr().out
        return [line.split("#")[0] for line in text.splitlines() if line.strip()[:5] == "step "]

    native = [kt.matrix(dtype="float64"), kt.matrix(dtype="float64"), kt.vector(dtype="int64")]
    want = plan(kt.set_subtensor, *native)
    assert want
    assert plan(T.set_subtensor, T.dmatrix(), T.dmatrix(), T.lvector()) == want

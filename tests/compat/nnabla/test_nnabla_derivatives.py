"""Second derivatives in closed form, and users' backward functions in both signatures."""

import nnabla.functions as F
import numpy as np
import pytest
from nnabla.backward_function import affine, convolution, deconvolution
from nnabla.backward_functions import registry
from nnabla.testing import assert_allclose

import nnabla as nn

LABELS = np.array([[2], [0], [3]])


def var(*shape, seed=0):
    values = np.random.RandomState([seed, *shape]).randn(*shape).astype("float32")
    return nn.Variable.from_numpy_array(values, need_grad=True)


def rows(a):
    return a.sum(1, keepdims=True)


def softmax(x):
    return np.exp(x) / rows(np.exp(x))


def through_softmax(x, g):
    return softmax(x) * (g - rows(g * softmax(x)))


def softmax_twice(x, dy, v):
    y = softmax(x)
    return through_softmax(x, v * dy - v * rows(dy * y) - dy * rows(v * y)), through_softmax(x, v)


def cross_entropy_twice(x, dy, v):
    return through_softmax(x, v * dy), rows(v * (softmax(x) - np.eye(4)[LABELS[:, 0]]))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: F.sum(x, 1, True), lambda x, dy, v: (0, rows(v))),
        (lambda x: F.max(x, 1, True), lambda x, dy, v: (0, rows(v * (x == x.max(1)[:, None])))),
        (F.softmax, softmax_twice),
        (
            lambda x: F.softmax_cross_entropy(x, nn.Variable.from_numpy_array(LABELS)),
            cross_entropy_twice,
        ),
    ],
)
def test_the_gradient_of_a_gradient_for_the_input_and_the_seed(function, expected):
    x, v = var(3, 4), var(3, 4, seed=1).d
    y = function(x)
    dy = var(*y.shape, seed=2)
    (dx,) = nn.grad([y], [x], [dy])
    dx.forward(clear_no_need_grad=True)
    dx.backward(v, clear_buffer=True)
    for got, want in zip((x.g, dy.g), expected(x.d, dy.d, v), strict=True):
        assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    ("module", "kind", "weights"),
    [
        (affine, "Affine", (32, 3)),
        (convolution, "Convolution", (3, 2, 2, 2)),
        (deconvolution, "Deconvolution", (2, 3, 2, 2)),
    ],
)
def test_a_backward_function_in_the_older_signature(monkeypatch, module, kind, weights):
    def doubled(inputs, **args):
        dy, x, w = inputs
        ctx = nn.get_current_context()
        for_data = getattr(module, f"{kind}DataGrad")(ctx, *args.values())
        for_weights = getattr(module, f"{kind}FilterGrad")(ctx, *args.values())
        for_data.xshape, for_weights.wshape = x.shape, w.shape
        return 2 * for_data(dy, w), 2 * for_weights(dy, x)

    def penalty_gradients():
        x, w = var(2, 2, 4, 4), var(*weights)
        options = {} if kind == "Affine" else {"stride": (2, 2)}
        grads = nn.grad([F.sin(getattr(F, kind.lower())(x, w, **options))], [x, w])
        penalty = sum(F.sum(g**2) for g in grads)
        penalty.forward()
        penalty.backward()
        return np.append(x.g, w.g)

    want = 4 * penalty_gradients()
    monkeypatch.setitem(registry, kind, doubled)
    assert_allclose(penalty_gradients(), want, rtol=1e-4, atol=1e-3)


def test_a_built_in_backward_function_can_be_wrapped_and_sees_the_same_draw(monkeypatch):
    built_in = registry["Dropout"]
    monkeypatch.setitem(registry, "Dropout", lambda *a, **args: built_in(*a, **args)[0] * 3)
    x = var(100)
    y = F.dropout(x, 0.5)
    (dx,) = nn.grad(y, x)
    for _ in range(2):
        dx.forward()
        assert_allclose(dx.d, 3 * y.d / x.d)


def test_bound_gradients_and_unreached_inputs():
    x, unused = var(3), var(2)
    grads = nn.grad([F.sum(x * x)], [x, unused], 2, bind_grad_output=True)
    nn.forward_all(grads)
    assert_allclose(x.g, 4 * x.d)
    assert grads[1].d.tolist() == [0, 0]

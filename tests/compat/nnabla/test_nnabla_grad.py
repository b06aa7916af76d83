"""nn.grad: gradients as graphs, and gradients of those."""

import importlib

import nnabla.functions as F
import numpy as np
import pytest
from nnabla.backward_function.affine import AffineDataGrad, AffineFilterGrad
from nnabla.backward_function.utils import force_list, no_grad, sum_for_arithmetics
from nnabla.backward_functions import register, registry

import nnabla as nn
from door_support import rand
from nnabla_support import close, const, slope, softmax, value, var

pytestmark = pytest.mark.usefixtures("clean_state")


def check_second(build, ref, *arrays):
    """Back-propagate through nn.grad and compare with nested differences."""
    arrays = [np.array(a, np.float64) for a in arrays]
    inputs = [var(a) for a in arrays]
    y = build(*inputs)
    dy = np.cos(np.arange(y.size)).reshape(y.shape)
    grads = nn.grad([F.sum(y * y * const(dy))], inputs)
    penalty = sum(F.sum(g**2) for g in grads)

    def first(a):
        return slope(lambda: np.sum(ref(*arrays) ** 2 * dy), a, 1e-4)

    penalty.forward()
    for g, v, a in zip(grads, inputs, arrays, strict=False):
        close(g.d, first(a), 1e-3)
        v.grad.zero()
    penalty.backward()
    for v, a in zip(inputs, arrays, strict=False):
        want = slope(lambda: sum(np.sum(first(b) ** 2) for b in arrays), a, 1e-4)
        close(v.g, want, 5e-3)


def deconv(x, w, b, pad=0, stride=1, extra=0, group=1):
    k = w.shape[2]
    size = [(n - 1) * stride + k + extra for n in x.shape[2:]]
    y = np.zeros((len(x), len(b), *size))
    for i, j in np.ndindex(*x.shape[2:]):
        parts = zip(np.split(x[:, :, i, j], group, 1), np.split(w, group), strict=False)
        patch = np.concatenate([np.einsum("nc,cokl->nokl", a, f) for a, f in parts], 1)
        y[:, :, i * stride : i * stride + k, j * stride : j * stride + k] += patch
    return y[:, :, pad : size[0] - pad, pad : size[1] - pad] + b[:, None, None]


def test_grad_builds_a_graph_and_leaves_g_alone():
    x = var([1, 2])
    (first,) = nn.grad([F.sum(x**4)], [x])
    (second,) = nn.grad([first], [x], grad_outputs=[const([1, 1])])
    for a in np.array([[1, 2], [3, -1]], np.float32):
        x.d = a
        close(value(first), 4 * a**3)
        close(value(second), 12 * a**2)
    close(x.g, [0, 0])
    second.backward()
    close(x.g, [72, -24])


def test_second_order_through_affine_and_reductions():
    check_second(
        lambda x, w, b: F.sum(F.tanh(F.affine(x, w, b, base_axis=2)), 1),
        lambda x, w, b: np.tanh(x @ w + b).sum(1),
        rand(2, 2, 3),
        rand(3, 2),
        rand(2),
    )
    check_second(lambda x: F.max(x, 1), lambda x: x.max(1), rand(2, 3))


def test_second_order_through_softmax_cross_entropy_and_norms():
    label = np.array([[2], [0]])
    check_second(F.softmax, softmax, rand(2, 3))
    check_second(
        lambda x: F.softmax_cross_entropy(x, const(label)),
        lambda x: -np.take_along_axis(np.log(softmax(x)), label, 1),
        rand(2, 3),
    )

    check_second(lambda x: F.norm(x, 3, 1), lambda x: np.sum(abs(x) ** 3, 1) ** (1 / 3), rand(2, 3))
    check_second(F.norm_normalization, lambda x: x / np.linalg.norm(x), rand(2, 3))


def test_second_order_through_deconvolution():
    check_second(
        lambda x, w, b: F.deconvolution(x, w, b, stride=(2, 2)),
        lambda x, w, b: deconv(x, w, b, stride=2),
        rand(1, 2, 2, 2),
        0.5 * rand(2, 1, 3, 3),
        rand(1),
    )


def test_second_order_through_batch_norm_with_stored_statistics():
    mean, variance = rand(1, 2), np.array([[0.5, 2]])
    check_second(
        lambda x, b, g: F.batch_normalization(
            x, b, g, const(mean), const(variance), batch_stat=False
        ),
        lambda x, b, g: (x - mean) / np.sqrt(variance + 1e-5) * g + b,
        rand(3, 2),
        rand(1, 2, seed=1),
        rand(1, 2, seed=2),
    )


def test_grad_through_spectral_norm_holds_the_vectors_constant():
    a, u, dy = rand(4, 3), rand(3), rand(4, 3, seed=1)
    w = var(a)
    y, _ = F.spectral_norm(w, const(u), dim=1, output_u=True)
    (g,) = nn.grad([y], [w], grad_outputs=[const(dy)])
    v = a @ u / np.linalg.norm(a @ u)
    u = v @ a / np.linalg.norm(v @ a)
    nn.forward_all([y, g])
    close(y.d, a / (v @ a @ u))
    close(g.d, slope(lambda: np.sum(a / (v @ a @ u) * dy), a), 1e-3)


def test_the_helpers_that_backward_functions_are_written_with():
    a, w, dy = rand(2, 3, 2), rand(6, 4), rand(2, 4)
    ctx = nn.get_current_context()
    for_data, for_weights = AffineDataGrad(ctx, 1), AffineFilterGrad(ctx, 1)
    for_data.xshape, for_weights.wshape = a.shape, w.shape
    close(value(for_data(var(dy), var(w))), (dy @ w.T).reshape(a.shape))
    close(value(for_weights(var(dy), var(a))), a.reshape(2, 6).T @ dy)
    close(value(sum_for_arithmetics(var(a), var(a[:, :1]))), a.sum(1, keepdims=True))
    assert not no_grad(var(a) * 2).need_grad
    assert (force_list(1), force_list((1, 2))) == ([1], [1, 2])


def test_a_registered_backward_function_replaces_the_built_in_one():
    def straight_through(grad_inputs, inputs, input_shapes, outputs, output_shapes):
        return grad_inputs[0] * 3

    built_in = registry["Tanh"]
    register("Tanh", straight_through)
    try:
        x = var([1, 2])
        (g,) = nn.grad([F.sum(F.tanh(x) * const([1, 10]))], [x])
    finally:
        register("Tanh", built_in)
    close(value(g), [3, 30])


def test_a_hand_written_gradient_built_from_numpy_integers_and_a_stopped_sign():
    a = rand(2, 3, 2)
    x = var(a)
    rows = F.reshape(x, [np.prod(x.shape[:-1]), x.shape[-1]])
    sign = F.identity(F.sign(rows)).apply(need_grad=False)
    y = F.sum(sign * rows, list(range(rows.ndim)), keepdims=True).reshape([1])
    (g,) = nn.grad([y], [x])
    close(value(y), [np.abs(a).sum()])
    close(value(g), np.sign(a))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("average_pooling", [(2, 2)]),
        ("sum_pooling", [(3, 3), (1, 1)]),
        ("global_average_pooling", []),
        ("unpooling", [(2, 3)]),
        ("pad", [(1, 2)]),
        ("slice", [(0, 1, 0, 1), (2, 2, 4, 4), (1, 1, 2, 1)]),
        ("transpose", [(2, 0, 3, 1)]),
    ],
)
def test_a_data_gradient_is_the_transpose_of_its_function(name, arguments):
    module = importlib.import_module(f"nnabla.backward_function.{name}")
    x, title = var(rand(2, 3, 4, 4)), name.title().replace("_", "")
    y = getattr(F, name)(x, *arguments)
    transposed, dy = (
        getattr(module, f"{title}DataGrad")(nn.Context(), *arguments),
        var(rand(*y.shape)),
    )
    transposed.xshape = x.shape
    dx = transposed(dy)
    close(np.sum(value(dx) * x.d), np.sum(value(y) * dy.d))
    (again,) = registry[f"{title}DataGrad"]([x], [dy], [dy.shape], [dx], [dx.shape])
    close(value(again), y.d)

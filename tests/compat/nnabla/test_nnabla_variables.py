"""Variable and NdArray: storage, aliasing, flags and operators."""

import nnabla.functions as F
import numpy as np
import pytest
from nnabla.contrib.context import extension_context
from nnabla.ext_utils import get_extension_context

import nnabla as nn
from door_support import rand
from nnabla_support import check, close, const, slope, softmax, value, var

pytestmark = pytest.mark.usefixtures("clean_state")


def array(values):
    return nn.NdArray.from_numpy_array(np.array(values, np.float32))


def test_new_variable_apply_and_assignment():
    x = nn.Variable([2, np.int64(3)])
    assert (x.shape, x.ndim, x.size) == ((2, 3), 2, 6)
    assert (x.need_grad, x.persistent, x.parent) == (False, False, None)
    assert isinstance(x.data, nn.NdArray) and isinstance(x.grad, nn.NdArray)
    assert type(x.d) is np.ndarray and x.d.dtype == np.float32
    assert x.apply(need_grad=True, persistent=True, d=2.0) is x
    assert x.need_grad and x.persistent
    close(x.d, np.full((2, 3), 2))

    source = np.ones((2, 3), np.float32)
    x = nn.Variable.from_numpy_array(source)
    source[...] = 5
    close(x.d, np.ones((2, 3)))
    x.d = np.array([1.0, 2, 3])
    close(x.d, [[1, 2, 3]] * 2)
    x.data.data = 0
    close(x.d, np.zeros((2, 3)))
    with pytest.raises(ValueError):
        x.d = np.ones(4)


def test_storage_keeps_the_assigned_dtype_and_results_are_float32():
    x = nn.Variable((2,))
    y = x * 0.5
    for dtype in (np.uint8, np.int32, np.float64):
        x.d = np.array([1, 3], dtype)
        assert x.d.dtype == dtype
        assert value(y).dtype == np.float32
        close(y.d, [0.5, 1.5])


def test_writes_through_d_reach_the_next_pass():
    cost = rand(2, 4, 3)
    levels = nn.Variable(cost.shape, need_grad=False)
    y = F.sum(F.mul2(levels, const(cost)), axis=1)
    for scale in (1, -2):
        for i in range(4):
            levels.d[:, i, :] = scale * i
        close(value(y), scale * np.einsum("ndw,d->nw", cost, np.arange(4)))


def test_reshape_shares_storage():
    x = var([[1, 2, 3, 4]])
    linked, loose = x.reshape((2, -1)), x.reshape((4,), unlink=True)
    copied = F.reshape(x, [2, 2], inplace=False)
    assert linked.parent is not None and loose.parent is None
    copied.forward()
    loose.d[0] = 9
    close(x.d, [[9, 2, 3, 4]])
    close(value(linked), [[9, 2], [3, 4]])
    close(copied.d, [[1, 2], [3, 4]])
    check(lambda a: a.reshape((3, 2)) ** 2, lambda a: a.reshape(3, 2) ** 2, rand(2, 3))


def test_indexing():
    for key in (1, np.s_[:, 1:], np.s_[..., ::2], np.s_[None, 0, :, -1], np.s_[:, ::-1], [1, 0]):
        check(lambda a, key=key: a[key], lambda a, key=key: a[key], rand(2, 3, 4))


def test_operators_broadcasting_and_shape_errors_while_building():
    def f(a, b):
        return -(1 - a) * b + a / (b**2 + 1) - 2 / (3 + a * a) + 2**b + (a * a + 1) ** b

    check(f, f, rand(2, 1, 3), rand(1, 4, 3))
    check(lambda a, b: a @ b, np.matmul, rand(2, 3), rand(3, 4))
    check(lambda a: sum([np.float64(2) * a, a / np.prod((2, 2))]), lambda a: 2.25 * a, rand(3))

    with pytest.raises(RuntimeError):
        var(rand(2)) + var(rand(3))
    with pytest.raises(RuntimeError):
        F.reshape(var(rand(2, 3)), (4, 2))
    with pytest.raises(RuntimeError):
        F.affine(var(rand(2, 3)), var(rand(4, 5)))


def test_augmented_assignment_rebinds_a_variable_but_mutates_an_ndarray():
    y = z = var([1, 2]) * 2
    z *= 3
    assert z is not y
    close(value(z), [6, 12])
    close(y.d, [2, 4])
    a = b = array([1, 2])
    b *= 3
    b += array([1, 1])
    close(a.data, [4, 7])


def test_unlinked_variable_splits_a_pass_in_two():
    x = var([1, 2])
    h = x * 3
    cut = h.get_unlinked_variable(need_grad=True)
    loss = F.sum(cut * cut)
    assert cut.parent is None
    h.forward()
    close(value(loss), 45)
    cut.grad.zero()
    loss.backward()
    close(h.g, [6, 12])
    close(x.g, [0, 0])
    h.backward(grad=None)
    close(x.g, [18, 36])


def test_apply_adopts_existing_data_and_grad_arrays():
    data, grad = array(rand(2, 3)), nn.NdArray((2, 3))
    x = nn.Variable((2, 3)).apply(data=data, grad=grad, need_grad=True)
    x.grad.fill(1.0)
    y = F.softmax(x, 1)
    y.forward()
    y.backward(array(rand(2, 3, seed=1)) * 2, clear_buffer=False)
    a = rand(2, 3)
    close(grad.data, 1 + slope(lambda: np.sum(softmax(a) * 2 * rand(2, 3, seed=1)), a))


def test_functions_on_ndarrays_run_at_once():
    a = rand(2, 3)
    y = F.sum(F.relu(array(a)) ** 2 - 1, 1, True)
    assert isinstance(y, nn.NdArray)
    close(y.data, np.sum(np.maximum(a, 0) ** 2 - 1, 1, keepdims=True))
    target = nn.NdArray((2, 3))
    F.exp(array(a), outputs=[target])
    close(target.data, np.exp(a))
    target.copy_from(array(a))
    close(target.data, a)


def test_gradient_norm_accumulated_in_a_scalar_ndarray():
    params = [var(rand(2, 3)), var(rand(4))]
    loss = sum(F.sum(p**2) for p in params)
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    total = nn.NdArray()
    total.zero()
    for p in params:
        assert not p.grad.clear_called
        total += F.sum(p.grad**2)
    close(total.data, 4 * (np.sum(rand(2, 3) ** 2) + np.sum(rand(4) ** 2)))


def test_contexts():
    before = nn.get_current_context()
    ctx = get_extension_context("cpu", device_id="0", type_config="float")
    assert isinstance(ctx, nn.Context) and "cpu:float" in ctx.backend
    for scope in (ctx, nn.Context(), extension_context("cpu", device_id=0)):
        with nn.context_scope(scope):
            assert repr(nn.get_current_context()) == repr(scope)
            y = F.pow_scalar(F.exp(var([2, 4])), 0.5)
        assert repr(nn.get_current_context()) == repr(before)
        close(value(y), np.exp([1, 2]))
    nn.set_default_context(ctx)
    assert repr(nn.get_current_context()) == repr(ctx)
    with pytest.raises(ImportError):
        get_extension_context("no_such_extension")


def test_a_subclass_is_built_in_new_as_in_cython():
    class Weight(nn.Variable):
        def __new__(cls, rows, fill):
            self = super().__new__(cls, (rows, 2), True)
            self.d = fill
            return self

        def __init__(self, rows, fill):
            super().__init__()

    class Named(nn.Variable):
        def __init__(self, shape, need_grad=None):
            self.name = f"of {self.size}"

    w, named = Weight(3, 0.5), Named((4,), need_grad=True)
    assert (w.shape, w.need_grad, w.d.sum()) == ((3, 2), True, 3)
    assert (named.name, named.need_grad) == ("of 4", True)
    loss = F.sum(w * w)
    loss.forward()
    loss.backward()
    close(w.g, np.ones((3, 2)))

"""The engine sees a user's `Op` as one primitive, and code for `Op` sees a primitive as one."""

import numpy as np
import pytest

import kroton as kt
from kroton.core.op import Primitive
from kroton.extend.host_op import HostOp

X = np.array([1, 2, 3], "float32")


class Double(kt.Op):
    """Its attributes have the names of a primitive's traits and rules, and mean something else."""

    __props__ = ()
    linear = rearranges = is_view = True
    tensors = 1
    batch = expand = jvp = vjp = infer = reference = "mine"

    def make_node(self, x):
        return kt.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        assert node.op is self
        output_storage[0][0] = 2 * inputs[0]

    def grad(self, inputs, output_grads):
        return [self(output_grads[0])]


def test_a_node_keeps_the_users_op():
    op = Double()
    y = op(kt.vector("x"))
    assert y.owner.op is op and not isinstance(op, Primitive)
    assert isinstance(y.owner.primitive, HostOp)


def test_the_attributes_of_a_users_op_are_not_taken_for_traits():
    x, rows = kt.vector("x"), kt.matrix("rows")
    y = Double()(x)
    outputs = [x * Double()(kt.ones(3)), kt.grad(y.sum(), x), kt.Rop(y, x, x)]
    found = kt.function([x, rows], [*outputs, kt.vmap(Double())(rows)[0]])(X, X[None])
    np.testing.assert_array_equal(found, [2 * X, [2, 2, 2], 2 * X, 2 * X])


def test_code_for_ops_can_run_and_differentiate_a_primitive():
    x = kt.vector("x")
    node, cells = kt.exp(x).owner, [[None]]
    assert isinstance(node.op, kt.Op) and not hasattr(node.op, "c_code")
    node.op.perform(node, [X], cells)
    np.testing.assert_allclose(cells[0][0], np.exp(X))
    (slope,) = node.op.grad([x], [x])
    np.testing.assert_allclose(slope.eval({x: X}), X * np.exp(X), rtol=1e-6)
    assert not {"perform", "grad", "make_thunk"} & set(dir(Primitive))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_subclass_of_print_is_heeded(backend, capsys):
    class Loud(kt.Print):
        def perform(self, node, inputs, output_storage):
            print("before")
            super().perform(node, inputs, output_storage)

        def grad(self, inputs, output_grads):
            return [3 * g for g in super().grad(inputs, output_grads)]

    x = kt.vector("x")
    y = Loud("x")(x)
    value, slope = kt.function([x], [y, kt.grad(y.sum(), x)], backend=backend)(X)
    np.testing.assert_array_equal([value, slope], [X, [3, 3, 3]])
    assert capsys.readouterr().out.startswith("before\nx = ")


def giving(result, shape=(None,)):
    """A function that doubles what a user's op gives, so that a kernel reads it."""
    x = kt.vector("x")
    y = kt.as_op([x.type], [kt.TensorType("float32", shape)])(result)(x)
    return kt.function([x], 2 * y)


@pytest.mark.parametrize(
    "result",
    [
        lambda x: x,
        lambda x: x.base,
        lambda x: x.astype("int8"),
        lambda x: x.astype(">f4"),
        lambda x: np.repeat(x, 2)[::2],
        lambda x: np.frombuffer(b"." + x.tobytes(), "float32", offset=1),
        lambda x: np.ma.array(x),
        lambda x: [x.tolist()],
    ],
)
def test_a_result_in_any_form_is_converted(result):
    np.testing.assert_array_equal(giving(result)(X), 2 * X)


@pytest.mark.parametrize(
    ("result", "shape"),
    [
        (lambda x: x[None].copy(), (None,)),
        (lambda x: x.sum(), (None,)),
        (lambda x: x[:2].copy(), (3,)),
        (lambda x: x[:0].copy(), (1,)),
        (lambda x: None, (None,)),
        (lambda x: x * 1j, (None,)),
    ],
)
def test_a_result_that_does_not_fit_is_refused(result, shape):
    with pytest.raises(kt.errors.KrotonError, match="test_host_op"):
        giving(result, shape)(X)


@pytest.mark.parametrize("result", [lambda w: w, lambda w: w.base, lambda w: w[:]])
def test_a_result_does_not_change_with_the_shared_variable_that_it_came_from(result):
    w = kt.shared(X)
    f = kt.function([], kt.as_op([w.type], [w.type])(result)(w), updates={w: w + 1})
    np.testing.assert_array_equal([f(), f()], [X, X + 1])


def test_a_users_op_cannot_write_to_its_operand():
    with pytest.raises(ValueError, match="read-only"):
        giving(lambda x: np.negative(x, out=x))(X)

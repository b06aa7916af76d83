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

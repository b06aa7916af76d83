"""Extending Theano: user Ops, scalar ops, OpFromGraph, C code and graph rewrites."""

import shutil

import numpy as np
import pytest
import theano.tensor as T
from theano.gof.null_type import NullType
from theano.gradient import DisconnectedType
from theano.tensor.opt import register_canonicalize
from theano.tests import unittest_tools

import kroton
import theano
from door_support import close, rand
from kroton.errors import KrotonError
from theano import gradient, scalar


class Times(theano.Op):
    """Multiply by a fixed number, counting how often that is really done."""

    __props__ = ("factor",)
    runs = 0

    def __init__(self, factor):
        self.factor = factor

    def make_node(self, x):
        x = T.as_tensor_variable(x)
        return theano.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        Times.runs += 1
        output_storage[0][0] = np.asarray(inputs[0] * self.factor, node.outputs[0].dtype)

    def infer_shape(self, node, shapes):
        return shapes

    def grad(self, inputs, output_grads):
        return [self(output_grads[0])]

    def R_op(self, inputs, eval_points):
        return [None if eval_points[0] is None else self(eval_points[0])]


class Stutter(theano.gof.Op):
    """Repeat each slice along an axis; compares by hand-written methods, not by __props__."""

    def __init__(self, axis):
        self.axis = axis

    def __eq__(self, other):
        return type(other) is Stutter and other.axis == self.axis

    def __hash__(self):
        return hash((Stutter, self.axis))

    def make_node(self, x, count):
        x, count = T.basic.as_tensor_variable(x), T.as_tensor_variable(count)
        if count.dtype not in T.discrete_dtypes:
            raise TypeError("the count is not an integer")
        kind = T.TensorType(dtype=x.dtype, broadcastable=[False] * x.ndim)
        return theano.gof.Apply(self, [x, count], [kind()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0].repeat(inputs[1], self.axis)

    def connection_pattern(self, node):
        return [[True], [False]]

    def grad(self, inputs, output_grads):
        x, count = inputs
        sizes = list(x.shape)
        sizes.insert(self.axis + 1, count)
        folded = output_grads[0].reshape(sizes, x.ndim + 1)
        return folded.sum(self.axis + 1), DisconnectedType()()


class ExpAndSquare(theano.Op):
    __props__ = ()
    itypes = [T.dvector]  # noqa: RUF012
    otypes = [T.dvector, T.dvector]  # noqa: RUF012

    def perform(self, node, inputs, output_storage):
        output_storage[0][0], output_storage[1][0] = np.exp(inputs[0]), inputs[0] ** 2

    def L_op(self, inputs, outputs, output_grads):
        pairs = zip(output_grads, [outputs[0], 2 * inputs[0]], strict=True)
        return [sum(g * s for g, s in pairs if not isinstance(g.type, DisconnectedType))]


def test_op_with_perform_grad_and_rop():
    x, v, a = T.dmatrix(), T.dmatrix(), rand(2, 3)
    y = Times(3)(x) ** 2
    g = T.grad(y.sum(), x)
    f = theano.function([x, v], [y, g, T.grad(g.sum(), x), T.Rop(y, x, v)])
    close(f(a, a + 1), [9 * a**2, 18 * a, np.full((2, 3), 18), 18 * a * (a + 1)])
    assert Times(2)(T.fvector()).dtype == "float32"
    gradient.verify_grad(Times(-2), [a], rng=np.random.RandomState(0))


def test_props_give_equality_and_let_duplicates_merge():
    assert Times(2) == Times(2)
    assert Times(2) != Times(3)
    assert len({Times(2), Times(2), Times(3)}) == 2
    assert "Times" in str(Times(2))
    x = T.dvector()
    f = theano.function([x], Times(2)(x) + Times(2)(x) * Times(3)(x))
    before = Times.runs
    close(f([1]), [8])
    assert Times.runs - before == 2


def test_infer_shape_and_constant_folding_avoid_running_the_op():
    x = T.dmatrix()
    f = theano.function([x], [Times(2)(x).shape, x + Times(2)(np.ones(3))])
    before = Times.runs
    shape, total = f(np.zeros((2, 3)))
    close(shape, [2, 3])
    close(total, np.full((2, 3), 2))
    assert Times.runs == before


def test_connection_pattern():
    x, count, a = T.dmatrix(), T.iscalar(), rand(2, 3)
    y = Stutter(1)(x, count)
    value, g = theano.function([x, count], [y, T.grad((y**2).sum(), x)])(a, 3)
    close(value, a.repeat(3, 1))
    close(g, 6 * a)
    with pytest.raises(gradient.DisconnectedInputError):
        T.grad(y.sum(), count)
    with pytest.raises(TypeError):
        Stutter(0)(x, 1.5)


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
def test_itypes_otypes_and_l_op_with_unused_outputs(used):
    x, a = T.dvector(), rand(3)
    outputs = ExpAndSquare()(x)
    assert [o.index for o in outputs] == [0, 1]
    g = T.grad(sum(outputs[i].sum() for i in used), x)
    close(g.eval({x: a}), sum([np.exp(a), 2 * a][i] for i in used))
    with pytest.raises(TypeError):
        ExpAndSquare()(T.fvector())


@pytest.mark.parametrize("refuse", [gradient.grad_undefined, gradient.grad_not_implemented])
def test_a_missing_gradient_matters_only_when_it_is_needed(refuse):
    class Shift(theano.Op):
        __props__ = ()

        def make_node(self, x, amount):
            return theano.Apply(self, [x, amount], [x.type()])

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = inputs[0] + inputs[1]

        def grad(self, inputs, output_grads):
            return [output_grads[0], refuse(self, 1, inputs[1])]

    x, amount = T.dvector(), T.dscalar()
    cost = (Shift()(x, amount * 2) ** 2).sum()
    close(T.grad(cost, x).eval({x: [1, 2], amount: 1}), [6, 8])
    with pytest.raises(gradient.NullTypeGradError):
        T.grad(cost, amount)
    assert isinstance(T.grad(cost, amount, null_gradients="return").type, NullType)


def test_malformed_gradients_are_rejected():
    class TooMany(Times):
        def grad(self, inputs, output_grads):
            return output_grads * 2

    class WrongRank(Times):
        def grad(self, inputs, output_grads):
            return [output_grads[0].sum()]

    x = T.dvector()
    for op in (TooMany(1), WrongRank(1)):
        with pytest.raises(ValueError):
            T.grad(op(x).sum(), x)


def test_grad_method_may_use_scan_and_constants():
    class RowPower(theano.Op):
        __props__ = ()

        def make_node(self, x, power):
            return theano.Apply(self, [x, T.as_tensor_variable(power)], [x.type()])

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = inputs[0] ** inputs[1]

        def connection_pattern(self, node):
            return [[True], [False]]

        def grad(self, inputs, output_grads):
            power = int(T.get_scalar_constant_value(inputs[1]))
            rows, _ = theano.scan(
                fn=lambda row, g: power * g * self(row, power - 1),
                sequences=[inputs[0], output_grads[0]],
                outputs_info=None,
            )
            rows.name = f"slope of {inputs[0].name}"
            return [rows, gradient.disconnected_type()]

    x, a = T.dmatrix("x"), rand(2, 3)
    close(T.grad(RowPower()(x, 3).sum(), x).eval({x: a}), 3 * a**2)


def test_grad_method_receives_lists():
    class Second(theano.Op):
        __props__ = ()

        def make_node(self, ignored, x):
            return theano.Apply(self, [ignored, x], [x.type()])

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = inputs[1].copy()

        def connection_pattern(self, node):
            return [[False], [True]]

        def grad(self, inputs, output_grads):
            assert isinstance(inputs, list)
            return [DisconnectedType()()] + output_grads  # noqa: RUF005

    x, y = T.dvector(), T.dvector()
    close(T.grad((Second()(x, y) ** 2).sum(), y).eval({x: [0.0], y: [1.0, 2.0]}), [2, 4])


def test_make_thunk_may_defer_to_the_parent_class():
    class Checked(Times):
        thunks = 0

        def make_thunk(self, *args, **kwargs):
            Checked.thunks += 1
            return super().make_thunk(*args, **kwargs)

    x = T.dvector()
    close(theano.function([x], Checked(3)(x + 1) + 1)([1, 2]), [7, 10])
    assert Checked.thunks >= 1


def test_utilities_that_op_authors_reach_for():
    assert theano.configdefaults.local_bitwidth() in (32, 64)
    assert theano.configdefaults.python_int_bitwidth() in (32, 64)
    x, a = T.dmatrix(), rand(2, 3)
    packed = T.extra_ops.cpu_contiguous(x.T)
    packed.name, packed.__doc__, packed.tag.origin = "packed", "A note.", "anything"
    assert (str(packed), packed.__doc__, packed.tag.origin) == ("packed", "A note.", "anything")
    value, blank = theano.function([x], [packed, T.AllocEmpty("float32")(*x.shape)])(a)
    close(value, a.T)
    assert value.flags.c_contiguous
    assert (blank.shape, blank.dtype) == ((2, 3), "float32")


def test_destructive_op_cannot_harm_other_values():
    class NegateInPlace(theano.Op):
        __props__ = ()
        destroy_map = {0: [0]}  # noqa: RUF012

        def make_node(self, x):
            return theano.Apply(self, [x], [x.type()])

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = np.negative(inputs[0], out=inputs[0])

    x, a = T.dvector(), rand(3)
    h = T.exp(x)
    f = theano.function([x], [NegateInPlace()(h), h + 1], accept_inplace=True)
    close(f(a), [-np.exp(a), np.exp(a) + 1])


def test_as_op():
    @theano.compile.ops.as_op(
        itypes=[T.dmatrix, T.lscalar],
        otypes=[T.dvector],
        infer_shape=lambda node, shapes: [shapes[0][:1]],
    )
    def percentile(a, q):
        return np.percentile(a, q, axis=1)

    x, q, a = T.dmatrix(), T.lscalar(), rand(3, 5)
    close((percentile(x, q) + 1).eval({x: a, q: 50}), np.median(a, 1) + 1)
    close(percentile(x, q).shape.eval({x: a, q: 999}), [3])
    with pytest.raises((AttributeError, NotImplementedError, gradient.NullTypeGradError)):
        T.grad(percentile(x, q).sum(), x)


@pytest.mark.parametrize("inline", [False, True])
def test_op_from_graph(inline):
    x, y, w = T.dvector(), T.dvector(), theano.shared(2.0)
    op = theano.OpFromGraph([x, y], [x * y * w, x - y], inline=inline)
    p, q, a, b = T.dvector(), T.dvector(), rand(3), rand(3, seed=1)
    out = T.add(*op(*op(p, q)))
    f = theano.function([p, q], [out, *T.grad(out.sum(), [p, w])])
    w.set_value(3.0)
    value, gp, gw = f(a, b)
    close(value, 9 * a * b * (a - b) + 3 * a * b - (a - b))
    close(gp, 9 * b * (2 * a - b) + 3 * b - 1)
    close(gw, (6 * a * b * (a - b) + a * b).sum())


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("form", ["function", "graph", "list", "lop"])
def test_op_from_graph_gradient_overrides(form, inline):
    x, y, seed = T.dvectors("xyg")
    overrides = {
        "function": {"grad_overrides": lambda ins, gs: [gs[0] * 7, gs[0] * T.exp(ins[0])]},
        "graph": {
            "grad_overrides": theano.OpFromGraph(
                [x, y, seed], [seed * 7, seed * T.exp(x)], on_unused_input="ignore"
            )
        },
        "list": {"grad_overrides": [lambda ins, gs: gs[0] * 7, "default"]},
        "lop": {"lop_overrides": lambda ins, outs, gs: [gs[0] * 7, gs[0] * outs[0] / ins[1]]},
    }[form]
    op = theano.OpFromGraph([x, y], [T.exp(x) * y], inline=inline, **overrides)
    p, q, a, b = T.dvector(), T.dvector(), rand(3), rand(3, seed=1)
    f = theano.function([p, q], [op(p, q), *T.grad(2 * op(p, q).sum(), [p, q])])
    close(f(a, b), [np.exp(a) * b, np.full(3, 14), 2 * np.exp(a)])


def test_op_from_graph_null_and_disconnected_overrides():
    inner, outer = T.dvectors(3), T.dvectors(3)
    op = theano.OpFromGraph(
        inner,
        [inner[0] + inner[1] * inner[2]],
        grad_overrides=[DisconnectedType()(), "default", NullType()()],
    )
    grads = T.grad(
        op(*outer).sum(),
        outer,
        disconnected_inputs="ignore",
        return_disconnected="Disconnected",
        null_gradients="return",
    )
    for g, kind in zip(grads, [DisconnectedType, T.TensorType, NullType], strict=True):
        assert isinstance(g.type, kind)
    f = theano.function(outer, grads[1], on_unused_input="ignore")
    close(f([1], [2], [3]), [3])


def test_scalar_op_lifted_by_elemwise():
    class Hypot(theano.scalar.BinaryScalarOp):
        def impl(self, x, y):
            return np.hypot(x, y)

        def grad(self, inputs, output_grads):
            return [output_grads[0] * v / self(*inputs) for v in inputs]

    hypot = T.Elemwise(Hypot(theano.scalar.upgrade_to_float, name="hypot"))
    x, y, a, b = T.dmatrix(), T.dvector(), rand(2, 3), rand(3)
    out = T.exp(-hypot(x, y))
    value, g = theano.function([x, y], [out, T.grad(out.sum(), y)])(a, b)
    close(value, np.exp(-np.hypot(a, b)))
    close(g, (-value * b / np.hypot(a, b)).sum(0))
    assert hypot(T.fvector(), T.bscalar()).dtype == "float32"


class RunningTotal(theano.Op):
    __props__ = ("start",)

    def __init__(self, start):
        self.start = start

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])

    def c_code_cache_version(self):
        return (1,)

    def c_support_code(self):
        return "static double plus(double a, double b) { return a + b; }"

    def c_code(self, node, name, inputs, outputs, sub):
        (x,), (z,) = inputs, outputs
        return f"""
        if (PyArray_DIM({x}, 0) == 0) {{
            PyErr_SetString(PyExc_ValueError, "nothing to add");
            {sub["fail"]};
        }}
        Py_XDECREF({z});
        {z} = (PyArrayObject*)PyArray_EMPTY(1, PyArray_DIMS({x}), PyArray_TYPE({x}), 0);
        if (!{z}) {sub["fail"]};
        {{
            double total = {self.start};
            for (npy_intp i = 0; i < PyArray_DIM({x}, 0); ++i) {{
                total = plus(total, *(dtype_{x}*)PyArray_GETPTR1({x}, i));
                *(dtype_{z}*)PyArray_GETPTR1({z}, i) = total;
            }}
        }}"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("offset", [1, 5])
def test_op_that_has_only_c_code(offset):
    x, a = T.dvector(), rand(6)
    f = theano.function([x], RunningTotal(offset)(x))
    close(f(a[::-2]), offset + a[::-2].cumsum())
    with pytest.raises(ValueError, match="nothing to add"):
        f(np.zeros(0))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_c_op_with_its_own_header_and_a_library(tmp_path):
    (tmp_path / "lengths.h").write_text("#include <math.h>\n#define plus hypot\n")

    class RunningLength(RunningTotal):
        def c_support_code(self):
            return ""

        def c_headers(self):
            return ["lengths.h"]

        def c_header_dirs(self):
            return [str(tmp_path)]

        def c_libraries(self):
            return ["m"]

        def c_code_cache_version(self):
            return ()

    x = T.dvector()
    close(theano.function([x], RunningLength(0)(x))([3, 4, 12]), [3, 5, 13])


def test_registered_local_optimizer():
    class Stacked(Times):
        pass

    @register_canonicalize
    @theano.gof.local_optimizer([Stacked])
    def local_collapse_stacked(node):
        below = node.inputs[0].owner if isinstance(node.op, Stacked) else None
        if below and isinstance(below.op, Stacked):
            return [Stacked(node.op.factor * below.op.factor)(below.inputs[0])]
        return False

    x = T.dvector()
    y = Stacked(2)(Stacked(3)(Stacked(5)(x)))
    without = theano.compile.get_default_mode().excluding("local_collapse_stacked")
    for mode, factors in [(None, [30]), (without, [5, 3, 2])]:
        f = theano.function([x], y, mode=mode)
        nodes = f.maker.fgraph.toposort()
        assert [n.op.factor for n in nodes if isinstance(n.op, Stacked)] == factors
        close(f([1, 2]), [30, 60])
    assert y.owner.op.factor == 2  # the graph that the user built is left alone


def test_a_built_in_scalar_op_gives_the_dtype_that_it_is_told_to():
    x, scalar = T.as_tensor(np.float32([0.5, 3.5])), theano.scalar
    whole = T.Elemwise(scalar.Mul(scalar.int_out))(x, x).eval()
    assert (whole.dtype, whole.tolist()) == ("int64", [0, 12])
    wide = T.Elemwise(scalar.Exp(scalar.upgrade_to_float64))(x).eval()
    np.testing.assert_allclose(wide, np.exp([0.5, 3.5]), rtol=1e-14)


def test_perform_of_a_built_in_op_follows_the_settings():
    class Own(T.slinalg.Cholesky):
        def perform(self, node, inputs, outputs):
            super().perform(node, inputs, outputs)

    node, cell = Own().make_node(T.dmatrix()), [None]
    node.op.perform(node, [np.full((1, 1), np.inf)], [cell])
    with kroton.config.change(nan_guard=True), pytest.raises(KrotonError):
        node.op.perform(node, [np.full((1, 1), np.inf)], [cell])


POINTS = np.random.RandomState(0).randn(4, 6)


def test_operations_from_a_function_and_from_a_scalar_one():
    @theano.as_op([T.dmatrix], [T.dvector, T.lscalar])
    def summary(a):
        return np.median(a, 0), a.size

    class Hypot(scalar.BinaryScalarOp):
        def impl(self, x, y):
            return np.hypot(x, y)

        def grad(self, inputs, output_grads):
            return [output_grads[0] * v / self(*inputs) for v in inputs]

    x, hypot = T.dmatrix(), T.Elemwise(Hypot(scalar.upgrade_to_float))
    median, size = summary(x)
    close(hypot(median, size).eval({x: POINTS}), np.hypot(np.median(POINTS, 0), 24))
    assert hypot(T.fvector(), T.bscalar()).dtype == "float32"
    unittest_tools.verify_grad(hypot, [POINTS, POINTS[0]])

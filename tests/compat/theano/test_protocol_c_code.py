"""Users' operations in C, and the other ways in which an operation can run."""

import pickle
import shutil

import numpy as np
import pytest
import theano.tensor as T
from theano.compile.debugmode import BadThunkOutput

import theano
from kroton import config
from kroton.extend import c_build
from theano import gof, scalar

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
A = np.arange(6.0).reshape(2, 3)


def run(op, value=A, **options):
    x = T.dmatrix()
    return theano.function([x], op(x), **options)(value)


class Unary(theano.Op):
    __props__ = ()

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])


class Snippet(Unary):
    """Copies its input to `z`, and then runs `code` on it."""

    __props__ = ("code",)

    def __init__(self, code):
        self.code = code

    def c_code_cache_version(self):
        return (1,)

    def c_code(self, node, name, inputs, outputs, sub):
        names = {"x": inputs[0], "z": outputs[0], **sub}
        return f"%(z)s = (PyArrayObject*)PyArray_NewCopy(%(x)s, NPY_CORDER);\n{self.code}" % names


@needs_compiler
def test_era_code_with_every_hook_is_built_once_and_cached(tmp_path, monkeypatch):
    class Counting(Snippet):
        def c_support_code(self):
            return ["static long ten;"]

        def c_init_code(self):
            return ["ten = PyInt_AsLong(PyInt_FromLong(10));"]

        def c_support_code_apply(self, node, name):
            return f"static int twice_{name}(int n) {{ return 2 * n; }}\n#define TWICE twice_{name}"

        def c_support_code_struct(self, node, name):
            return "int calls;"

        def c_init_code_struct(self, node, name, sub):
            return "calls = 100;"

        def c_compile_args(self, c_compiler):
            return ["-DTHREE=3"]

        def c_code_cleanup(self, node, name, inputs, outputs, sub):
            return "++calls;"

    op = Counting(
        """if (!(PyArray_FLAGS(%(z)s) & NPY_C_CONTIGUOUS)) %(fail)s;
        ((dtype_%(z)s*)PyArray_DATA(%(z)s))[0] = calls + ten + TWICE(THREE);
        ((dtype_%(z)s*)PyArray_DATA(%(z)s))[1] = PyArray_DESCR(%(x)s)->elsize;"""
    )
    x = T.dmatrix()
    with config.change(cache_dir=tmp_path):
        f = theano.function([x], op(x))
        assert [f(A)[0].tolist() for _ in range(2)] == [[116, 8, 2], [117, 8, 2]]
        monkeypatch.setattr(c_build, "_loaded", {})
        monkeypatch.setattr(c_build, "_compile", None)
        assert run(op)[0, 0] == 116


@needs_compiler
def test_failures_say_what_went_wrong():
    with pytest.raises(RuntimeError, match=r"(?s)Snippet.*does not compile.*no_such_thing"):
        run(Snippet("no_such_thing();"))
    with pytest.raises(RuntimeError, match="set no error"):
        run(Snippet("%(fail)s; int declared_later = 1;"))


def test_without_a_compiler_perform_runs_or_the_error_says_so():
    class Both(Snippet):
        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = -inputs[0]

    with theano.change_flags(cxx=""):
        np.testing.assert_array_equal(run(Both("")), -A)
        with pytest.raises(NotImplementedError, match=r"no C\+\+ compiler"):
            run(Snippet(""))
    with theano.change_flags(cxx="/no/such/compiler"), pytest.raises(NotImplementedError):
        run(Snippet(""))


@needs_compiler
def test_parameters_reach_python_and_c_which_debug_mode_compares():
    class Scale(Unary):
        __props__ = ("factor", "sign")
        params_type = gof.ParamsType(
            factor=scalar.float64, sign=gof.EnumList(("PLUS", "+"), ("MINUS", "-"))
        )

        def __init__(self, factor, sign):
            self.factor, self.sign = factor, sign

        def perform(self, node, inputs, output_storage, params):
            output_storage[0][0] = inputs[0] * params.factor  # It forgets the sign.

        def c_code(self, node, name, inputs, outputs, sub):
            (x,), (z,), p = inputs, outputs, sub["params"]
            return f"""int sign = {p}->sign == MINUS ? -1 : 1;
                PyObject* by = PyFloat_FromDouble({p}->factor * sign);
                {z} = (PyArrayObject*)PyNumber_Multiply((PyObject*){x}, by); Py_DECREF(by);"""

    np.testing.assert_array_equal(run(Scale(2.5, "-")), -2.5 * A)
    np.testing.assert_array_equal(run(Scale(3, "-"), mode=theano.Mode("py")), 3 * A)
    np.testing.assert_array_equal(run(Scale(3, "+"), mode="DebugMode"), 3 * A)
    with pytest.raises(BadThunkOutput):
        run(Scale(3, "-"), mode="DebugMode")


@needs_compiler
def test_c_code_in_a_file_with_a_scalar_operand(tmp_path):
    source = """#section support_code_apply
int APPLY_SPECIFIC(mark)(PyArrayObject* x, DTYPE_INPUT_1 n, PyArrayObject** z) {
    *z = (PyArrayObject*)PyArray_ZEROS(2, PyArray_DIMS(x), TYPENUM_OUTPUT_0, 0);
    *(DTYPE_OUTPUT_0*)PyArray_GETPTR2(*z, 1, n) = ITEMSIZE_INPUT_0;
    return 0;
}"""
    (tmp_path / "mark.c").write_text(source, encoding="utf-8-sig", newline="\r\n")

    class Mark(gof.COp):
        def make_node(self, x, n):
            return theano.Apply(self, [x, scalar.as_scalar(n)], [x.type()])

    op = Mark([str(tmp_path / "mark.c")], "APPLY_SPECIFIC(mark)")
    assert run(lambda x: op(x, 2)).tolist() == [[0, 0, 0], [0, 0, 8]]


@needs_compiler
def test_scalar_op_with_only_c_code():
    class Product(scalar.BinaryScalarOp):
        def c_code(self, node, name, inputs, outputs, sub):
            assert node.inputs[0].type == scalar.float64
            return f"{outputs[0]} = {inputs[0]} * {inputs[1]};"

        def grad(self, inputs, output_grads):
            assert inputs[0].type in scalar.float_types
            return [self(output_grads[0], other) for other in inputs[::-1]]

    x, y = T.dmatrix(), T.dvector()
    z = T.Elemwise(Product(scalar.upcast_out))(x.T, y)
    value, slope = theano.function([x, y], [z, T.grad(z.sum(), y)])(A, [2, 3])
    np.testing.assert_array_equal(value, A.T * [2, 3])
    np.testing.assert_array_equal(slope, A.sum(1))


@needs_compiler
def test_c_code_writes_a_scalar_result_as_a_number():
    class Half(theano.Op):
        def make_node(self, x):
            return theano.Apply(self, [scalar.as_scalar(x)], [scalar.float64()])

        def c_code(self, node, name, inputs, outputs, sub):
            return f"{outputs[0]} = {inputs[0]} / 2.0;"

    n = scalar.int32()
    assert theano.function([n], Half()(n) + 1)(3) == 2.5


class Double(gof.type.SingletonType):
    def filter(self, value, strict=False, allow_downcast=None):
        if strict and not isinstance(value, float):
            raise TypeError("not a float")
        return float(value)

    def c_declare(self, name, sub, check_input=True):
        return f"double {name};"

    def c_init(self, name, sub):
        return f"{name} = 0;"

    def c_extract(self, name, sub, check_input=True):
        return f"{name} = PyFloat_AsDouble(py_{name});"

    def c_sync(self, name, sub):
        return f"Py_XDECREF(py_{name}); py_{name} = PyFloat_FromDouble({name});"


class Times(theano.Op):
    __props__ = ()

    def make_node(self, x, y):
        return theano.Apply(self, [Double().filter_variable(v) for v in (x, y)], [Double()()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * inputs[1]

    def c_code(self, node, name, inputs, outputs, sub):
        return f"{outputs[0]} = {inputs[0]} * {inputs[1]};"


@pytest.mark.parametrize("linker", ["py", "cvm"])
def test_a_type_of_the_users_own(linker):
    x, total = Double()("x"), theano.compile.SharedVariable("total", Double(), 2, False)
    f = theano.function([x], Times()(x, 3), theano.Mode(linker), [(total, Times()(total, x))])
    assert (f(5), total.get_value(), pickle.loads(pickle.dumps(f))(2)) == (15.0, 10.0, 6.0)
    assert Double().is_valid_value(1.0)
    assert not Double().is_valid_value(1)


def test_thunks_in_the_old_form_and_lazy_ones():
    class Old(Unary):
        def make_thunk(self, node, storage_map, _, _2):
            (x,), (z,) = ([storage_map[v] for v in vs] for vs in (node.inputs, node.outputs))

            def thunk():
                z[0] = x[0] + 1

            return thunk

    class Lazy(Unary):
        def make_thunk(self, node, storage_map, compute_map, no_recycling, impl=None):
            asked = []

            def thunk():
                if not asked:
                    asked.append(0)
                    return [0]
                storage_map[node.outputs[0]][0] = 2 * storage_map[node.inputs[0]][0]
                return []

            thunk.lazy = True
            return thunk

    np.testing.assert_array_equal(run(lambda x: Lazy()(Old()(x))), 2 * (A + 1))
    rows = run(lambda x: theano.map(lambda row: Old()(row), x)[0])
    np.testing.assert_array_equal(rows, A + 1)


def test_views_and_objects_do_not_alias_a_functions_memory():
    class Flip(Unary):
        view_map = {0: [0]}  # noqa: RUF012

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = inputs[0][::-1]

    class Box(theano.Op):
        itypes, otypes = (T.dmatrix,), (gof.generic,)

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = list(inputs)

    w = theano.shared(A)
    f = theano.function([], [Flip()(w), Box()(w * 1)], updates={w: w + 1})
    (flipped, (boxed,)), _ = f(), f()
    np.testing.assert_array_equal([flipped[::-1], boxed], [A, A])


def numpy_op(function, outputs=1, grad=None):
    """An operation with `outputs` results, whose types are those of its first inputs."""

    class Made(theano.Op):
        def make_node(self, *inputs):
            inputs = [T.as_tensor_variable(x) for x in inputs]
            like = [inputs[0], *inputs[2:]][:outputs]
            return theano.Apply(self, inputs, [x.type() for x in like])

        def perform(self, node, inputs, output_storage):
            results = function(*inputs)
            for cell, result in zip(
                output_storage, results if outputs > 1 else [results], strict=True
            ):
                cell[0] = result

        def connection_pattern(self, node):
            return [[x.dtype == "float64" and i < 3] for i, x in enumerate(node.inputs)]

        def grad(self, inputs, output_grads):
            real = grad(*inputs, *output_grads)
            return real + [theano.gradient.DisconnectedType()() for _ in inputs[len(real) :]]

    return Made()


def test_a_vendors_gradient_ops_can_be_written():
    pool_grad = numpy_op(lambda x, gz, ws, stride, pad: gz.repeat(ws[0], 0) / ws[0])
    pool = numpy_op(
        lambda x, ws, stride, pad: x.reshape(-1, ws[0], x.shape[1]).mean(1),
        grad=lambda x, ws, stride, pad, gz: [pool_grad(x, gz, ws, stride, pad)],
    )
    u2i_grad = numpy_op(lambda x, gz: gz.T)
    u2i = numpy_op(lambda x, ws, stride, pad: x.T, grad=lambda x, *rest: [u2i_grad(x, rest[-1])])

    def normalization_slopes(x, gz, scale, shift):
        unit, centred = (x - x.mean(0)) / x.std(0), gz - gz.mean(0)
        gx = scale / x.std(0) * (centred - unit * (gz * unit).mean(0))
        return gx, (gz * unit).sum(0), gz.sum(0)

    normalization_grad = numpy_op(normalization_slopes, 3)
    normalization = numpy_op(
        lambda x, scale, shift, mean, std: (x - x.mean(0)) / x.std(0) * scale + shift,
        grad=lambda x, scale, shift, mean, std, gz: normalization_grad(x, gz, scale, shift),
    )

    def network(x, scale, shift):
        window = [(2, 1), (2, 1), (0, 0)]
        return normalization(pool(u2i(x, *window), *window), scale, shift, shift * 0, scale * 1)

    rng = np.random.RandomState(0)
    theano.gradient.verify_grad(network, [rng.randn(3, 8), rng.randn(3), rng.randn(3)], rng=rng)


def test_builtin_scalar_ops_and_composites():
    a, b = scalar.floats("ab")
    fused = T.Elemwise(scalar.Composite([a, b], [scalar.exp(a) * b + 1]))
    np.testing.assert_allclose(run(lambda x: fused(x, x[0])), np.exp(A) * A[0] + 1)
    np.testing.assert_allclose(run(T.Elemwise(scalar.Tanh(scalar.upgrade_to_float))), np.tanh(A))
    x = T.dmatrix()
    assert isinstance((x + x).owner.op.scalar_op, scalar.Add)
    assert not isinstance((x * x).owner.op.scalar_op, scalar.Add)
    assert isinstance(x.copy().owner.op.scalar_op, scalar.Identity)

    class Straight(scalar.Sgn):
        def grad(self, inputs, output_grads):
            return output_grads

    sign = T.Elemwise(Straight(scalar.same_out_nocomplex))
    np.testing.assert_array_equal(run(lambda x: T.grad((sign(x) ** 2).sum(), x)), 2 * np.sign(A))
    assert scalar.transfer_type(1, "int8", None)(scalar.int32, scalar.uint32) == [
        scalar.uint32,
        scalar.int8,
        scalar.int64,
    ]


def test_an_op_may_call_past_its_base_class():
    class Negate(Unary):
        def __call__(self, x):
            return super(theano.Op, self).__call__(x + 1)

        def perform(self, node, inputs, output_storage):
            output_storage[0][0] = -inputs[0]

    np.testing.assert_array_equal(run(Negate()), -A - 1)

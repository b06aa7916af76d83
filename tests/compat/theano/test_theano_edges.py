"""What Theano's own suite and real programs expect at the edges of its interface."""

import copy
import inspect
import pickle
from unittest import mock

import numpy as np
import pytest
import theano.tensor as T
from theano.compile import UnusedInputError
from theano.gradient import DisconnectedInputError, NullType, NullTypeGradError
from theano.ifelse import ifelse
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.scan_module.scan_utils import map_variables
from theano.tensor.shared_randomstreams import RandomStreams
from theano.tensor.sort import TopKOp

import kroton as kt
import theano

config = theano.config


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [(config, "floatX", "float32"), (config, "mode", "FAST_COMPILE"), (config.dnn, "enabled", "1")],
)
def test_a_flag_can_be_patched_and_restored(section, name, value):
    before = getattr(section, name)
    with mock.patch.object(section, name, value), pytest.MonkeyPatch.context() as patch:
        assert getattr(section, name) == value
        patch.setattr(section, name, before)
        assert getattr(section, name) == before
        patch.undo()
        assert getattr(section, name) == value
    assert getattr(section, name) == before
    assert copy.deepcopy(section) is section


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("custom", "float64 int8 int8 float64"), ("numpy+floatX", "float32 int64 int64 float64")],
)
def test_cast_policy(policy, expected):
    with theano.change_flags(cast_policy=policy, floatX="float32"):
        x = T.fvector()
        results = [x + T.lvector(), T.constant(1), T.bvector() + 1, x + T.dvector()]
    assert [y.dtype for y in results] == expected.split()


def test_autocast_float_as():
    with theano.scalar.autocast_float_as("float32"):
        assert (T.fvector() * 0.1).dtype == "float32"
    assert (T.fvector() * 0.1).dtype == "float64"


@theano.change_flags(floatX="float16")
def test_a_model_trains_in_float16():
    x, w = T.matrix(), theano.shared(np.ones(3, config.floatX))
    noise = MRG_RandomStreams().uniform(x.shape)
    cost = T.mean(((x + 0.01 * noise).dot(w) - 0.3) ** 2)
    step = theano.function([x], cost, updates={w: w - 0.1 * T.grad(cost, w)})
    costs = [step(np.eye(3, dtype="float16")) for _ in range(10)]
    assert costs[0].dtype == "float16" and costs[-1] < costs[0] / 3
    assert T.mean(x).eval({x: np.ones((400, 400), "float16")}) == 1


@pytest.mark.parametrize("streams", [MRG_RandomStreams, T.shared_randomstreams.RandomStreams])
@theano.change_flags(floatX="float16")
def test_draws_in_float16(streams):
    rng = streams(1)
    uniform, normal = (draw((20_000,)).eval() for draw in (rng.uniform, rng.normal))
    kept = rng.binomial((20_000,), p=0.25, dtype="floatX").eval()
    assert {uniform.dtype.name, normal.dtype.name, kept.dtype.name} == {"float16"}
    assert uniform.max() < 1
    moments = [uniform.mean(), normal.astype(float).std(), kept.mean()]
    np.testing.assert_allclose(moments, [0.5, 1, 0.25], atol=0.02)


def test_functions_show_their_signatures():
    assert "truncate_gradient" in inspect.getfullargspec(theano.scan).args
    for function in (theano.function, theano.compile.pfunc):
        assert inspect.getfullargspec(function).args[1:3] == ["outputs", "mode"]
    assert "border_mode" in inspect.getfullargspec(T.nnet.conv3d).args


def test_what_theanos_graph_would_reach_is_a_used_input():
    x, v, a, c = T.dvector(), T.dvector(), T.dscalar(), T.iscalar()
    assert theano.function([x, v], T.Rop(2 * x, x, v))([1], [3]) == 6
    assert theano.function([a], a.shape)(1).shape == (0,)
    first, _ = ifelse(c, [a, x], [-a, v])
    assert theano.function([c, a, x, v], first)(0, 2, [], []) == -2
    rows, _ = theano.scan(lambda row, ignored: -row, x, non_sequences=v)
    assert theano.function([x, v], T.jacobian(rows, x))([1], []) == -1
    doubled = 2 * x
    for inputs in ([x, doubled], [x, v]):
        with pytest.raises(UnusedInputError):
            theano.function(inputs, doubled + 1)
    with pytest.warns(UserWarning, match="nothing depends"):
        theano.function([x, v], doubled, on_unused_input="warn")


def test_what_theanos_graph_would_connect_has_a_zero_derivative():
    w, a, other = T.dscalars(3)
    cost = ifelse(w > 0, a, -a)
    assert theano.function([w, a], T.grad(cost, [w, a]))(1, 5) == [0, 1]
    with pytest.raises(DisconnectedInputError):
        T.grad(cost, [w, other])
    assert T.Rop(T.grad(3 * w, w), w, a).eval({w: 1, a: 1}) == 0


def test_gradients_of_integers_and_null_ones():
    n = T.iscalar()
    assert T.grad(n, n).eval({n: 5}) == 1
    cost = n + 1
    with pytest.raises(NullTypeGradError):
        T.grad(cost, n, known_grads={cost: NullType()()})
    with pytest.raises(TypeError, match="null"):
        theano.function([n], theano.gradient.grad_undefined(T.add, 0, n))
    theano.gradient.verify_grad(lambda x: T.argmax(x), [np.arange(3.0)])


@theano.change_flags(compute_test_value="raise")
def test_the_gradient_of_a_subgraph_has_a_test_value():
    x = T.dscalar()
    x.tag.test_value = 2.0
    assert T.grad(theano.OpFromGraph([x], [x**3])(x), x).tag.test_value == 12


def test_a_function_runs_on_its_storage():
    x, s = T.dscalars("xs")
    f = theano.function([x, theano.In(s, value=1.0, update=s + x)], {"b": x, "a": s * x})
    g = theano.function([theano.In(s, value=f.container[s])], -s)
    f.input_storage[0].storage[0] = 3.0
    f.fn.allow_gc = False
    assert sorted(f.fn()) == [3, 3] == [cell.data for cell in f.output_storage]
    assert (f.container["x"].value, f.container[1].value, g()) == (3, 4, -4)
    assert x in f.container and x not in g.container
    assert f.outputs[1].variable.name == "x"


def test_profiling_everything_overrides_a_programs_false():
    x = T.dscalar()
    with kt.config.change(profile=True), mock.patch.object(kt.Profile, "show_at_exit"):
        f = theano.function([x], x + 1, profile=False)
    f(1)
    assert f.profile.calls == 1


@pytest.mark.parametrize("value", [[], "text", {"a": 1}, [[1], [2, 3]]])
def test_a_shared_variable_holds_any_object(value):
    box = theano.shared(value)
    assert box.type == theano.generic and box.get_value() == value
    box.set_value(88)
    assert box.get_value() == 88


def test_scan_warns_of_keys_that_theano_ignored():
    x = T.dvector()
    with pytest.warns(UserWarning, match="'inplace'"):
        y, _ = theano.scan(T.neg, {"input": x, "inplace": True}, profile=True)
    assert y.eval({x: [1]}) == -1


def test_map_variables_looks_into_subgraphs():
    x = T.dscalar()
    y = theano.OpFromGraph([x], [T.exp(x)])(x)
    (z,) = theano.scan_module.scan_utils.map_variables(
        lambda v: -v.owner.inputs[0] if v.owner and v.owner.op == T.exp else v, [y]
    )
    assert z.eval({x: 2}) == -2


@pytest.mark.parametrize(
    "path",
    [
        "theano.gpuarray.elemwise\nGpuElemwise",
        "theano.sandbox.cuda.dnn\nGpuDnnSoftmaxGrad",
        "theano.ifelse\nIfElse",
    ],
)
def test_a_pickle_gives_its_weights_whatever_ops_it_holds(path):
    op = f"c{path}\n)\x81}}U\x01aK\x01sb".encode("latin1")
    loaded, weight = pickle.loads(b"\x80\x02" + op + b"K\x07\x86.")
    assert (loaded.a, weight) == (1, 7)
    assert pickle.loads(pickle.dumps(loaded)).a == 1


def test_a_class_for_pickles_is_still_missing_to_programs():
    assert not hasattr(theano.sandbox.cuda.dnn, "GpuDnnSoftmaxGrad")


def test_known_entries_of_a_vector():
    sizes = T.stack([T.iscalar(), 2, 3])
    assert T.get_scalar_constant_value(sizes[2]) == 3
    with pytest.raises(T.NotScalarConstantError):
        T.get_scalar_constant_value(sizes[0])


A = np.array([[0.0, 2, 3], [0, 0, 0]])
OPERATIONS = {
    "max": (lambda x: T.max(x, T.NoneConst), 3),
    "mean": (lambda x: x.mean(1, dtype="int32"), [5 / 3, 0]),
    "acc_dtype": (lambda x: x.astype("int32").sum(acc_dtype="float32"), 5),
    "without_zeros": (T.elemwise.ProdWithoutZeros(axis=1), [6, 0]),
    "topk": (lambda x: TopKOp(return_values=False)(x[0], 2), [2, 1]),
    "convert": (lambda x: theano.scalar.convert_to_int8(x[0] / 2), [0, 1, 1]),
    "second": (lambda x: theano.scalar.Second()(x[0], 4), [4, 4, 4]),
    "choose": (lambda x: T.Choose("clip")([0, 5, 0], x), [0, 0, 3]),
    "ravel": (lambda x: T.extra_ops.RavelMultiIndex()(1, 2, x.shape), 5),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(name):
    build, expected = OPERATIONS[name]
    x = T.dmatrix()
    np.testing.assert_allclose(build(x).eval({x: A}), expected)


def test_load_reads_the_file_at_each_call(tmp_path):
    path = tmp_path / "a.npy"
    f = theano.function([], 2 * T.load(str(path), "float64", [False, False]))
    for array in (A, A.T):
        np.save(path, array)
        np.testing.assert_array_equal(f(), 2 * array)


def test_shape_of_variables():
    x = T.dmatrix()
    graph = theano.FunctionGraph([x], [x.dot(x.T)])
    shapes = T.utils.shape_of_variables(graph, {graph.inputs[0]: (2, 5)})
    assert shapes[graph.outputs[0]] == (2, 2)


def test_a_users_scalar_op_is_an_elemwise():
    class Twice(theano.scalar.UnaryScalarOp):
        def impl(self, x):
            return x + x

    op = T.Elemwise(Twice(theano.scalar.same_out))(T.dvector()).owner.op
    assert isinstance(op, T.Elemwise) and isinstance(op.scalar_op, Twice)


def test_ifelse_chooses_among_objects():
    c, x, a, b = T.iscalar(), T.dscalar(), theano.generic(), theano.generic()
    f = theano.function([c, x, a, b], ifelse(c, [a, x], [b, -x]))
    assert f(1, 2, "a", {"b"}) == ["a", 2]
    assert f(0, 2, "a", {"b"}) == [{"b"}, -2]


def test_default_stands_in_for_an_argument_that_is_none():
    x, y = T.dvectors("xy")
    z = T.default(x, y * 2)
    f = theano.function([x, y], [z, T.grad(z.sum(), y)])
    np.testing.assert_array_equal(f([1, 2], [3, 4]), [[1, 2], [0, 0]])
    np.testing.assert_array_equal(f(None, [3, 4]), [[6, 8], [2, 2]])
    with pytest.raises(TypeError, match="outside `default`"):
        theano.function([x, y], z + x)(None, [3, 4])


def test_a_variable_may_hold_a_slice():
    x, s, n = T.dmatrix(), T.slicetype(), T.iscalar()
    f = theano.function([x, s, n], [x[1, s], x[T.make_slice(None, n)], T.grad(x[s].sum(), x)])
    a = np.arange(12.0).reshape(4, 3)
    for cut in np.s_[:, ::-1, 1:, :-1:2, 2::-2, 5:]:
        ones = np.zeros_like(a)
        ones[cut] = 1
        for got, want in zip(f(a, cut, 2), [a[1, cut], a[:2], ones], strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_qr_gives_its_raw_reflectors():
    x, a = T.dmatrix(), np.random.RandomState(0).randn(4, 3)
    results = theano.function([x], T.nlinalg.qr(x, "raw"))(a)
    for got, want in zip(results, np.linalg.qr(a, "raw"), strict=True):
        np.testing.assert_allclose(got, want)


def test_the_state_of_a_loop_of_one_step_may_widen():
    xs = T.dvector()
    sums, _ = theano.scan(lambda x, total: total + x * x, xs, 0, n_steps=1)
    got, slope = theano.function([xs], [sums, T.grad(sums[-1], xs)])([1.5, 4])
    np.testing.assert_array_equal(got, np.array([2.25]), strict=True)
    np.testing.assert_array_equal(slope, [3, 0])


def test_a_replacement_may_refer_to_the_arguments_of_an_inner_graph():
    xs, (z, a, b) = T.dvector(), T.dscalars("zab")

    def step(x, total):
        result = total + x
        result.tag.replacement = z * (total - x)
        return result

    sums, _ = theano.scan(step, xs, np.array(0.0))
    called = theano.OpFromGraph([a, b], [step(a, b)])(xs[0], xs[2])
    mapped = map_variables(lambda x: getattr(x.tag, "replacement", x), [sums, called])
    got = theano.function([xs, z], mapped)([1, 2, 3], 2)
    assert got[0].tolist() == [-2, -8, -22]
    assert got[1] == 4


def test_fn_can_repeat_a_call():
    count = theano.shared(0)
    f = theano.function([], count, updates={count: count + 1})
    assert f.fn(n_calls=5) == [4]
    assert count.get_value() == 5


def test_a_scalar_serves_as_the_known_gradient_of_a_tensor():
    x = T.dvector()
    slope = T.grad(None, x, known_grads={x**2: T.constant(3.0)})
    assert slope.eval({x: [1, 2]}).tolist() == [6, 12]


def test_a_constant_with_no_name_has_a_gradient():
    x, c = T.dvector(), T.constant(2.0)
    assert T.grad((c * x).sum(), c).eval({x: [1, 2]}) == 3
    assert T.log(T.constant(1.0) + x).eval({x: [1e-30]}) == 1e-30


def test_a_random_state_is_connected_to_its_draws():
    x, noise = T.dvector(), RandomStreams(1).uniform((2,))
    op = theano.OpFromGraph([x], [x * noise, x + 1])
    assert op.connection_pattern(None) == [[True, True], [True, False]]
    y = op(x)[0]
    np.testing.assert_allclose(*theano.function([x], [y, T.grad(y.sum(), x)])([1, 1]))


def test_a_gradient_that_is_no_list_is_a_type_error():
    class Forgetful(theano.Op):
        def make_node(self, x):
            return theano.Apply(self, [x], [x.type()])

        def grad(self, inputs, output_grads):
            pass

    x = T.dscalar()
    with pytest.raises(TypeError, match="must return a list"):
        T.grad(Forgetful()(x), x)

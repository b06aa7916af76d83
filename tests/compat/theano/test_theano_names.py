"""Names and arguments beyond those of the other suites."""

import numpy as np
import pytest
import scipy.signal
import scipy.special as sp
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.sandbox.softsign import softsign
from theano.tensor import extra_ops, nnet
from theano.tensor.nnet import abstract_conv, bn, conv3d2d, neighbours
from theano.tensor.shared_randomstreams import RandomStateSharedVariable, RandomStreams
from theano.tensor.sharedvar import TensorSharedVariable
from theano.tensor.signal import conv as signal_conv
from theano.tensor.signal import downsample, pool
from theano.tests import unittest_tools

import theano
from theano import gof, scalar

A = np.random.RandomState(0).randn(4, 6)
BLOCKS = A.reshape(2, 2, 3, 2)
PEAKS = BLOCKS.max((1, 3))


def close(got, want):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9)


def image(x):
    return x[None, None]


def with_diagonal(offset, value):
    return np.where(np.eye(4, 6, offset), value, A)


def windows(padded):
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).reshape(-1, 9)


def standardised(a):
    return (a - a.mean(0)) / np.sqrt(a.var(0) + 1e-4)


VALUES = {
    "variadic": (lambda x: T.add(x) * T.mul(x, 2, 3), 6 * A * A),
    "largest": (lambda x: T.largest(x, -x, 1) + T.smallest(x, 0), abs(A).clip(1) + A.clip(max=0)),
    "iround": (T.iround, A.round()),
    "allclose": (lambda x: T.stack(T.allclose(x, x + 1e-9), T.allclose(x, -x)), [True, False]),
    "tri_gamma": (lambda x: T.tri_gamma(abs(x)), sp.polygamma(1, abs(A))),
    "xlogx": (lambda x: T.xlogx.xlogx(nnet.relu(x)), sp.xlogy(A.clip(0), A.clip(0))),
    "methods": (lambda x: x.exp().sqrt() + x.ones_like() * x.fill(2), np.exp(A / 2) + 2),
    "method_options": (lambda x: x.clip(a_min=0, a_max=1).std(0, 1), A.clip(0, 1).std(0, ddof=1)),
    "norm": (lambda x: x.norm(L=3), (abs(A) ** 3).sum() ** (1 / 3)),
    "cast_total": (lambda x: abs(x).sum(dtype="int32"), int(abs(A).sum())),
    "identity_like": (T.identity_like, np.eye(4, 6)),
    "ogrid": (lambda x: T.ogrid[0:2, 1 : x.shape[0]][1], [[1, 2, 3]]),
    "alloc_empty": (lambda x: T.AllocEmpty("int8")(*x.shape).shape, [4, 6]),
    "old_stack": (lambda x: T.stack(x, -x), [A, -A]),
    "stack_by_name": (lambda x: T.stack(tensors=[x, x], axis=-1), np.stack([A, A], -1)),
    "side_by_side": (
        lambda x: T.horizontal_stack(*[T.vertical_stack(x, x)] * 2),
        np.tile(A, (2, 2)),
    ),
    "constant_axis": (lambda x: T.join(T.constant(2) - 1, x, x), np.hstack([A, A])),
    "tile_rank": (lambda x: T.tile(x, 2, ndim=3), np.tile(A, (1, 1, 2))),
    "outdim": (lambda x: T.flatten(image(x), outdim=3), A.reshape(1, 1, 24)),
    "dimshuffle_op": (lambda x: T.DimShuffle((0, 0), (1, "x", 0))(x), A.T[:, None]),
    "rebroadcast": (lambda x: T.Rebroadcast((0, True))(x[:1]) + x, A[:1] + A),
    "rank_of_tensor": (lambda x: T.as_tensor_variable(x, ndim=3), A[None]),
    "rows": (lambda x: T.AdvancedSubtensor1()(x, [3, 0]), A[[3, 0]]),
    "set_rows": (lambda x: T.advanced_set_subtensor1(x, 0, [0, 1, 2]), A * [[0], [0], [0], [1]]),
    "set_by_flag": (lambda x: T.inc_subtensor(x[:], 1, set_instead_of_inc=True), np.ones((4, 6))),
    "smallest_k": (lambda x: T.argtopk(x, -2, axis=0), A.argsort(0)[:2]),
    "offset_diagonal": (lambda x: T.fill_diagonal_offset(x, 5, -1), with_diagonal(-1, 5)),
    "contiguous": (lambda x: extra_ops.cpu_contiguous(x.T), A.T),
    "view": (lambda x: T.Elemwise(scalar.identity)(x), A),
    "scalar_ops": (
        lambda x: T.Elemwise(scalar.basic_scipy.Psi())(scalar.sgn(x) + 2),
        sp.psi(np.sign(A) + 2),
    ),
    "softsign": (softsign, A / (1 + abs(A))),
    "softmax_class": (lambda x: nnet.Softmax()(x), sp.softmax(A, 1)),
    "softmax_with_bias": (lambda x: nnet.softmax_with_bias(x, x[0]), sp.softmax(A + A[0], 1)),
    "old_conv2d": (
        lambda x: nnet.conv.conv2d(image(x), image(x[:2]), border_mode="full", unroll_patch=True),
        image(scipy.signal.convolve2d(A, A[:2])),
    ),
    "stack_of_filters": (
        lambda x: signal_conv.conv2d(x, x[None, :2, :2]),
        [scipy.signal.convolve2d(A, A[:2, :2], "valid")],
    ),
    "causal": (
        lambda x: abstract_conv.causal_conv1d(image(x[0]), image(x[1, :3]), (1, 1, 3)),
        image(np.convolve(A[0], A[1, :3])[:6]),
    ),
    "border_for_each_axis": (
        lambda x: conv3d2d.conv3d(
            x[None, :, None, None], x[None, :2, None, None], border_mode=("full", "valid", "valid")
        ).flatten(),
        scipy.signal.convolve2d(A, A[:2])[:, 5],
    ),
    "downsample": (lambda x: downsample.max_pool_2d(x, (2, 2)), PEAKS),
    "old_pool_names": (
        lambda x: pool.pool_2d(
            x, ds=(1, 1), st=(2, 2), padding=(1, 1), ignore_border=True, mode="sum"
        ),
        np.pad(A, 1)[::2, ::2],
    ),
    "pool_same_size": (
        lambda x: pool.max_pool_2d_same_size(x, (2, 2)),
        A * (np.kron(PEAKS, np.ones((2, 2))) == A),
    ),
    "pooled_shape": (
        lambda x: T.stack(pool.Pool.out_shape(x.shape, (3, 1), False, (2, 4))),
        [2, 2],
    ),
    "half_patches": (
        lambda x: neighbours.images2neibs(image(x), (3, 3), (1, 1), "half"),
        windows(np.pad(A, 1)),
    ),
    "wrapped_patches": (
        lambda x: neighbours.images2neibs(image(x), (3, 3), (1, 1), "wrap_centered"),
        windows(np.pad(A, 1, "wrap")),
    ),
    "short_parameters": (
        lambda x: bn.batch_normalization_train(x, x[0], x[1])[0],
        standardised(A) * A[0] + A[1],
    ),
}


@pytest.mark.parametrize("name", VALUES)
def test_value(name):
    build, want = VALUES[name]
    x = T.dmatrix()
    close(build(x).eval({x: A}), want)


def test_dtypes_that_differ_from_the_native_ones():
    n, x = T.ivector(), T.fvector()
    built = [T.floor(n), T.inv(T.bvector()), n.cumsum(), T.bincount(n), T.arange(2.0)]
    built += [x.astype("floatX"), x.mean(acc_dtype="float64"), T.TensorType("floatX", [])()]
    wanted = "float64 float32 int32 int32 float32 float64 float32 float64"
    assert [v.dtype for v in built] == wanted.split()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: nnet.conv2d(x, x, imshp_logical=(1, 9, 9)),
        lambda x: pool.pool_2d(x, (2, 2), False, pad=(1, 1)),
        lambda x: x.sort(order="field"),
        lambda x: theano.In(x, implicit=True),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(mistake):
    with pytest.raises(NotImplementedError):
        mistake(T.dtensor4())


def test_patches_must_cover_the_image():
    x = T.dmatrix()
    with pytest.raises(AssertionError, match="axis 2"):
        neighbours.images2neibs(image(x), (3, 3)).eval({x: A})


def test_types_and_classes():
    kind = T.TensorType(dtype="float32", broadcastable=[1, 0])
    assert kind == T.frow == T.dmatrix.clone("float32", (True, False)) == (kind() * 2).type
    assert isinstance((kind() * 2).type, T.TensorType)
    assert kind.filter_variable(T.fmatrix()).type == kind
    assert kind.value_zeros((1, 2)).dtype == kind.numpy_dtype == np.float32
    assert isinstance(kind().T.owner.op, T.DimShuffle)
    assert isinstance(nnet.softmax(kind()).owner.op, nnet.Softmax)
    assert isinstance(theano.shared(A), TensorSharedVariable)
    assert not isinstance(theano.shared(A), RandomStateSharedVariable)
    assert theano._asarray([1], "floatX").dtype == "float64"


def test_known_scalars():
    x = T.dmatrix()
    assert T.get_scalar_constant_value(T.ones_like(x)) == 1
    assert T.get_scalar_constant_value(T.zeros((3, 2)).shape.prod()) == 6
    assert T.extract_constant(x) is x
    for unknown in (T.constant([1, 2]), theano.shared(1), None):
        with pytest.raises(T.NotScalarConstantError):
            T.get_scalar_constant_value(unknown)


def test_walks_over_a_graph():
    x, y, z = T.dvectors("xyz")
    inner = y * x
    out = inner + z
    assert gof.graph.inputs([out]) == [y, x, z]
    assert gof.graph.ancestors([out], blockers=[inner]) == [out, inner, z]
    assert gof.graph.io_toposort([x, y, z], [out]) == [inner.owner, out.owner]
    assert gof.graph.stack_search([out], lambda v: v.get_parents())[:3] == [out, out.owner, inner]
    assert (out.owner.nin, out.owner.nout, out.owner.out) == (2, 1, out)
    assert gof.graph.is_same_graph(x + 1, x + 1)
    assert not gof.graph.is_same_graph(x + 1, x + 2)
    assert not gof.graph.is_same_graph(x + 1, y + 1)
    assert gof.graph.is_same_graph(x + 1, y + 1, givens={y: x})
    assert theano.printing.var_descriptor(out) == "((y * x) + z)"
    assert theano.printing.min_informative_str(x) == "x"


def test_clone_without_sharing_inputs():
    x, w = T.dscalar("x"), theano.shared(2.0)
    x2, w2 = gof.graph.inputs([copied := theano.clone(x * w, share_inputs=False)])
    assert not {x, w} & {x2, w2}
    w.set_value(5.0)
    assert copied.eval({x2: 3}) == 15


def test_a_subclass_is_attached_to_a_graph_afterwards():
    class Observed(T.TensorVariable):
        def __init__(self, data):
            super().__init__(data.type, name="observed")
            gof.Apply(theano.compile.view_op, [data], [self])

    close((Observed(theano.shared(A)) * 2).eval(), 2 * A)


def test_ordered_updates_refuse_a_second_value():
    a, b = theano.shared(1), theano.shared(2)
    updates = theano.OrderedUpdates([(a, b)]) + {b: a}
    assert list(updates.items()) == [(a, b), (b, a)]
    with pytest.raises(KeyError):
        updates.update({a: a + 1})
    with pytest.raises(TypeError):
        updates[a + 1] = b


def test_gradients_are_named_and_points_need_no_list():
    x = T.dvector("x")
    cost = (x**2).sum()
    cost.name = "cost"
    assert T.grad(cost, x).name == "(dcost/dx)"
    assert T.grad(cost, x, add_names=False).name is None
    close(T.Rop(x**2, [x], x).eval({x: A[0]}), 2 * A[0] ** 2)


def test_debug_values():
    x = T.dvector()
    assert gof.op.get_debug_values(x) == []
    with theano.change_flags(compute_test_value="raise"):
        with pytest.raises(AttributeError):
            gof.op.get_debug_values(x)
        x.tag.test_value = A[0]
        close(gof.op.get_debug_values(x, x * 2), [(A[0], 2 * A[0])])
        with pytest.raises(AssertionError, match="wrong"):
            gof.op.debug_assert(False, "wrong")
    with theano.change_flags(compute_test_value="warn"), pytest.warns(UserWarning, match="odd"):
        gof.op.debug_error_message("odd")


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
    close(hypot(median, size).eval({x: A}), np.hypot(np.median(A, 0), 24))
    assert hypot(T.fvector(), T.bscalar()).dtype == "float32"
    unittest_tools.verify_grad(hypot, [A, A[0]])


def test_unittest_tools():
    assert unittest_tools.fetch_seed() == 666
    assert unittest_tools.seed_rng(3) == 3
    unittest_tools.assert_allclose(np.random.RandomState(3).rand(2), np.random.rand(2))
    with pytest.raises(AssertionError):
        unittest_tools.assert_allclose(A, A + 1e-3)


def test_numpy_streams_draw_what_theano_drew():
    streams = RandomStreams(1)
    draw = streams.uniform((2, -1), low=A[0], high=9)
    first = np.random.RandomState(np.random.RandomState(1).randint(2**30))
    close(draw.eval(), first.uniform(A[0], 9, (2, 6)))
    assert isinstance(draw.rng, RandomStateSharedVariable)
    streams[draw.rng] = np.random.RandomState(5)
    close(draw.eval(), np.random.RandomState(5).uniform(A[0], 9, (2, 6)))
    shuffled = streams.shuffle_row_elements(A).eval()
    close(np.sort(shuffled), np.sort(A))
    assert (shuffled != A).any()


@pytest.mark.parametrize("streams", [RandomStreams, MRG_RandomStreams])
def test_a_size_of_unknown_length_needs_ndim(streams):
    size = T.lvector()
    assert streams(1).normal(size, ndim=2).eval({size: [2, 3]}).shape == (2, 3)
    with pytest.raises(ValueError):
        streams(1).normal(size)

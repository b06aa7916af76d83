"""Types, their constructors, and the classes of variables and operations."""

import pickle
from functools import partial

import numpy as np
import pytest
import theano.tensor as T
from theano.tensor import nnet
from theano.tensor.shared_randomstreams import RandomStateSharedVariable
from theano.tensor.sharedvar import TensorSharedVariable

import door_support
import theano
from theano import gof


def test_classes_of_operations_and_variables():
    x = T.matrix()
    assert isinstance(x.dot(x).owner.op, T.Dot) and not isinstance(x.sum().owner.op, T.Dot)
    assert pickle.loads(pickle.dumps(T.Sum(0))) == T.Sum(0) != T.Sum(1)
    kinds = [x, T.constant(1), theano.shared(A)]
    assert [isinstance(y, T.TensorConstant) for y in kinds] == [False, True, False]
    assert isinstance(x[1:].owner.op, T.subtensor.Subtensor)
    assert [isinstance(y, T.TensorVariable) for y in kinds] == [True, False, False]


def test_constructors():
    made = [*T.matrices("ab"), T.fscalar(), T.icol(), T.bcol(), T.lrow(), T.itensor3()]
    dtypes = "float64 float64 float32 int32 int8 int64 int32 complex64 complex128"
    made += [T.cvector(), T.Tensor("complex128", [True])()]
    assert [x.dtype for x in made] == dtypes.split()
    broadcasting = [[a for a, one in enumerate(x.broadcastable) if one] for x in made]
    assert broadcasting == [[], [], [], [1], [1], [0], [], [], [0]]
    assert "uint8" in T.integer_dtypes and "bool" not in T.integer_dtypes


def test_closeness_depends_on_the_dtype():
    close = [T.basic._allclose(np.zeros(1, dtype), [1e-6]) for dtype in ("float32", "float64")]
    assert close == [True, False]


def test_a_foreign_operand_gets_its_turn():
    class Kernel:
        def __rmul__(self, other):
            return "scaled"

    assert T.scalar() * Kernel() == "scaled"


A = np.random.RandomState(0).randn(4, 6)
close = partial(door_support.close, tol=1e-9)


def test_dtypes_that_differ_from_the_native_ones():
    n, x = T.ivector(), T.fvector()
    built = [T.floor(n), T.inv(T.bvector()), n.cumsum(), T.bincount(n), T.arange(2.0)]
    built += [x.astype("floatX"), x.mean(acc_dtype="float64"), T.TensorType("floatX", [])()]
    wanted = "float64 float32 int32 int32 float32 float64 float32 float64"
    assert [v.dtype for v in built] == wanted.split()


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


def test_a_subclass_is_attached_to_a_graph_afterwards():
    class Observed(T.TensorVariable):
        def __init__(self, data):
            super().__init__(data.type, name="observed")
            gof.Apply(theano.compile.view_op, [data], [self])

    close((Observed(theano.shared(A)) * 2).eval(), 2 * A)

"""Native code and Theano code in one program."""

import contextlib
import copy
import importlib
import inspect
import operator
import pickle
import pkgutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse
import theano.tensor as T

import kroton as kt
import theano
from kroton import nn, optim
from kroton.core import op
from kroton.core.dialect import NATIVE
from kroton.core.traversal import ancestors
from kroton.core.trees import flatten
from kroton.errors import GraphTypeError


def follows_theano(x):
    return (kt.astype(x, "float32") * 0.1).dtype == "float64"


def dtypes_in(*outputs):
    return {x.dtype for x in ancestors(outputs)}


@pytest.mark.parametrize("make", [kt.vector, T.fvector], ids=["native", "theano"])
def test_functions_build_in_their_own_dialect(make):
    x = make()
    assert (kt.multiply(x, 0.1).dtype, T.mul(x, 0.1).dtype) == ("float32", "float64")
    assert (kt.zeros(2).dtype, T.zeros(2).dtype) == ("float32", "float64")
    assert (kt.shared(0.5).dtype, theano.shared(0.5).dtype) == ("float32", "float64")
    assert (kt.mean(x > 0).dtype, T.mean(x > 0).dtype) == ("float32", "float64")

    def slope(y, at):
        return kt.grad(y, x).eval({x: at}).tolist()

    assert [slope(largest(x), [2, 2]) for largest in (kt.max, T.max)] == [[1, 0], [1, 1]]
    assert [slope(relu(x)[0], [0]) for relu in (kt.relu, T.nnet.relu)] == [[0], [0.5]]
    leaky = (kt.leaky_relu, T.nnet.relu)
    assert [slope(relu(x, 0.25)[0], [0]) for relu in leaky] == [[0.25], [0.625]]


def test_operators_and_methods_follow_their_variable():
    x, a = T.fvector(), np.array([1, 3], "float32")
    assert (x / x.shape[0]).dtype == (x > 0).mean().dtype == "float64"
    assert x.var(0, 1).eval({x: a}) == 2  # Theano's second argument is ddof, NumPy's a dtype.
    x = kt.vector()
    assert (x / x.shape[0]).dtype == (x > 0).mean().dtype == "float32"
    assert x.var(0, "float64").eval({x: a}) == 1
    assert not hasattr(x, "zeros_like") and "Slice" in str(x[1:].owner.op)


class Twice(kt.Op):
    """Written for native variables. It notes which rules those that it is given follow."""

    def __init__(self):
        self.seen = set()

    def make_node(self, x):
        return kt.Apply(self, [x], [kt.TensorType(x.dtype, x.type.shape)()])

    def perform(self, node, inputs, output_storage):
        self.seen.add(hasattr(node, "nin") and hasattr(node.inputs[0].type, "value_zeros"))
        output_storage[0][0] = 2 * inputs[0]

    def grad(self, inputs, grads):
        self.seen.update(map(follows_theano, [*inputs, *grads]))
        return [2 * grads[0]]


def in_a_step(loop, x):
    seen = []
    loop(lambda row: seen.append(row) or row, x)
    return seen[0]


DERIVED = {
    "function": kt.exp,
    "size": lambda x: x.shape[0],
    "type": lambda x: kt.exp(x).type(),
    "parameter": lambda x: nn.Parameter([1.0]) * x,
    "users_op": Twice(),
    "gradient": lambda x: kt.grad(kt.sum(x), x),
    "tangent": lambda x: kt.Rop(kt.sin(x), x, kt.vector()),
    "clone": lambda x: kt.clone(kt.exp(y := kt.vector()), {y: x}),
    "row": lambda x: in_a_step(lambda f, xs: kt.scan(lambda c, row: (c, f(row)), None, xs), x),
    "example": lambda x: in_a_step(lambda f, xs: kt.vmap(f)(xs), x),
    "scan": lambda x: kt.scan(lambda total, row: (total + row, None), 0, x)[0],
    "pickle": lambda x: pickle.loads(pickle.dumps(kt.exp(x))),
    "copy": lambda x: copy.deepcopy(kt.exp(x)),
    "sparse": lambda x: kt.sparse.from_dense(x[None]).toarray(),
}


@pytest.mark.parametrize("name", DERIVED)
def test_the_rules_pass_to_what_is_derived(name):
    assert follows_theano(DERIVED[name](T.fvector()))
    assert not follows_theano(DERIVED[name](kt.vector()))


def test_a_mixed_operation_follows_theano_and_changes_no_operand():
    native, theirs = kt.shared(np.int32([3])), T.ivector()
    assert (native / theirs).dtype == (theirs / native).dtype == "float64"
    assert (native / native).dtype == "float32" and not follows_theano(native)


def test_a_native_step_stays_native_in_theanos_scan():
    w, seen = kt.shared(1.0), []
    theano.scan(lambda row: seen.append((w * 0.1).dtype) or row, T.fvector())
    assert set(seen) == {"float32"}


@pytest.mark.parametrize(("make", "expected"), [(kt.vector, False), (T.fvector, True)])
def test_a_users_op_is_shown_the_kind_that_it_was_given(make, expected):
    x, twice = make(), Twice()
    ys = kt.scan(lambda carry, row: (carry, twice(row)), None, x)[1]
    assert kt.grad(kt.sum(kt.square(ys)), x).eval({x: [1]}) == 8
    assert twice.seen == {expected}


@pytest.mark.parametrize("grad", [kt.grad, theano.grad])
def test_derivatives_keep_float32(grad):
    x = T.fvector()
    cost = T.max(T.erf(x) + T.log2(x) + T.exp2(x))
    assert "float64" not in dtypes_in(grad(cost, x), theano.Rop(cost, x, x))


def test_layers_and_optimizers_keep_float32_on_theanos_variables():
    x = T.ftensor3()
    results = [
        nn.GRU(4, 2, rng=0)(x, T.fmatrix())[0],
        nn.MultiHeadAttention(4, 2, rotary=True, causal=True, dropout=0.1, rng=0)(x),
        nn.SpectralNorm(nn.Linear(4, 2, rng=0), rng=0)(x),
        nn.RMSNorm(4)(x),
        nn.GroupNorm(1, 2)(x),
        kt.ctc_loss(x, [[1]]),
        kt.gelu(x),
    ]
    assert {y.dtype for y in results} == {"float32"}
    model = nn.Sequential(nn.Linear(2, 2, rng=0), nn.BatchNorm(2), nn.Dropout(0.1, rng=0))
    w = theano.shared(np.float32(1))
    loss = kt.mean(model(T.fmatrix())) * w
    updates = optim.Adam(optim.one_cycle(0.1, 9)).updates(loss, [w, *model.parameters()])
    updates |= model.updates(loss)
    assert loss.dtype == "float32"
    assert all(new.dtype == old.dtype for old, new in updates.items())


def test_equality_is_identity():
    x, y = T.fvector(), kt.vector()
    assert (x == 0, x != 0, x == x, x != x, x == y, y == x) == (0, 1, 1, 0, 0, 0)
    assert [y, 0, None, x].index(x) == 3 and sum(x != item for item in (0, y, x)) == 2
    assert T.switch(x == 0, 1, 2).eval() == T.switch(x == x + 1, 1, 2).eval() == 2
    assert (x * (x != 0)).eval({x: [0, 3]}).tolist() == [0, 3]


MISTAKES = {
    "number": lambda x, y: kt.where(x == 0, 1.0, 2.0),
    "array": lambda x, y: kt.sum(np.zeros(2) != x),
    "elsewhere": lambda x, y: kt.astype(operator.ne(x, 0), "float32"),
    "combined": lambda x, y: kt.where((x == 0) | ~(x == 1), x, 2.0),
    "native": lambda x, y: kt.mean(y == x),
    "parameter": lambda x, y: kt.mean(nn.Parameter([1.0]) == x),
    "computed": lambda x, y: kt.mean(kt.exp(x + y) == x),
    "operator": lambda x, y: y * (x == -x),
    "mask": lambda x, y: y[x != 0],
    "branch": lambda x, y: kt.ifelse(x[0] != x[1], x, y),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_native_functions_refuse_identity_as_a_tensor(name):
    with pytest.raises(GraphTypeError, match=r"use equal\(a, b\)"):
        MISTAKES[name](T.fvector(), kt.vector())


def test_native_functions_take_other_bools():
    x = T.fvector()
    assert x not in [-x] and kt.where(False, 1, 2).eval() == 2


def _builders():
    """Every public function and op of the modules that build graphs."""
    packages = map(importlib.import_module, ["theano.tensor", "theano.sparse", "theano.sandbox"])
    found = [pkgutil.walk_packages(p.__path__, f"{p.__name__}.") for p in packages]
    names = [module.name for walk in found for module in walk if "._" not in module.name]
    for name in ["theano.tensor", "theano.scalar", "theano.gradient", "theano.ifelse", *names]:
        for key, item in vars(importlib.import_module(name)).items():
            builds = inspect.isfunction(item) or isinstance(item, kt.Op)
            if builds and item.__module__.startswith("theano.") and key[0] != "_" and key != "use":
                yield f"{name}.{key}", item


def test_no_function_of_the_door_makes_native_variables():
    """This finds a forgotten `door`. Each is tried on arguments that can pass no rules on."""
    matrix, images = np.eye(2), np.ones((1, 1, 2, 2))
    sparse = scipy.sparse.csr_matrix(matrix)
    firsts = [2, "x", np.ones(2), np.arange(2), matrix, images, sparse, [matrix, matrix]]
    trials = [(a, *rest) for a in firsts for rest in [(), (a,), (1,), (a, a), ((1, 1),)]]
    native, reached = set(), set()
    for item, name in {item: name for name, item in _builders()}.items():
        for arguments in trials:
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                made = [x for x in flatten(item(*arguments))[0] if isinstance(x, kt.Variable)]
                reached.update([name] if made else [])
                native.update(name for x in made if x.dialect is NATIVE and hasattr(x, "dtype"))
    assert len(reached) > 300 and not native


def test_compiling_computes_no_test_values(monkeypatch):
    x = T.fvector()
    x.tag.test_value = np.float32([1, 2])
    with kt.config.change(test_values="raise"):
        ys = theano.scan(lambda row: T.log(T.nnet.sigmoid(row)), x)[0]
        slope = theano.grad(ys.sum(), x)
        with monkeypatch.context() as patch:
            patch.setattr(op, "get_test_value", pytest.fail)
            got = theano.function([x], slope)(x.tag.test_value)
    np.testing.assert_allclose(got, slope.tag.test_value, rtol=1e-5)


def test_one_graph_takes_parts_from_both():
    x, w = kt.matrix("x"), theano.shared(np.array([1, -2], "float32"))
    loss = kt.mean(T.sqr(kt.tanh(T.dot(x, w))))
    a = np.array([[0.5, 0.1], [0.2, 0.3]], "float32")
    h = np.tanh(a @ w.get_value())
    for library, grad in [(kt, theano.grad), (theano, kt.grad)]:
        slope = library.function([x], grad(loss, w))(a)
        np.testing.assert_allclose(slope, a.T @ (h * (1 - h**2)), rtol=1e-5)


def test_a_node_holds_the_operation_of_the_engine():
    x = T.fvector()
    for node in (T.mul(x, x).owner, T.mul.make_node(x, x)):
        assert type(node.op) is type((x * x).owner.op)
        assert node.op == T.mul
        assert hash(node.op) == hash(T.mul)
        assert node.op(x, 0.1).dtype == "float32"


UNCHANGED = """
import sys, kroton.compat, kroton.data, kroton.sparse

def members():
    modules = [m for name, m in sys.modules.items() if name.split(".")[0] == "kroton"]
    kinds = {x for m in modules for x in vars(m).values() if isinstance(x, type)}
    return {kind: dict(vars(kind)) for kind in kinds if kind.__module__.startswith("kroton")}

before = members()
kroton.compat.install()
import theano.sparse, theano.sandbox.cuda.dnn, theano.gpuarray, pylearn2.sandbox.cuda_convnet.pool
changed = [kind for kind, old in before.items() if dict(vars(kind)) != old]
assert len(before) > 100 and not changed, changed
"""


def test_importing_the_door_changes_no_class_of_the_engine():
    subprocess.run([sys.executable, "-c", UNCHANGED], check=True)


def test_a_float32_sum_widens_every_term():
    x, terms = T.fvector(), np.zeros(4096, "float32")
    terms[[0, 64, 128]] = 2**30, 1, -(2**30)
    assert theano.function([x], x.sum())(terms) == 1

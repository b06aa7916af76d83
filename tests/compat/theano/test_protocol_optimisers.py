"""Users' optimisers, and the graphs that they work on."""

import numpy as np
import pytest
import theano.tensor as T
from theano.compile import get_default_mode, optdb
from theano.gof import graph
from theano.tensor import opt

import theano
from theano import gof


class Abstract(theano.Op):
    """Cannot run until an optimiser replaces it."""

    __props__ = ()

    def make_node(self, x):
        return theano.Apply(self, [x], [x.type()])


def doubler():
    @gof.local_optimizer([Abstract])
    def local_double(node):
        return isinstance(node.op, Abstract) and [2 * node.inputs[0]]

    return local_double


@pytest.fixture(autouse=True)
def _forget_registrations(monkeypatch):
    for db in (optdb, *optdb._entries.values()):
        if isinstance(db, gof.DB):
            monkeypatch.setattr(db, "_entries", dict(db._entries))


@pytest.mark.parametrize("phase", ["canonicalize", "stabilize", "specialize", "uncanonicalize"])
def test_registered_optimisers_reach_updates_loops_and_inner_graphs(phase):
    getattr(opt, f"register_{phase}")("mine")(doubler())
    x, w, inner = T.dvector(), theano.shared(np.ones(2)), T.dvector()
    steps, _ = theano.scan(lambda h: Abstract()(h) + w, outputs_info=x, n_steps=2)
    called = theano.OpFromGraph([inner], [Abstract()(inner)])(x)
    f = theano.function([x], [steps[-1], called], updates={w: Abstract()(w)})
    assert [y.tolist() for y in (*f([1, 2]), w.get_value())] == [[7, 11], [2, 4], [2, 2]]
    assert not {"clients", "fgraph"} & {*vars(w), *vars(x)}
    mode = get_default_mode()
    for without in (mode.excluding("mine"), mode.excluding(phase), "FAST_COMPILE"):
        with pytest.raises(NotImplementedError, match="no perform"):
            theano.function([x], steps, without)([1, 2])
    including = theano.Mode(optimizer=None).including("mine")
    assert theano.function([x], called, including)([1, 2]).tolist() == [2, 4]


def test_positions_order_global_optimisers_and_a_mode_can_add_one():
    seen = []

    def spy(label):
        return gof.optimizer(lambda fgraph: seen.append((label, str(fgraph.outputs[0].owner.op))))

    optdb.register("late", spy("late"), 70, "fast_run")
    optdb.register("double", gof.TopoOptimizer(doubler()), 60, "fast_run", "inplace")
    optdb.register("unwanted", spy("unwanted"), 1)
    x = T.dvector()
    theano.function([x], Abstract()(x), get_default_mode().register((spy("early"), 0)))
    assert seen == [("early", "Abstract"), ("late", "multiply")]
    with pytest.raises(ValueError, match="registered already"):
        optdb.register("late", spy("late"), 70)


@pytest.mark.parametrize(
    "transform",
    [lambda node: 1 / 0, lambda node: [node.inputs[0].sum()], lambda node: [T.dvector()]],
)
def test_a_faulty_optimiser_is_skipped_with_a_warning(transform):
    opt.register_specialize(gof.local_optimizer([T.exp])(transform))
    x = T.dvector()
    with pytest.warns(UserWarning, match="was skipped"):
        assert theano.function([x], T.exp(x))([0]) == 1
    errors = (ZeroDivisionError, TypeError, gof.MissingInputError)
    with theano.change_flags(on_opt_error="raise"), pytest.raises(errors):
        theano.function([x], T.exp(x))


@pytest.mark.parametrize("drive", [gof.TopoOptimizer, lambda o: gof.EquilibriumOptimizer([o])])
def test_an_optimiser_that_never_settles_is_stopped(drive):
    x = T.dvector()
    with pytest.raises(gof.InconsistencyError, match="keeps changing"):
        drive(gof.OpSub(T.exp, T.exp)).optimize(gof.FunctionGraph([x], [T.exp(x)]))


def test_patterns_merging_and_clients():
    x, y, z = T.dscalars("xyz")
    result = z + T.exp(y) * x / T.exp(y)
    fgraph = gof.FunctionGraph([x, y, z], [result])
    cancel = gof.TopoOptimizer(gof.PatternSub((T.true_div, (T.mul, "a", "b"), "a"), "b"))
    cancel.optimize(fgraph)
    assert len(fgraph.inputs[1].clients) == 2
    gof.MergeOptimizer().optimize(fgraph)
    assert str(fgraph) == "[add(z, divide(multiply(*1 -> exp(y), x), *1))]"
    cancel.optimize(fgraph)
    assert (str(fgraph), len(fgraph.apply_nodes)) == ("[add(z, x)]", 1)
    assert fgraph.outputs[0].clients == [("output", 0)]
    assert len(graph.ops([x, y, z], [result])) == 5


def test_a_feature_can_refuse_a_change():
    class NoSines(gof.Feature):
        def validate(self, fgraph):
            if any(node.op == T.sin for node in fgraph.apply_nodes):
                raise gof.InconsistencyError("a sine")

    x = T.dscalar("x")
    fgraph = gof.FunctionGraph([x], [-T.exp(x)], [NoSines()])
    with pytest.raises(gof.InconsistencyError):
        fgraph.replace_validate(fgraph.outputs[0].owner.inputs[0], T.sin(fgraph.inputs[0]))
    assert (str(fgraph), len(fgraph.apply_nodes)) == ("[negative(exp(x))]", 2)


def test_walks_and_copies():
    x, y, w = T.dscalar("x"), T.dscalar("y"), theano.shared(2.0)
    first, second = T.exp(x), y * w
    total = first + second
    order = graph.io_toposort([x, y], [total], {first.owner: [second.owner]})
    assert order == [second.owner, first.owner, total.owner]
    assert graph.orphans([x, y], [total]) == [w]
    assert graph.io_connection_pattern([x, y], [first, total]) == [[True, True], [False, True]]
    (a, b), (copy,) = graph.clone([x, y], [total])
    assert a is not x
    assert copy.eval({a: 0, b: 3}) == 7


def test_a_replacement_of_another_type_needs_permission():
    x, m = T.dvector(), T.fmatrix()
    with pytest.raises(TypeError):
        theano.clone(x * x, {x: m})
    assert theano.clone(x * x, {x: m}, strict=False).type == m.type
    f = theano.function([m], x + 1, givens={x: m}, rebuild_strict=False)
    assert f([[1, 2]]).tolist() == [[2, 3]]

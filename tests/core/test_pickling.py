"""Pickling and deep copying of graphs and functions."""

import copy
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kroton as kt
from folders import FIXTURES
from kroton import errors
from kroton.core import serial
from kroton.core.traversal import ancestors
from kroton.system.host import usable_cores
from support import reloaded

either_way = pytest.mark.parametrize("duplicate", [reloaded, copy.deepcopy])


def chain(length):
    links = [kt.scalar("x")]
    for _ in range(length):
        links.append(kt.sin(links[-1]))
    return links


@either_way
def test_a_graph_keeps_its_structure_and_gets_its_own_state(duplicate):
    x, w = kt.vector("x"), kt.shared([1.0, 2.0], name="w")
    hidden = x * w
    hidden.tag.partner = cost = (hidden**2).sum()
    assert cost.eval({x: [1, 1]}) == 5
    cost2, table, x2, w2 = duplicate((cost, {hidden: "hidden"}, x, w))
    (hidden2,) = table
    assert hidden2.operands == [x2, w2]
    assert hidden2.tag.partner is cost2
    assert (x2.name, x2.type, cost2.owner.origin) == ("x", x.type, cost.owner.origin)
    w2.set_value([10.0, 20.0])
    assert_array_equal(kt.grad(cost2, hidden2).eval({x2: [1, 1]}), [20, 40])
    assert (cost2.eval({x2: [1, 1]}), cost.eval({x: [1, 1]})) == (500, 5)


@either_way
def test_a_function_carries_a_copy_of_its_state(duplicate):
    x, total = kt.scalar("x"), kt.shared(0.0)
    f = kt.function([kt.In(x, value=1)], {"sum": total + x}, updates={total: total + x}, name="f")
    f(5)
    f.trust_input = True
    g, total2 = duplicate((f, total))
    assert [g(), g(x=2), g.name, g.trust_input] == [{"sum": 6}, {"sum": 8}, "f", True]
    assert (total.get_value(), total2.get_value()) == (5, 8)


@either_way
def test_a_deep_graph_needs_no_recursion(duplicate):
    links = chain(3000)
    copies = duplicate(links[::-1])[::-1]
    assert ancestors(copies[-1:]) == copies
    assert not set(copies) & set(links)


def test_size_is_linear_however_the_variables_are_listed():
    short, long = chain(200), chain(800)
    for order in (1, -1):
        assert len(pickle.dumps(long[::order])) < 4.5 * len(pickle.dumps(short[::order]))


@either_way
def test_default_updates_that_all_depend_on_the_end_of_the_graph(duplicate):
    cells = [kt.shared(1.0) for _ in range(500)]
    total = sum(cells[1:], cells[0])
    for cell in cells:
        cell.default_update = total
    total2, last = duplicate((total, cells[-1]))
    assert last.default_update is total2


@either_way
def test_a_shallow_copy_of_a_shared_variable_stays_an_alias(duplicate):
    w = kt.shared(1.0)
    w2, alias = duplicate((w, copy.copy(w)))
    alias.set_value(2.0)
    assert (w.get_value(), w2.get_value()) == (1, 2)


def test_deepcopy_keeps_what_its_memo_holds():
    w = kt.shared(1.0)
    y = copy.deepcopy(-w, {id(w): w})
    assert y.operands[0] is w
    w.set_value(3.0)
    assert y.eval() == -3


def test_picklers_that_take_turns():
    links, files = chain(5), [io.BytesIO(), io.BytesIO()]
    picklers = [pickle.Pickler(file) for file in files]
    for link in (links[2], links[5]):
        for pickler in picklers:
            pickler.dump(link)
    for file in files:
        loader = pickle.Unpickler(io.BytesIO(file.getvalue()))
        middle, end = loader.load(), loader.load()
        assert ancestors([end]).index(middle) == 2


def test_a_pickle_in_the_first_format_loads():
    """It holds `w`, and a function of `x` that gives `sum(tanh(x @ w))` and halves `w`."""
    w, f = pickle.loads((FIXTURES / "function_v1.pkl").read_bytes())
    assert_allclose(f([[1, 1]]), np.tanh([4, 6]).sum(), rtol=1e-6)
    assert_array_equal(w.get_value(), [[0.5, 1], [1.5, 2]])


def stored_run():
    """A spectral, batch and weight norm, two steps into clipped momentum with a falling rate.

    `after_step` holds their variables after three more calls of `step`, and `after_loss` after
    three steps from a fresh velocity, both as the version that wrote the file computed them.
    """
    return pickle.loads((FIXTURES / "training_v1.pkl").read_bytes())


@pytest.mark.parametrize("start", ["step", "loss", "model"])
def test_a_stored_run_goes_on_training(start):
    run = stored_run()
    model, x, loss, step = (run[key] for key in ("model", "x", "loss", "step"))
    if start != "step":
        loss = loss if start == "loss" else ((model(x) - x[:, :1]) ** 2).mean()
        updates = run["optimizer"].updates(loss, model.parameters())
        step = kt.function([x], updates=updates | (model.updates(loss) if start == "loss" else {}))
    for _ in range(3):
        step(run["batch"]), run["rate"].eval()
    wanted = run["after_step" if start == "step" else "after_loss"]
    assert list(model.named_variables()) == list(wanted)
    for name, variable in model.named_variables().items():
        assert_allclose(variable.get_value(), wanted[name], rtol=1e-4, atol=1e-6, err_msg=name)


COPIES = {
    "copy": copy.copy,
    "deep": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
}


@pytest.mark.parametrize("duplicate", [*COPIES.values(), kt.Function.copy], ids=[*COPIES, "method"])
def test_a_copy_of_a_function_keeps_its_settings(duplicate):
    x = kt.vector("x")
    with kt.config.change(winograd=False, nan_guard=True, num_threads=1021, vectors="neon"):
        f = kt.function([x], kt.log(x))
    assert duplicate(f)._options == f._options
    with kt.config.change(nan_guard=True, num_threads=1):
        guarded = kt.function([x], kt.log(x))
    with pytest.raises(kt.errors.KrotonError, match="NaN"):
        duplicate(guarded)([-1])
    plain = kt.function([x], kt.log(x))
    with kt.config.change(nan_guard=True):
        assert np.isnan(duplicate(plain)([-1]))


def test_a_pickle_leaves_the_default_threads_to_the_process_that_loads_it():
    with kt.config.change(num_threads=usable_cores()):
        data = pickle.dumps(kt.function([], kt.constant(1)))
    with kt.config.change(num_threads=1021):
        assert pickle.loads(data)._options.threads == 1021


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
def test_a_copy_of_the_settings_records_those_in_force(duplicate):
    with kt.config.change(num_threads=1021):
        saved = duplicate(kt.config)
    saved.winograd = not kt.config.winograd
    with kt.config.change(num_threads=3):
        assert (saved.num_threads, saved.winograd) == (1021, not kt.config.winograd)
    assert stored_run()["config"].winograd is False


class Doubled(kt.Op):
    __props__ = ("label",)

    def __init__(self, label):
        self.label = label

    def make_node(self, x):
        return kt.Apply(self, [x], [Noted(x.type)])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = 2 * inputs[0]


class Noted(kt.Variable):
    pass


class Quiet(kt.Print):
    def __reduce__(self):
        return Quiet, ("rebuilt", ())


@kt.as_op([kt.TensorType("float32", ())], [kt.TensorType("float32", ())])
def halved(x):
    return x / 2


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_users_classes_and_attributes_are_kept(protocol):
    x = kt.scalar("x")
    y = Doubled("twice")(Quiet()(halved(x)))
    y.unit, y.owner.tag.seen, y.owner.op.notes = "metre", True, [y]
    x2, y2 = pickle.loads(pickle.dumps((x, y), protocol))
    assert (type(y2), y2.unit, y2.owner.tag.seen) == (Noted, "metre", True)
    assert y2.owner.op == Doubled("twice") and y2.owner.op.notes[0] is y2
    (printed,) = y2.operands
    assert printed.owner.op == Quiet("rebuilt", ()) and printed.operands[0].owner.op is halved
    assert y2.eval({x2: 3}) == 3


def test_an_unknown_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(serial, "FORMAT", 99)
        data = pickle.dumps(kt.scalar("x"))
    with pytest.raises(errors.DataError, match="format 99"):
        pickle.loads(data)


def test_an_unknown_name_is_refused():
    data = pickle.dumps(kt.vector("x").sum(), 0).replace(b"VSum\n", b"VNewer\n")
    with pytest.raises(errors.DataError, match="holds a Newer"):
        pickle.loads(data)

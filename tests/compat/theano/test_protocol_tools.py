"""Modes, printing, and the utilities around Theano's compiler."""

import importlib
import io
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import theano.tensor as T
from theano.compile import debugmode
from theano.gof import compilelock
from theano.misc import pkl_utils
from theano.tests import disturb_mem, record
from theano.tests import unittest_tools as utt
from theano.tests.breakpoint import PdbBreakpoint

import theano
from theano import gof, printing, typed_list

PYTHON = [sys.executable, "-c"]
START = "import kroton.compat; kroton.compat.install(); import theano; "


def test_watching_modes_see_every_operation():
    x, seen = T.dvector(), []

    def after(i, node, fn):
        seen.append((i, str(node.op), fn.inputs[0][0].tolist(), fn.outputs[0][0].tolist()))

    theano.function([x], -abs(x), theano.compile.MonitorMode(post_func=after))([-2])
    assert seen == [(0, "absolute", [-2], [2]), (1, "negative", [2], [-2])]
    wrapped = gof.WrapLinkerMany([gof.OpWiseCLinker()], [lambda i, node, fn: fn(), after])
    assert theano.function([x], T.log(1 + T.exp(x)), theano.Mode(wrapped))([1000]) == 1000
    assert seen[-1][-1] == [1000]
    linker = gof.vm.VM_Linker(callback=lambda node, storage_map, **_: seen.append(storage_map))
    theano.function([x], -x, theano.Mode(linker))([3])
    assert [cell[0].tolist() for cell in seen[-1].values()] == [[3], [-3]]
    assert theano.function([x], -x, theano.Mode(gof.OpWiseCLinker(allow_gc=False)))([3]) == -3


def test_a_replay_must_match_its_record():
    def play(text, value):
        disturb_mem.disturb_mem()
        file, x = io.StringIO(text), T.dscalar()
        mode = record.RecordMode(record.Record(file, replay=bool(text)))
        assert theano.function([x], 2 * x, mode, name="f")(value) == 2 * value
        return file.getvalue()

    text = play("", 1)
    play(text, 1)
    with pytest.raises(record.MismatchError):
        play(text, 2)


def test_nan_guard_mode():
    x = T.dvector()
    with pytest.raises(AssertionError):
        theano.function([x], T.log(x), "NanGuardMode")([-1])
    lenient = theano.compile.nanguardmode.NanGuardMode(True, False, False).excluding("inplace")
    assert theano.function([x], T.log(x), lenient)([0]) == -np.inf


def test_debug_mode_finds_undeclared_writes_and_nans():
    x = T.dvector()
    negate = theano.as_op([T.dvector], [T.dvector])(lambda a: np.negative(a, out=a))
    with pytest.raises(debugmode.BadDestroyMap):
        theano.function([x], negate(x), "DebugMode")([1])
    with pytest.raises(debugmode.InvalidValueError):
        theano.function([x], T.log(x), "DebugMode")([-1])
    assert np.isnan(theano.function([x], T.log(x), debugmode.DebugMode(check_isfinite=False))([-1]))


def test_profiles_add_up():
    x, stats, report = T.dvector(), theano.ProfileStats(False), io.StringIO()
    for y in (T.exp(x), T.tanh(x)):
        theano.function([x], y, profile=stats)([1])
    stats.summary(report)
    assert stats.fct_callcount == 2
    assert "tanh" in report.getvalue()
    assert theano.function([x], x + 1).profile is None


def test_function_methods():
    x, w, other = T.dscalar("x"), theano.shared(1.0), theano.shared(5.0)
    f = theano.function([x], x * w, updates={w: w + 1})
    assert (f.get_shared(), [i.variable for i in f.maker.inputs]) == ([w], [x, w])
    assert f.copy(True, {w: other})(2) == [10]
    other.container.storage[0] = 3.0
    w.zero()
    assert (other.get_value(), f.value[w]) == (3, 0)


def test_shared_constructors():
    def from_text(value, name=None, **options):
        return theano.shared(float(value + ""), name)

    theano.compile.shared_constructor(from_text)
    try:
        assert [theano.shared(v).get_value() for v in ("1.5", 2)] == [1.5, 2]
    finally:
        theano.compile.shared_constructor(from_text, remove=True)


def test_numpy_treats_a_variable_as_an_object():
    x, total = T.dscalar(), np.ones(2)
    total += x
    built = [np.exp(x), np.sum([x, x, 1]), np.abs(x), np.sqrt(np.array([-x, x]))[0], total[1]]
    np.testing.assert_allclose(theano.function([x], built)(-4), [np.exp(-4), -7, 4, 2, -3])
    with pytest.raises(TypeError, match="symbolic"):
        np.asarray(x, "float64")


def test_printing(tmp_path):
    x = T.dscalar("x")
    hidden = T.tanh(x)
    hidden.name = "hidden"
    y = T.exp(T.sin(hidden))
    for options, count in [({}, 3), ({"depth": 1}, 1), ({"stop_on_name": True}, 2)]:
        assert printing.debugprint(y, file="str", **options).count(" = ") == count
    assert "sin" not in printing.debugprint(theano.function([x], y), depth=1, file="str")
    printer = printing.pprint.clone()
    printer.assign(T.sin, printing.FunctionPrinter("sine"))
    printer.assign(T.exp, printing.OperatorPrinter("e^", 0))
    assert (printer(-y), theano.pp(y)) == ("(-(e^sine(tanh(x))))", "exp(sin(tanh(x)))")
    printing.pydotprint(y, tmp_path / "graph", format="dot", var_with_name_simple=True)
    assert "tanh" in (tmp_path / "graph.dot").read_text()
    tags = printing._TagGenerator()
    assert [tags.get_tag() for _ in range(27)][24:] == ["Y", "Z", "BA"]


class TestShapes(utt.InferShapeTester):
    def test_an_op_needs_infer_shape(self):
        x, kind = T.dvector(), theano.compile.FromFunctionOp
        told = theano.as_op([T.dvector], [T.dvector], lambda node, shapes: shapes)(np.sort)
        self._compile_and_check([x], [told(x)], [np.ones(3)], kind)
        with pytest.raises(AssertionError, match="infer_shape"):
            silent = theano.as_op([T.dvector], [T.dvector])(np.sort)
            self._compile_and_check([x], [silent(x)], [np.ones(3)], kind)


def test_numeric_grad():
    estimate = theano.gradient.numeric_grad(lambda a, b: (a * a).sum() * b, [np.arange(3.0), 2.0])
    np.testing.assert_allclose(estimate.gf[0], [0, 4, 8], atol=1e-5)
    assert estimate.max_err([np.array([0, 4, 9]), np.array(5)], 1e-4, 1e-4)[:2] == (0, 2)


def test_checkpoints_are_zip_files_of_named_arrays():
    model, file = [theano.shared(np.full(2, n), "w") for n in (1.0, 2.0)], io.BytesIO()
    pkl_utils.dump(model, file)
    assert [w.get_value()[0] for w in pkl_utils.load(file)] == [1, 2]
    file.seek(0)
    assert np.load(file)["w_2"].tolist() == [2, 2]
    with pytest.raises(ValueError, match="damaged"):
        pkl_utils.load(io.BytesIO(file.getvalue()[:50]))
    x, file = T.dscalar(), io.BytesIO()
    x.tag.test_value, x.tag.note = 1.0, "kept"
    pkl_utils.StripPickler(file).dump(x)
    assert vars(pickle.loads(file.getvalue()).tag) == {"note": "kept"}


def test_the_lock_keeps_other_processes_out(tmp_path):
    script = "import fcntl, sys; fcntl.flock(open(sys.argv[1]), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    probe = [*PYTHON, script, tmp_path / "lock"]
    with compilelock.lock_ctx(tmp_path):
        compilelock.get_lock(tmp_path)
        compilelock.release_lock()
        assert subprocess.run(probe, capture_output=True).returncode
    assert not subprocess.run(probe).returncode


def test_small_utilities():
    assert importlib.import_module("theano.compat.six.moves").xrange is range
    assert importlib.import_module("theano.compat.six.moves.cPickle").loads is pickle.loads
    assert theano.compat.exc_message(OSError(KeyError("inner"))) == "inner"
    assert gof.local_bitwidth() == gof.cmodule.python_int_bitwidth() == 8 * np.intp().itemsize
    assert theano.misc.strutil.render_string("%(a)s\n5%%", {"a": 1}) == "1\n5%"
    with pytest.raises(ValueError, match="line 2"):
        theano.misc.strutil.render_string("\n%(b)s", {})
    assert list(theano.misc.ordered_set.OrderedSet("bab").union("c")) == ["b", "a", "c"]
    assert len({theano.misc.frozendict.frozendict(a=1) for _ in range(2)}) == 1
    x = T.dscalar()
    choice = theano.ifelse.IfElse(1)(x > 0, x, theano.raise_op.Raise("negative", KeyError)(x))
    assert T.opt.make_vector(choice, 2).eval({x: 1}).tolist() == [1, 2]
    with pytest.raises(KeyError, match="negative"):
        choice.eval({x: -1})


@pytest.mark.parametrize(
    ("encoding", "wanted"), [("utf-8-sig", "float32 -O1"), ("utf-16", "INI file in UTF-8")]
)
def test_a_theanorc_as_windows_saves_it(tmp_path, encoding, wanted):
    text = "[global]\nfloatX = float32 ; café\n[gcc]\ncxxflags = -O1\n"
    (tmp_path / "rc").write_text(text, encoding=encoding, newline="\r\n")
    script = START + "print(theano.config.floatX, theano.config.gcc.cxxflags)"
    env = os.environ | {"THEANORC": str(tmp_path / "rc"), "THEANO_FLAGS": ""}
    done = subprocess.run([*PYTHON, script], env=env, capture_output=True, text=True)
    assert wanted in done.stdout + done.stderr


@theano.change_flags(compute_test_value="raise")
def test_test_values_of_folded_and_cloned_variables():
    x, v = T.dscalar(), T.dvector()
    x.tag.test_value, v.tag.test_value = 1.0, np.arange(2.0)
    assert x.shape.tag.test_value.shape == (0,)
    assert theano.clone(v[1:] + 1, {v: T.ones(2) * x}).eval({x: 3}).tolist() == [4]


def test_a_subclass_with_a_mixin_has_only_its_own_instances():
    class Factor:
        pass

    class Observed(Factor, T.TensorVariable):
        pass

    assert isinstance(Observed(T.dscalar), T.TensorVariable)
    assert not isinstance(Factor(), Observed)


def test_typed_lists():
    items, v = typed_list.TypedListType(T.dvector)(), T.dvector()
    longer = items.append(v).extend(typed_list.make_list([2 * v, v]))
    built = [longer.remove(v).reverse(), longer[1:3], longer[-2] + 1, longer.count(v)]
    *lists, item, count = theano.function([items, v], built)([[1, 2]], [3])
    assert [[a.tolist() for a in found] for found in lists] == [[[3], [6], [1, 2]], [[3], [6]]]
    assert (item, count, longer.ind(v).eval({items: [[1]], v: [3]})) == (7, 2, 1)
    with pytest.raises(TypeError):
        items.append(T.dmatrix())


def test_a_breakpoint_can_change_values(monkeypatch):
    monkeypatch.setattr(
        sys, "breakpointhook", lambda: sys._getframe(1).f_locals["monitored"][0].fill(0)
    )
    x = T.dscalar()
    y = PdbBreakpoint("big")(x > 1, x)
    f = theano.function([x], [y, T.grad(3 * y, x)])
    assert (f(1), f(2)) == ([1, 3], [0, 3])


def test_function_dump(tmp_path):
    x = T.dscalar()
    theano.function_dump(tmp_path / "f", [x], theano.scalar.j0(x), mode=theano.Mode("py"))
    f = theano.function(**pickle.loads((tmp_path / "f").read_bytes()))
    np.testing.assert_allclose(f(0.1), scipy.special.j0(0.1), rtol=1e-14)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)])
def test_the_log_of_a_normal_tail_is_stable(dtype, tolerance):
    x, a = T.vector(dtype=dtype), np.array([-1, 0, 0.5, 7, 9, 24, 26, 300])
    value = np.log(scipy.special.erfcx(a)) - a * a
    slope = -2 / np.sqrt(np.pi) / scipy.special.erfcx(a)
    for y in (T.log(T.erfc(x)), T.log(1 - T.erf(x)), T.log(1 + T.erf(-x))):
        found = theano.function([x], [y, T.grad(y.sum(), x)])(a.astype(dtype))
        np.testing.assert_allclose(found, [value, slope], rtol=tolerance, atol=tolerance)

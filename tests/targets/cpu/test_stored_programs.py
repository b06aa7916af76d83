"""A function finds the program that an equal one compiled, and never any other."""

import gc
import typing
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import kroton as kt
from kroton.compiler import pipeline
from kroton.core.trees import flatten
from kroton.errors import BoundsError, CheckError, NumericalError, ShapeError
from kroton.ops.gather import Require
from kroton.targets import cache
from kroton.targets.cpu import image, jit, stored
from pickle_samples import GRAPHS, MATRIX
from support import assert_same, python, randn

X = randn(4, 4)


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """A private cache that is in use. It gives a list with an item for each compilation."""
    made, freeze = [], pipeline.freeze

    def watched(*arguments, **options):
        frozen = freeze(*arguments, **options)
        made.append([weakref.ref(x.owner) for x in frozen[0].live.variables if x.owner])
        return frozen

    monkeypatch.setattr(pipeline, "freeze", watched)
    # A kernel that an earlier test loaded is not in this cache, so it must stay in memory.
    monkeypatch.setattr(jit, "_loaded", dict(jit._loaded))
    monkeypatch.setattr(stored, "source_digest", lambda: "as it is")
    with kt.config.change(cache_dir=tmp_path, verify=False):
        yield made


def run(build, value=X, **options):
    x = kt.matrix("x", dtype=value.dtype.name)
    return kt.function([x], flatten(build(x))[0], **options)(value)


def programs():
    return sorted(cache.directory().glob("p*"))


def dense(results):
    return [y.toarray() if scipy.sparse.issparse(y) else y for y in results]


@pytest.mark.parametrize("name", GRAPHS)
def test_every_kind_of_op_is_stored_and_gives_the_same_bits(compiled, name):
    cold = dense(run(GRAPHS[name], MATRIX))
    compiled.clear()
    assert_same(dense(run(GRAPHS[name], MATRIX)), cold, tolerance=0)
    assert not compiled


def test_every_kind_of_address_can_be_stored():
    assert set(typing.get_args(image.Address)) <= set(stored._CLASSES.values())


def test_another_process_needs_no_planner(tmp_path):
    script = """
        import sys
        import numpy as np
        import kroton as kt
        x, w = kt.matrix("x"), kt.shared(np.eye(3, dtype="float32"))
        y = kt.sort(x @ w + kt.constant(np.arange(6, dtype="float32")).reshape((2, 3)))
        f = kt.function([x], kt.linalg.det(y @ y.T), updates={w: 2 * w})
        print([round(float(f(np.ones((2, 3), "float32")))) for _ in range(2)])
        print("kroton.compiler.plan.planner" in sys.modules)
    """
    runs = [python(script, KROTON_CACHE_DIR=tmp_path, PYTHONHASHSEED=seed) for seed in (1, 2)]
    assert [done.stdout + done.stderr for done in runs] == ["[54, 54]\nTrue\n", "[54, 54]\nFalse\n"]


def table(changed):
    values = np.arange(160_000.0).reshape(4, -1)
    values[2, 20_000] += changed
    return kt.constant(values)


NEARLY_EQUAL = [
    lambda x: x - x.T,
    lambda x: x.T - x,
    lambda x: [x - x.T, x],
    lambda x: [x, x - x.T],
    lambda x: 1 / (0 * abs(x) * 1.0),
    lambda x: 1 / (0 * abs(x) * -1.0),
    lambda x: x + 1,
    lambda x: x + np.nextafter(1, 2),
    lambda x: x.sum(0),
    lambda x: x.sum(1),
    lambda x: x.astype("int8"),
    lambda x: x.astype("int16"),
    lambda x: kt.sort(x, 0),
    lambda x: kt.sort(x, 1),
    lambda x: x + table(0).sum(1),
    lambda x: x + table(1).sum(1),
    lambda x: x + np.ones((4, 4)),
    lambda x: x + np.eye(4),
    lambda x: kt.scan(lambda h, row: (h + row, h), x[0], x),
    lambda x: kt.scan(lambda h, row: (h + row, row), x[0], x),
    lambda x: kt.scan(lambda h, row: (h + row, h), x[0], x, reverse=True),
    lambda x: kt.ifelse(x[0, 0] > 0, x, -x),
    lambda x: kt.ifelse(x[0, 0] > 0, -x, x),
]


def test_nearly_equal_graphs_keep_apart(compiled):
    for number, build in enumerate(NEARLY_EQUAL * 2, 1):
        assert_same(run(build), run(build, backend="reference"), tolerance=1e-15)
        assert len(compiled) == min(number, len(NEARLY_EQUAL))


def test_one_op_used_twice_differs_from_two_alike(compiled, capsys):
    one = kt.Print("seen")
    for second in (one, kt.Print("seen"), kt.Print("other")):
        printed = []
        for folder in (kt.config.cache_dir, kt.config.cache_dir / "empty" / str(id(second))):
            with kt.config.change(cache_dir=folder):
                run(lambda x, second=second: [one(x), second(x)])
            printed.append(capsys.readouterr().out)
        assert printed[0] == printed[1] != ""


def test_shared_variables_are_those_at_hand(compiled):
    def step(a, b, updated):
        v, w = kt.shared(a), kt.shared(b)
        target = (v, w)[updated]
        result = kt.function([], v - 2 * w, updates={target: target + 1})()
        assert_same([result, target.get_value()], [a - 2 * b, (a, b)[updated] + 1])

    step(X, X.T, 0)
    step(X.T, 3 * X, 0)
    assert len(compiled) == 1
    step(X, X.T, 1)
    step(X[:3], X[1:], 0)
    step(X.astype("float32"), X.astype("float32"), 0)
    assert len(compiled) == 4


def test_a_stored_program_notices_that_a_shared_variable_is_resized(compiled):
    for _ in range(2):
        w = kt.shared(X)
        f = kt.function([], w.sum(0))
        for value in (X, X[:3], X[:, :2]):
            w.set_value(value)
            assert_same(f(), value.sum(0))
    assert len(compiled) == 3


def test_whatever_else_decides_a_program_is_in_the_key(compiled):
    machine = stored.host_machine("host")
    changes = [
        kt.config.change(num_threads=kt.config.num_threads + 1),
        kt.config.change(winograd=False),
        kt.config.change(vectors="neon"),
        kt.config.change(nan_guard=True),
        mock.patch.object(stored, "source_digest", lambda: "edited"),
        mock.patch.object(stored, "host_machine", lambda _: machine._replace(cpu="generic")),
        mock.patch.object(stored, "_libraries", lambda: "upgraded"),
    ]
    run(kt.exp), run(kt.exp), run(kt.exp, rewrite=False)
    for number, change in enumerate(changes, 3):
        with change:
            run(kt.exp)
        assert len(compiled) == number
    assert np.__version__ in stored._libraries() and scipy.__version__ in stored._libraries()


@pytest.mark.parametrize("digests", [[None, None], ["before the planner was imported", None]])
def test_nothing_is_kept_if_the_source_is_in_doubt(compiled, digests):
    with mock.patch.object(stored, "source_digest", side_effect=digests):
        assert_same(run(kt.exp), [np.exp(X)])
    assert not programs()


def built_in(file, blank_lines, name, expression):
    """A function that a file of this name builds, after so many lines."""
    source = f"x, i = kt.vector({name!r}), kt.vector('i', dtype='int64')\ny = {expression}\n"
    scope = {"kt": kt}
    exec(compile("\n" * blank_lines + source, file, "exec"), scope)
    return kt.function([scope["x"], scope["i"]], scope["y"], nan_guard="log" in expression)


@pytest.mark.parametrize(
    ("expression", "bad", "kind", "text"),
    [
        ("x[1:] + x[i]", ([1, 2], [0, 0]), ShapeError, "shape (1,) and shape (2,)"),
        ("x[i]", ([1, 2], [5]), BoundsError, "index 5 is out of range for an axis of size 2"),
        ("kt.log(x) + i[0]", ([-1, 2], [0]), NumericalError, "log made a NaN"),
        ("kt.linalg.cholesky(kt.diag(x)) + i[0]", ([-1, 2], [0]), ValueError, "definite"),
    ],
)
def test_errors_name_the_lines_at_hand(compiled, expression, bad, kind, text):
    for file, blank_lines in [("first.py", 0), ("second.py", 7)]:
        f = built_in(file, blank_lines, "x", expression)
        f([1, 2], [0])
        with pytest.raises(kind) as raised:
            f(*bad)
        assert f"built at {file}:{blank_lines + 2}" in str(raised.value)
        assert text in str(raised.value)
    assert len(compiled) == 1


def test_errors_name_the_variables_at_hand_and_tell_lines_apart(compiled):
    for name, expression, line in [
        ("a", "-(x + x[i])", 2),
        ("b", "-(x + x[i])", 2),
        ("b", "-(\nx + x[i])", 3),
    ]:
        f = built_in("model.py", 0, name, expression)
        f([1], [0])
        with pytest.raises(ShapeError, match=rf"(?s)`{name}` \(2,\).*model.py:{line}"):
            f([1, 2], [0, 0, 0])


def test_a_message_is_no_template(compiled):
    from_graph = "x must be in {0, 1}"
    for _ in range(2):
        with pytest.raises(CheckError, match=r"\{0, 1\}"):
            run(lambda x: Require(from_graph)(x, x[0, 0] > 100))
    assert len(compiled) == 1


def test_explain_and_the_profile_name_the_lines_at_hand(compiled, capsys):
    built_in("first.py", 0, "x", "x[i]")([1], [0])
    f = built_in("second.py", 3, "x", "x[i]")
    f([1], [0]), f.explain()
    with kt.config.change(profile=True), mock.patch.object(kt.Profile, "show_at_exit"):
        g = built_in("second.py", 3, "x", "x[i]")
        g([1], [0])
    for text in (capsys.readouterr().out, g.profile.table()):
        assert "second.py:5" in text and "first.py" not in text


def test_no_constant_is_left_on_disk_nor_what_is_folded_from_one(compiled):
    data = randn(4, 5000)

    def build(x, data=data):
        held = kt.Constant(kt.TensorType("float64", (None, None)), data)
        return [x @ held, x @ kt.exp(2 * held), (-held).T]

    expected = [X @ data, X @ np.exp(2 * data), -data.T]
    assert_same(run(build), expected)
    assert_same(run(lambda x: build(x, np.asfortranarray(data))), expected)
    assert len(compiled) == 1
    assert all(path.stat().st_size < data.nbytes / 10 for path in programs())


def test_a_loop_over_new_data_does_not_flood_the_cache(compiled):
    for seed in range(3 * stored._PROGRAMS):
        data = randn(4, 4, seed=seed)
        assert_same(kt.function([], -kt.constant(data) * kt.shared(X))(), -data * X)
    assert len(programs()) == stored._PROGRAMS


def test_folding_warns_again(compiled):
    class Noted(UserWarning):
        pass

    reference = type(kt.exp).reference

    def warning(op, *values):
        if op is kt.exp:
            warnings.warn("ill-conditioned", Noted, stacklevel=1)
        return reference(op, *values)

    with mock.patch.object(type(kt.exp), "reference", warning):
        for _ in range(2):
            with pytest.warns(Noted):
                run(lambda x: x + kt.exp(kt.constant(X)).sum())
    assert len(compiled) == 1


def test_a_users_op_is_asked_every_time(compiled):
    factor = [0]

    class Scaled(kt.Op):
        __props__ = ()

        def make_node(self, x):
            return kt.Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = factor[0] * inputs[0]

    for factor[0] in (2, 3):
        assert_same(run(Scaled()), [factor[0] * X])
    assert not programs()
    for factor[0] in (2, 3):
        assert_same(run(lambda x: x + Scaled()(kt.constant(X))), [(1 + factor[0]) * X])


@pytest.mark.parametrize("kept", [0, 3, 40, -1])
def test_an_entry_that_makes_no_sense_is_replaced(compiled, kept):
    run(kt.exp)
    (path,) = programs()
    cache.save(path.name, cache.load(path.name)[:kept])
    for _ in range(2):
        assert_same(run(kt.exp), [np.exp(X)])
    assert (len(compiled), programs()) == (2, [path])


def test_a_program_whose_kernel_is_gone_is_compiled_again(compiled):
    with mock.patch.object(jit, "_loaded", {}):
        run(kt.exp)
        next(cache.directory().glob("k*")).unlink()
        for _ in range(2):
            jit._loaded.clear()
            assert_same(run(kt.exp), [np.exp(X)])
    assert (len(compiled), len(programs())) == (2, 1)


def test_verify_compiles_afresh_and_runs_the_stored_form(compiled):
    run(kt.exp)
    before = programs()
    with kt.config.change(verify=True), mock.patch.object(stored, "decode", wraps=stored.decode):
        run(kt.exp), run(kt.exp)
        assert (stored.decode.call_count, len(compiled), programs()) == (2, 3, before)


def test_a_program_keeps_no_frozen_graph_alive(compiled):
    x = kt.vector("x")
    f = kt.function([x], kt.sort(kt.exp(x))[kt.argmax(x)] + x[:3].reshape((3, 1)))
    f([1, 2, 3])
    gc.collect()
    assert compiled[0] and not any(node() for node in compiled[0])

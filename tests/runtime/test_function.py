"""`function`, `clone` and `eval`."""

import gc
from collections import OrderedDict, namedtuple
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kroton as kt
from kroton import errors
from kroton.core.traversal import ancestors
from kroton.system.host import collector_paused
from robust_child import resident_megabytes
from support import randn

Pair = namedtuple("Pair", "first second")


def test_results_have_the_nesting_of_the_outputs():
    x = kt.scalar("x")
    single = kt.function([x], x + 1)(2)
    assert (type(single), single.shape, single) == (np.ndarray, (), 3)
    assert kt.function([x], [x])(2) == [2]
    assert kt.function([x], (x, kt.Out(-x)))(2) == (2, -2)
    nested = kt.function([x], {"pair": Pair(x, [2 * x]), "more": OrderedDict(z=3 * x)})(1)
    assert nested == {"pair": Pair(1, [2]), "more": {"z": 3}}
    assert (type(nested["pair"]), type(nested["more"])) == (Pair, OrderedDict)
    assert kt.function([])() == []


def test_nested_arguments_match_by_key_and_position():
    w, b, c = kt.vector("w"), kt.scalar("b"), kt.scalar("c")
    f = kt.function([{"w": w, "rest": (b, c)}], w * b + c)
    assert_array_equal(f({"rest": [2, 1], "w": [1, 2]}), [3, 5])
    with pytest.raises(errors.ArgumentError, match=r"argument 0 must be a dict with the keys"):
        f({"w": [1]})
    with pytest.raises(errors.ArgumentError, match=r"\['rest'\] must be a list or tuple of 2"):
        f({"w": [1], "rest": [1]})
    with pytest.raises(errors.ArgumentError, match=r"`c` \(argument 0\['rest'\]\[1\]\)"):
        f({"w": [1], "rest": [1, [2]]})


def test_keywords_and_defaults():
    x, y, z = map(kt.scalar, "xyz")
    f = kt.function([x, kt.In(y, value=2), kt.In(z, name="self", value=0.5)], x * y + z)
    assert [f(3), f(3, 4), f(self=1, x=5), f(3)] == [6.5, 12.5, 11, 6.5]
    f["y"] = 10
    assert f(1) == 10.5
    for args, kwargs, message in [
        ((), {}, "no value for input `x`"),
        ((1, 2, 3, 4), {}, "4 arguments for 3 inputs"),
        ((1,), {"x": 1}, "two values"),
        ((1,), {"z": 1}, "no input is called 'z'"),
    ]:
        with pytest.raises(errors.ArgumentError, match=message):
            f(*args, **kwargs)


def test_an_ambiguous_keyword_is_refused():
    a, b = kt.scalar("x"), kt.scalar("x")
    f = kt.function([a, b], a - b)
    assert f(3, 1) == 2
    with pytest.raises(errors.ArgumentError, match="several inputs"):
        f(3, x=1)


def test_input_with_its_own_state():
    step, total = kt.scalar("step"), kt.scalar("total")
    f = kt.function([step, kt.In(total, value=10, update=total + step)], total)
    assert [f(1), f(2), f["total"], f[total], f[1]] == [10, 11, 13, 13, 13]
    assert [f(1, 100), f(0)] == [100, 101]
    twin = f.copy()
    twin(5)
    assert (f["total"], twin["total"]) == (101, 106)
    with pytest.raises(KeyError, match="no default"):
        f["step"]
    with pytest.raises(errors.ArgumentError, match="needs a first value"):
        kt.function([kt.In(total, update=total + 1)], total)


@pytest.mark.parametrize(
    ("dtype", "value", "default", "downcast"),
    [
        ("float32", [0.1], True, True),
        ("float32", np.array([0.5]), False, True),
        ("float32", [np.float64(0.1)], False, True),
        ("float64", np.ones(1, "float32"), True, True),
        ("int32", [1, 2], True, True),
        ("int32", [2.5], False, True),
        ("int32", np.ones(1, "int64"), False, True),
        ("float32", [[1.0]], False, False),
        ("float32", ["one"], False, False),
        ("float32", [1j], False, False),
    ],
)
def test_which_arguments_are_accepted(dtype, value, default, downcast):
    x = kt.vector("x", dtype=dtype)
    for flag, accepted in [(None, default), (True, downcast)]:
        f = kt.function([x], x, allow_input_downcast=flag)
        if accepted:
            assert_array_equal(f(value), np.asarray(value).astype(dtype), strict=True)
        else:
            with pytest.raises(errors.ArgumentError, match="input `x`"):
                f(value)


def test_strict_input_and_refused_rounding():
    x = kt.vector("x")
    with pytest.raises(errors.ArgumentError, match="nothing else"):
        kt.function([kt.In(x, strict=True)], x)([1.0])
    with pytest.raises(errors.ArgumentError, match="could lose digits"):
        kt.function([x], x, allow_input_downcast=False)([0.1])


def test_a_wrong_argument_is_reported_with_both_shapes():
    x = kt.matrix("x", shape=(None, 3))
    with pytest.raises(errors.ArgumentError, match=r"step: .*`x`.*\(None, 3\).*\(2, 4\)"):
        kt.function([x], x + 1, name="step")(np.ones((2, 4), "float32"))


def test_unused_missing_and_invalid_inputs():
    x, y = kt.scalar("x"), kt.scalar("y")
    with pytest.raises(errors.UnusedInputError, match="`y`"):
        kt.function([x, y], x * 2)
    with pytest.warns(UserWarning, match="`y`") as caught:
        assert kt.function([x, y], x * 2, on_unused_input="warn")(1, 5) == 2
    assert caught[0].filename == __file__
    with pytest.raises(errors.MissingInputError, match=r"(?s)<y.*test_function\.py"):
        kt.function([x], x + y)
    with pytest.raises(errors.UnusedInputError, match="once"):
        kt.function([x, x], x)
    for inputs in ([kt.shared(1.0)], [kt.constant(1.0)], [1.0], x):
        with pytest.raises(TypeError):
            kt.function(inputs, x)
    with pytest.raises(errors.GraphTypeError, match="outputs"):
        kt.function([x], [x, 1.0])
    with pytest.raises(errors.ConfigError, match="backend"):
        kt.function([x], x, backend="abacus")


def test_an_intermediate_variable_can_be_an_input():
    middle = kt.constant([1.0, 2.0, 3.0]) * kt.scalar("x")
    assert kt.function([middle], (middle + 1).sum())([1, 2, 3, 4]) == 14


def test_updates_are_simultaneous_and_outputs_see_old_values():
    a, b = kt.shared(1), kt.shared(2)
    f = kt.function([], a, updates=[(a, b), (b, a + b)])
    assert [f() for _ in range(4)] == [1, 2, 3, 5]
    assert (a.get_value(), f[b]) == (8, 13)


def test_an_update_can_be_a_number_or_an_array():
    rate, w = kt.shared(1.0), kt.shared([1.0, 2.0])
    reset = kt.function([], updates={rate: 0.1, w: np.zeros(1, "float32")})
    reset()
    w.get_value(borrow=True)[0] = 7
    reset()
    assert (rate.get_value(), w.get_value().tolist()) == (np.float32(0.1), [0])


def test_invalid_updates():
    w = kt.shared([1.0, 2.0], name="w")
    for updates, message in [
        ({w: w.astype("float64")}, "float64, not float32"),
        ({w: w.sum()}, "0 axes, not 1"),
        ({w * 2: w}, "only a shared variable"),
        ([w, w + 1], "pairs"),
    ]:
        with pytest.raises(TypeError, match=message):
            kt.function([], updates=updates)
    with pytest.raises(errors.DuplicateUpdateError):
        kt.function([], updates=[(w, w + 1), (w, w + 2)])


def test_an_update_must_keep_a_declared_size():
    w, x = kt.shared([1.0, 2.0], shape=(2,)), kt.vector("x")
    f = kt.function([x], updates={w: x})
    f([3, 4])
    with pytest.raises(errors.ShapeError):
        f([1, 2, 3])
    assert_array_equal(w.get_value(), [3, 4])


def test_default_updates_reach_through_one_another():
    inner, outer = kt.shared(0), kt.shared(0)
    inner.default_update, outer.default_update = inner + 1, outer + 10 + inner
    stand_in = kt.constant(0)
    for options, want in [
        ({}, (1, 10)),
        ({"no_default_updates": True}, (1, 10)),
        ({"no_default_updates": [inner]}, (1, 21)),
        ({"updates": {outer: outer - 1}}, (1, 20)),
        ({"givens": {outer: stand_in}}, (1, 20)),
    ]:
        kt.function([], outer * 2, **options)()
        assert (inner.get_value(), outer.get_value()) == want


def test_givens():
    data, total = kt.shared(np.arange(12, dtype="float32").reshape(6, 2)), kt.shared([0.0, 0.0])
    x, i = kt.matrix("x"), kt.scalar("i", dtype="int64")
    f = kt.function(
        [i], x.sum(), givens={x: data[2 * i : 2 * i + 2]}, updates={total: total + x[0]}
    )
    assert [f(0), f(2)] == [6, 38]
    assert_array_equal(total.get_value(), [8, 10])
    a, b = kt.scalar("a"), kt.scalar("b")
    assert kt.function([], a, givens=[(b, 2.0), (a, b + 1)])() == 3
    with pytest.raises(errors.ArgumentError, match="earlier entry"):
        kt.function([], a, givens=[(a, b + 1), (b, 2.0)])
    with pytest.raises(errors.ArgumentError, match="both an input"):
        kt.function([a], a, givens={a: 2 * a})


def test_a_failed_call_changes_no_shared_variable():
    weights, steps = kt.shared([0.0, 1.0, 2.0]), kt.shared(0)
    change, pick, count = kt.vector("change"), kt.scalar("pick", dtype="int64"), kt.scalar("count")
    moved = weights + change
    inputs = [change, pick, kt.In(count, value=0, update=count + 1)]
    f = kt.function(inputs, moved[pick], updates=[(steps, steps + 1), (weights, moved)])
    for error, arguments in [
        (errors.ArgumentError, ([[1.0]], 0)),
        (errors.ShapeError, ([1, 1], 0)),
        (errors.BoundsError, ([1, 1, 1], 3)),
    ]:
        with pytest.raises(error):
            f(*arguments)
        assert (weights.get_value().tolist(), steps.get_value(), f["count"]) == ([0, 1, 2], 0, 0)
    assert (f([1, 1, 1], 2), steps.get_value(), f["count"]) == (3, 1, 1)


def test_results_alias_nothing():
    source, w, x = np.ones(3, "float32"), kt.shared([1.0, 1.0, 1.0]), kt.vector("x")
    kept = kt.shared([0.0])
    f = kt.function([x], [x, x, x[::-1], w, kt.constant([1.0, 1.0, 1.0])], updates={kept: x})
    for result in f(source):
        assert_array_equal(result, [1, 1, 1])
        result[:] = -1
    assert_array_equal(source, [1, 1, 1])
    source[:] = 5
    assert_array_equal([kept.get_value(), w.get_value()], np.ones((2, 3)))


def test_a_function_keeps_its_own_copy_of_the_graph():
    x = kt.scalar("x")
    y = kt.exp(x)
    f = kt.function([x], y + 1)
    y.owner.inputs[0] = kt.constant(5.0)
    assert f(0) == 2


def test_copy_with_other_state():
    x, a, b = kt.scalar("x"), kt.shared(0.0), kt.shared(100.0)
    f = kt.function([x], a + x, updates={a: a + x})
    assert f.copy(swap={a: b})(1) == 101
    assert f.copy(delete_updates=True)(1) == 1
    assert (a.get_value(), b.get_value()) == (0, 101)
    for swap in ({b: a}, {a: kt.shared(1)}, {a: x}):
        with pytest.raises(errors.ArgumentError, match="swap"):
            f.copy(swap=swap)


def test_clone_replaces_all_at_once():
    x, y = kt.scalar("x"), kt.scalar("y")
    out = x - 10 * y
    assert kt.clone(out, {x: 2 * x}).eval({x: 1, y: 1}) == -8
    assert kt.clone(out, [(x, y), (y, x)]).eval({x: 1, y: 2}) == -8
    assert kt.clone({"out": out}, {y: 0.5})["out"].eval({x: 1}) == -4
    assert out.eval({x: 1, y: 1}) == -9


def test_clone_keeps_names_tags_and_origins():
    x = kt.vector("x")
    y = kt.exp(x)
    y.name, y.tag.note = "y", "kept"
    for copied in (kt.clone(y), kt.clone(y, {x: x + 1})):
        assert (copied.name, copied.tag.note) == ("y", "kept")
        assert copied.owner.origin == y.owner.origin
        assert copied is not y
        assert copied.tag is not y.tag


def test_clone_infers_sizes_again_but_broadcasts_no_new_axis():
    x, y = kt.vector("x"), kt.vector("y")
    assert kt.clone(kt.exp(x), {x: np.ones(4, "float32")}).static_shape == (4,)
    for out, value in [(x + y, [1.0]), (x[:1] + y, [1.0, 2.0])]:
        copied = kt.clone(out, {x: kt.constant(value)})
        assert_allclose(copied.eval({y: [2]}), [3])
        with pytest.raises(errors.ShapeError):
            copied.eval({y: [2, 3]})


def test_clone_refuses_a_replacement_of_another_type():
    x = kt.vector("x")
    for other, message in [(kt.matrix(), "2 axes"), (kt.vector(dtype="int32"), "astype")]:
        with pytest.raises(errors.GraphTypeError, match=message):
            kt.clone(x + 1, {x: other})


def test_clone_of_a_deep_graph():
    x = end = kt.scalar("x")
    for _ in range(3000):
        end = kt.sin(end)
    assert len(ancestors([kt.clone(end, {x: -x})])) == 3002


def test_eval_follows_shared_values_and_takes_inputs_in_any_order():
    x, y, w = kt.scalar("x"), kt.scalar("y"), kt.shared(1.0)
    out = w * (x - y)
    assert out.eval({x: 3, y: 1}) == out.eval({y: 1, x: 3}) == 2
    w.set_value(2.0)
    assert out.eval({x: 3, y: 1}) == 4
    with pytest.raises(errors.ArgumentError, match="dict"):
        out.eval([3, 1])


def test_eval_notices_a_changed_setting():
    x = kt.scalar("x")
    y = kt.log(x)
    assert np.isnan(y.eval({x: -1}))
    with kt.config.change(nan_guard=True), pytest.raises(kt.errors.KrotonError, match="NaN"):
        y.eval({x: -1})
    assert np.isnan(y.eval({x: -1}))


@pytest.mark.posix
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")
@pytest.mark.parametrize("route", ["eval", "function"])
def test_a_temporary_frees_its_memory(route):
    x, images = kt.tensor4("x"), randn(4, 3, 256, 256, dtype="float32")
    model = kt.nn.Sequential(kt.nn.Conv2d(3, 32, 3, rng=0), kt.nn.Conv2d(32, 32, 3, rng=1), kt.sum)

    def run():
        return model(x).eval({x: images}) if route == "eval" else kt.function([x], model(x))(images)

    run()
    gc.collect()
    with collector_paused():
        before, peak = resident_megabytes(), 0
        for _ in range(8):
            run()
            peak = max(peak, resident_megabytes() - before)
    assert peak < 150  # One call needs about 65.

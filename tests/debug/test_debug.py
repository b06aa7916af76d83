"""Graph printing, `Print` and `check_grad`."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kroton as kt
from kroton import errors


def test_debugprint_lists_each_node_once():
    x, w = kt.matrix("x", shape=(None, 3)), kt.shared(2.0, name="x")
    hidden = kt.tanh(x)
    hidden.name = "hidden"
    sink = io.StringIO()
    kt.debugprint([hidden * hidden, -w], file=sink)
    assert sink.getvalue().splitlines() == [
        "input x%0: float32[?, 3]",
        "shared x%2: float32[]",
        "hidden: float32[?, 3] = tanh(x%0)",
        "%1: float32[?, 3] = multiply(hidden, hidden)",
        "%3: float32[] = negative(x%2)",
        "return %1, %3",
    ]


def test_debugprint_of_a_function(capsys):
    x, total = kt.scalar("velocity"), kt.shared(0.0, name="total")
    kt.debugprint(kt.function([x], kt.exp(x), updates={total: total + x}))
    text = capsys.readouterr().out
    assert all(word in text for word in ("input velocity", "shared total", "exp"))
    with pytest.raises(errors.GraphTypeError, match="symbolic"):
        kt.debugprint(np.ones(3))


def test_control_characters_in_names_are_escaped():
    y = -kt.scalar("two\nlines\x1b[2J")
    for text in (kt.debugprint(y, file="str"), kt.pprint(y)):
        assert r"two\nlines\x1b[2J" in text


def test_pprint():
    x, b = kt.matrix("x"), kt.vector("b")
    assert kt.pprint(-(kt.exp(x + b) ** 2)) == "(-(exp((x + b)) ** 2.0))"
    assert kt.pprint(x) == "x"


def test_text_grows_linearly_with_depth_and_sharing():
    chain = doubling = kt.scalar("x")
    for _ in range(1500):
        chain, doubling = kt.sin(chain), doubling + doubling
    assert kt.pprint(chain) == "sin(" * 1500 + "x" + ")" * 1500
    assert len(kt.pprint(doubling).splitlines()) == 1500
    assert len(kt.debugprint(doubling, file="str").splitlines()) == 1502


def test_print_runs_at_each_call_and_passes_derivatives(capsys):
    x = kt.vector("x")
    y = kt.Print("seen")(x) ** 2
    f = kt.function([x], [kt.grad(y.sum(), x), kt.Rop(y, x, x)])
    assert capsys.readouterr().out == ""
    assert_array_equal(f([1, 2]), [[2, 4], [2, 8]])
    f([3])
    assert capsys.readouterr().out == "seen = [1. 2.]\nseen = [3.]\n"


def test_print_of_a_constant_is_not_folded_away():
    seen = []
    watch = kt.Print(global_fn=lambda op, value: seen.append(float(value)))
    f = kt.function([], watch(2.0) + 1)
    assert [f(), f(), seen] == [3, 3, [2, 2]]


class Cube(kt.Op):
    """Its derivatives are right except where `fault` says."""

    __props__ = ("fault",)

    def __init__(self, fault):
        self.fault = fault

    def make_node(self, x):
        return kt.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] ** 3

    def grad(self, inputs, output_grads):
        (x,), (g,) = inputs, output_grads
        faults = {
            "slightly": lambda: g * 3.001 * x * x,
            "permuted": lambda: g[::-1] * 3 * x * x,
            "nan": lambda: g * x * np.nan,
            "second": lambda: g * 3 * x * kt.zero_grad(x),
        }
        return [faults.get(self.fault, lambda: g * 3 * x * x)()]

    def R_op(self, inputs, eval_points):
        return [eval_points[0] * (2 if self.fault == "forward" else 3) * inputs[0] ** 2]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("slightly", "reverse-mode derivative of order 1"),
        ("permuted", "reverse-mode derivative of order 1"),
        ("nan", "reverse-mode derivative of order 1"),
        ("forward", "forward-mode derivative of order 1"),
        ("second", "reverse-mode derivative of order 2"),
    ],
)
def test_check_grad_finds_the_fault(fault, message):
    with pytest.raises(errors.GradientError, match=f"{message} for argument 1"):
        kt.check_grad(lambda n, x: n * Cube(fault)(x), [2, [0.5, -1.0, 2.0]], order=2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_check_grad_tells_right_from_wrong_in_either_precision(dtype):
    point = np.random.default_rng(0).normal(size=(5, 7)).astype(dtype)
    kt.check_grad(lambda x, empty: [Cube(None)(x), empty], [point, np.zeros(0, dtype)], order=3)
    with pytest.raises(errors.GradientError):
        kt.check_grad(lambda x: kt.grad_scale(x, 1.1) ** 3, [point])


def test_check_grad_refuses_a_check_that_could_not_fail():
    for fn, args, options in [
        (lambda n: n * 2.0, [3], {}),
        (lambda x: x > 0, [3.0], {}),
        (kt.sin, [1e12], {}),
        (kt.sin, [1.0], {"order": 0}),
        (kt.sin, [1.0], {"modes": ["sideways"]}),
    ]:
        with pytest.raises(errors.ArgumentError):
            kt.check_grad(fn, args, **options)


def test_check_grad_moves_complex_arguments_and_reads_complex_results():
    z = np.array([1 + 2j, -0.5j])
    kt.check_grad(lambda z, x: kt.exp(z) * x, [z, 2.0], order=2)
    with pytest.raises(errors.GradientError, match="real part of argument 1"):
        kt.check_grad(lambda x, z: x * kt.disconnected_grad(z), [2.0, z])
    with pytest.raises(errors.GradientError, match="for argument 0"):
        kt.check_grad(lambda x: [x, kt.grad_scale(x, 2) * 1j], [2.0])


def test_check_grad_refuses_a_masked_array():
    with pytest.raises(errors.ArgumentError, match="mask"):
        kt.check_grad(kt.sin, [np.ma.masked_equal([1.0, 9.0], 9)])

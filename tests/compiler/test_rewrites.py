"""Each rule fires, and changes no value: not NaN, infinity or the sign of a zero either."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np
import pytest

import kroton as kt
from kroton.compiler.rewrite.rules import RULES
from kroton.core.patterns import Rules
from kroton.ops.elemwise import Elemwise
from kroton.ops.promotion import Cast
from support import assert_same, randn

FLOATS = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.5, 0.3, 7e10])
INTEGERS = np.array([-(2**31), 2**31 - 1, 0, 1, -1, 5, -7, 46341, 2])
COLUMNS = np.array([0, -1, 3, 3, 8, 1, 2, -9, 4])


@dataclass(frozen=True)
class Rewrite:
    """`build(x, y)` makes `rule` fire, and leaves no operation called `gone`."""

    rule: str
    build: Callable
    gone: str | None = None
    dtype: str = "float64"
    keeps_signs: bool = True

    def __str__(self):
        return self.rule


def like(x, value):
    return kt.broadcast_to(value, x.shape)


def at_rows(x, y):
    return kt.inc_subtensor(kt.zeros_like(x)[np.array([1, 3, 7])], y[:3])


def at_many_positions(x, y):
    positions = kt.arange(x.size) % 7 - 3
    return kt.inc_subtensor(x.flatten()[positions], y.flatten())


def at_slice(x, y):
    return kt.inc_subtensor(kt.zeros_like(x)[2:5], y[:3])


def one_in_each_row(x, y):
    return kt.inc_subtensor(kt.zeros_like(x)[kt.arange(x.shape[0]), COLUMNS], y[0])


def two_products(combine, x, y, *, left):
    shared, first, second = kt.sign(y), kt.sign(x), kt.sign(x[::-1])
    products = [shared @ z if left else z @ shared for z in (first, second)]
    return combine(*products)


def stencil(convolve, x, y):
    return convolve(x[None, None], kt.specify_shape(kt.sign(y)[None, None, 2:5, :2], (1, 1, 3, 2)))


def on_spectra(rule, transform):
    """Small whole numbers, whose transforms of four points are exact."""

    def build(x, y):
        z = transform(kt.complex(*(kt.where(abs(v) < 3, kt.rint(v), 2) for v in (x, y.T[::-1]))))
        return kt.real(z) + 16 * kt.imag(z)

    return Rewrite(rule, build, keeps_signs=False)


def in_two_corners(z):
    spectrum = kt.inc_subtensor(kt.zeros((4, 9), z.dtype)[:1, 2:5], z[:1, :3])
    return kt.fft.fft(kt.set_subtensor(spectrum[-2:, 2:5], z[4:6, 6:9]), axis=0)


REWRITES = [
    on_spectra("slice_before_transforming", lambda z: kt.fft.fft(z[:4], axis=0)[1:, -3:]),
    on_spectra("pad_after_transforming", lambda z: kt.fft.fft(kt.pad(z[:2], 1), axis=0)),
    on_spectra("skip_lines_of_zeros", lambda z: in_two_corners(kt.specify_shape(z, (9, 9)))),
    Rewrite("conjugate_twice", lambda x, y: kt.conj(kt.conj(x)), "conj"),
    Rewrite("take_real_part", lambda x, y: kt.real(kt.complex(x[0], y).T[1:]), "complex"),
    Rewrite("take_imaginary_part", lambda x, y: kt.imag(kt.conj(kt.complex(x, y[0]))), "complex"),
    Rewrite("update_whole_slice", lambda x, y: kt.inc_subtensor(x[: x.shape[0]], y), "SliceUpdate"),
    *(
        Rewrite("filter_by_stencil", partial(stencil, convolve), "Conv", keeps_signs=False)
        for convolve in (partial(kt.conv, padding=1), partial(kt.conv_transpose, stride=2))
    ),
    *(
        Rewrite(rule, partial(two_products, combine, left=left), keeps_signs=False)
        for rule, combine in [
            ("add_before_multiplying", kt.add),
            ("subtract_before_multiplying", kt.subtract),
        ]
        for left in (False, True)
    ),
    Rewrite("compute_before_reshaping", lambda x, y: y[1, 5] - (x * y).reshape((-1, 3))),
    Rewrite("compute_before_reshaping", lambda x, y: (x * y).reshape(-1) / (x - y).reshape(-1)),
    Rewrite("compute_before_reshaping", lambda x, y: (x * y).reshape(-1).astype("float32")),
    Rewrite(
        "add_before_multiplying",
        partial(two_products, lambda p, q: 3 + p.T + 1 + q.T, left=True),
        keeps_signs=False,
    ),
    Rewrite(
        "subtract_before_multiplying",
        partial(two_products, lambda p, q: p.reshape(-1) + 2 - q.reshape(-1), left=False),
        keeps_signs=False,
    ),
    Rewrite("drop_identity", lambda x, y: x * 1, "multiply"),
    Rewrite("drop_identity", lambda x, y: kt.ones_like(y) * x, "multiply"),
    Rewrite("drop_identity", lambda x, y: x / 1, "divide"),
    Rewrite("drop_identity", lambda x, y: x**1, "power"),
    Rewrite("drop_identity", lambda x, y: kt.negative(-x), "negative", "int32"),
    Rewrite("drop_added_zero", lambda x, y: x + -0.0, "add"),
    Rewrite("drop_added_zero", lambda x, y: 0 + x, "add", "int32"),
    Rewrite("drop_subtracted_zero", lambda x, y: x - 0.0, "subtract"),
    Rewrite("cancel_integers", lambda x, y: x - x, "subtract", "int32"),
    Rewrite("cancel_integers", lambda x, y: x * 0, "multiply", "int32"),
    Rewrite("subtract_instead", lambda x, y: x + -y, "negative"),
    Rewrite("subtract_instead", lambda x, y: -x + y, "negative", "int32"),
    Rewrite("add_instead", lambda x, y: x - -y, "negative"),
    Rewrite("multiply_by_exact_reciprocal", lambda x, y: x / -8, "divide"),
    *(
        Rewrite("expand_small_power", lambda x, y, n=n: x**n, "power")
        for n in (0, 2, 3, 4, -0.5, 1.5, -1.5, -1, -2, -3)
    ),
    Rewrite("expand_small_power", lambda x, y: x**3, "power", "int32"),
    Rewrite("even_function_ignores_sign", lambda x, y: abs(x) ** 2, "absolute"),
    Rewrite("even_function_ignores_sign", lambda x, y: kt.square(-x), "negative"),
    Rewrite("even_function_ignores_sign", lambda x, y: kt.cos(-abs(x)), "absolute"),
    Rewrite("even_function_ignores_sign", lambda x, y: abs(-x), "negative"),
    Rewrite("even_function_ignores_sign", lambda x, y: abs(x) * abs(x), "absolute"),
    Rewrite("choose_early", lambda x, y: kt.where(True, x, y), "where"),
    Rewrite("choose_early", lambda x, y: kt.where(kt.zeros_like(x), x, y), "where"),
    Rewrite("choose_early", lambda x, y: kt.where(y > 0, x, x), "where"),
    Rewrite("mask_once", lambda x, y: kt.where(y > 0, kt.where(y > 0, x, 0), y)),
    Rewrite("broadcast_afterwards", lambda x, y: like(x, y[0]) * like(x, x[:, 0])),
    Rewrite("broadcast_afterwards", lambda x, y: like(x, y[0]).T.astype("float32")),
    Rewrite("merge_broadcasts", lambda x, y: like(x, x), "Broadcast"),
    Rewrite("merge_broadcasts", lambda x, y: kt.broadcast_to(like(x, y[0]), (2, 9, 9))),
    Rewrite("rearrange_one_value", lambda x, y: like(x, y[0, 4]).reshape(-1), "Reshape"),
    Rewrite("merge_shuffles", lambda x, y: x.T.T, "DimShuffle"),
    Rewrite("merge_shuffles", lambda x, y: x[None].transpose(2, 0, 1)),
    Rewrite("simplify_reshape", lambda x, y: x.reshape((x.shape[0], 1, x.shape[1])), "Reshape"),
    Rewrite("simplify_reshape", lambda x, y: x.reshape(-1).reshape(x.shape), "Reshape"),
    Rewrite("drop_whole_slice", lambda x, y: x[: x.shape[0]], "Slice"),
    Rewrite("drop_empty_padding", lambda x, y: kt.pad(x, [(x.shape[0] * 0, 0), (0, 0)]), "Pad"),
    Rewrite(
        "pad_a_wide_increment",
        lambda x, y: kt.inc_subtensor(
            kt.inc_subtensor(kt.zeros_like(x)[1:], x[:-1])[:, :-1], y[:, 1:]
        ),
        "SliceUpdate",
    ),
    Rewrite("drop_reduction_of_one", lambda x, y: x[:, None].max(1), "Max"),
    Rewrite("drop_cast_to_same", lambda x, y: Cast(x.dtype)(x), "Cast"),
    # Untouched elements are left alone, where the plain form adds a zero to them.
    Rewrite("add_in_place", lambda x, y: at_rows(x, y) + x, "add", keeps_signs=False),
    Rewrite("add_in_place", lambda x, y: x + at_slice(x, y), "add", keeps_signs=False),
    Rewrite("subtract_in_place", lambda x, y: x - at_rows(x, y), "subtract", keeps_signs=False),
    Rewrite("scale_the_update", lambda x, y: -3 * at_slice(x, y), keeps_signs=False),
    Rewrite("trust_count", lambda x, y: x[kt.arange(x.shape[0])], "WrapIndex"),
    Rewrite("check_only_the_extrema", at_many_positions, keeps_signs=False),
    Rewrite("pick_per_row", one_in_each_row, "Scatter", keeps_signs=False),
]

TEMPTING = {
    "x+0": lambda x, y: x + 0.0,
    "x--0": lambda x, y: x - -0.0,
    "x-x": lambda x, y: x - x,
    "x*0": lambda x, y: x * 0,
    "x/x": lambda x, y: x / x,
    "0-x": lambda x, y: 0 - x,
    "x/3": lambda x, y: x / 3,
    "x*y/y": lambda x, y: x * y / y,
    "x==x": lambda x, y: kt.equal(x, x),
    "reversed": lambda x, y: x[::-1],
    "both-zeros": lambda x, y: x * 0.0 - y * -0.0,
    "infinite-scale": lambda x, y: np.inf * at_slice(x, y),
    "nan-scale": lambda x, y: np.nan * at_rows(x, y),
}


def operations(f):
    ops = [node.op for node in f.graph.toposort()]
    return [op.scalar.name if isinstance(op, Elemwise) else type(op).__name__ for op in ops]


def rules_fired(f):
    fired, watched = set(), Rules()

    def watch(replace):
        def watching(*operands, **named):
            result = replace(*operands, **named)
            if result is not None:
                fired.add(replace.__name__)
            return result

        return watching

    for pattern, replace in RULES:
        watched.on(pattern)(watch(replace))
    with mock.patch("kroton.compiler.rewrite.freeze.RULES", watched):
        f._levels(None)
    return fired


def on_special_values(build, dtype="float64"):
    """The native function, and its result and the reference's for every pair of special values."""
    x, y = kt.matrix("x", dtype=dtype), kt.matrix("y", dtype=dtype)
    native, reference = (
        kt.function([x, y], build(x, y), on_unused_input="ignore", backend=backend)
        for backend in ("cpu", "reference")
    )
    values = (FLOATS if dtype == "float64" else INTEGERS).astype(dtype)
    pairs = np.meshgrid(values, values)
    return native, native(*pairs), reference(*pairs)


def assert_same_signs(got, want):
    assert_same(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


@pytest.mark.parametrize("case", REWRITES, ids=str)
def test_rule(case):
    f, got, want = on_special_values(case.build, case.dtype)
    assert case.rule in rules_fired(f)
    assert case.gone not in operations(f)
    assert_same(got, want, 1e-15)
    if case.keeps_signs:
        assert_same_signs(got, want)


def test_every_rule_has_a_row():
    assert {rule.replace.__name__ for rule in RULES} == {case.rule for case in REWRITES}


@pytest.mark.parametrize("name", TEMPTING)
def test_what_would_change_a_value_is_left_alone(name):
    _, got, want = on_special_values(TEMPTING[name])
    assert_same(got, want, 0)
    assert_same_signs(got, want)


def test_the_power_of_a_half_is_a_root_as_with_numpys_operator():
    f, got, _ = on_special_values(lambda x, y: x**0.5)
    assert operations(f) == ["sqrt"]
    with np.errstate(invalid="ignore"):
        assert_same(got[0], FLOATS**0.5, 0)


def test_equal_work_is_merged():
    x = kt.vector()
    f = kt.function([x], [kt.tanh(x * 2.5) + 3, kt.tanh(x * 2.5) - 3])
    assert sorted(operations(f)) == ["add", "multiply", "subtract", "tanh"]
    assert_same(f([0.0]), [np.float32([3]), np.float32([-3])])


@pytest.mark.parametrize("wanted_alone", [False, True])
def test_convolutions_with_one_operand_merge_unless_one_is_wanted_alone(wanted_alone):
    arrays = randn(2, 3, 7, 7), randn(4, 3, 3, 3), randn(4, 3, 3, 3) + 1
    inputs = x, v, w = [kt.placeholder(dtype="float64", shape=a.shape) for a in arrays]
    first = kt.conv(x, v)
    outputs = [first + kt.conv(x, w), *([first] if wanted_alone else [])]
    f = kt.function(inputs, outputs)
    assert operations(f).count("Conv") == 1 + wanted_alone
    assert_same(f(*arrays), kt.function(inputs, outputs, backend="reference")(*arrays), 1e-12)


def test_constants_are_folded():
    x, table = kt.vector(dtype="float64"), randn(3, 4)
    f = kt.function([x], x * kt.exp(kt.constant(table).T[::-1]).sum(0))
    assert operations(f) == ["multiply"]
    assert_same(f(np.ones(3)), np.exp(table).sum(1))


def test_folding_makes_no_constant_larger():
    column = kt.constant(randn(500))
    assert "multiply" in operations(kt.function([], kt.outer(column, column)))


def test_a_fault_among_constants_waits_for_the_call():
    f = kt.function([], kt.constant(randn(3))[kt.constant(np.array([1, 2])) + 1])
    with pytest.raises(IndexError, match="index 3"):
        f()


def test_sizes_cost_no_work():
    x = kt.matrix()
    f = kt.function([x], kt.tanh(x @ x.T).shape[1] * 2)
    assert operations(f) == ["SizeValue"]
    assert f(np.zeros((3, 5), "float32")) == 6


@pytest.mark.parametrize(
    "marker",
    [
        kt.zero_grad,
        kt.disconnected_grad,
        kt.undefined_grad,
        lambda x: kt.grad_clip(x, -1, 1),
        lambda x: kt.grad_scale(x, 3),
    ],
)
def test_markers_leave_no_trace(marker):
    x = kt.vector()
    assert operations(kt.function([x], kt.tanh(marker(kt.exp(x))))) == ["exp", "tanh"]


def test_rewriting_can_be_turned_off():
    x = kt.vector()
    f = kt.function([x], x * 1, rewrite=False)
    assert operations(f) == ["multiply"]
    assert_same(f([2.0]), np.float32([2]))


@pytest.mark.parametrize(
    "descend",
    [
        lambda loss, table: kt.optim.SGD(0.5).updates(loss, [table]),
        lambda loss, table: {table: table - 0.5 * kt.grad(loss, table)},
    ],
    ids=["optimiser", "by hand"],
)
@pytest.mark.parametrize("make", [kt.shared, kt.nn.Parameter])
def test_an_embedding_update_touches_only_the_rows_used(make, descend):
    # Denormals show any pass over a row, because an update of float32 flushes them.
    start = np.full((1000, 24), 1e-42, "float32")
    start[[3, 999]] = randn(2, 24)
    table, rows = make(start), kt.vector(dtype="int64")
    step = kt.function([rows], updates=descend((kt.embedding(table, rows) ** 2).sum() / 4, table))
    step([3])
    address = table.get_value(borrow=True).ctypes.data
    step([999, -1])
    expected = start.copy()
    expected[3], expected[999] = 0.75 * start[3], 0.5 * start[999]
    np.testing.assert_allclose(table.get_value(), expected, rtol=1e-6)
    assert table.get_value(borrow=True).ctypes.data == address

"""A primitive that is written in one place works with every pass and target."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

import exporting
import kroton as kt
from kroton.core.kernel.expr import Index, scalar
from kroton.core.op import Primitive
from kroton.io.onnx import rules
from kroton.ops.batching import along_shifted_axes, always, over_leading_axes
from kroton.ops.gather import Gather
from kroton.ops.lowering import Map
from kroton.ops.slicing import Pad, Slice
from kroton.ops.views import DimShuffle
from kroton.ops.window import Window
from support import BACKENDS, assert_same, evaluate, randn
from vmap_support import check_against_loop


@dataclass(frozen=True)
class Roll(Map):
    axis: int
    tensors = 1
    is_view = linear = True
    batch = along_shifted_axes
    batches_steps = always

    def infer(self, need, x, shift):
        return x.dtype, x.sizes

    def reference(self, x, shift):
        return np.roll(x, shift, self.axis)

    def vjp(self, g, out, x, shift):
        return [self(g, -shift)]

    def element(self, k, at, out, x, shift):
        source, length = list(at), Index(offset=x.sizes[self.axis])
        source[self.axis] = Index.of(
            scalar("remainder", (at[self.axis] - shift).value, length.value)
        )
        return k.read(x, source)


@dataclass(frozen=True)
class SinCos(Primitive):
    """Without `expands`, it is a host step."""

    expands: bool
    multiple_results = True

    def infer(self, need, x):
        return [(x.dtype, x.sizes)] * 2

    def reference(self, x):
        return np.sin(x), np.cos(x)

    def vjp(self, gs, outs, x):
        slopes = outs[1], -outs[0]
        return [sum(g * slope for g, slope in zip(gs, slopes, strict=True) if g is not None)]

    def expand(self, x):
        return [kt.sin(x), kt.cos(x)] if self.expands else None

    def batch(self, size, x):
        return None if self.expands else over_leading_axes(self, size, x)


def rolled(x):
    return Roll(1)(kt.tanh(x), 2) * x


def explained(inputs, outputs, capsys):
    kt.function(inputs, outputs).explain()
    return capsys.readouterr().out


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(3, 17), (2, 1), (2, 0)])
def test_a_structural_op_computes(backend, shape):
    x = randn(*shape)
    assert_same(evaluate(rolled, [x], backend), np.roll(np.tanh(x), 2, 1) * x)


def test_it_has_derivatives_batches_and_exports():
    kt.check_grad(rolled, [randn(3, 5)], order=2)
    check_against_loop(rolled, [randn(4, 3, 5)], gradients=True)
    exporting.check(rolled, [randn(3, 5)], [randn(2, 1)], [randn(2, 0)])


def test_a_stable_form_is_found_through_it():
    x = np.array([[0.0, 1000.0]])
    assert_same(
        evaluate(lambda x: kt.log(Roll(1)(kt.softmax(x), 1)), [x]), [np.array([0.0, -1000])]
    )


def test_a_loop_batches_it_over_the_steps(capsys):
    xs, w = kt.placeholder("xs", shape=(None, None, None)), kt.matrix("w")
    last, _ = kt.scan(lambda h, x: (kt.tanh(h + Roll(1)(x, 1) @ w), None), xs[0], xs)
    assert "Roll{axis=2}" in explained([xs, w], last, capsys)
    rows, weights = randn(4, 2, 3, dtype="float32"), randn(3, 3, dtype="float32")
    want = rows[0]
    for row in rows:
        want = np.tanh(want + np.roll(row, 1, 1) @ weights)
    assert_same(last.eval({xs: rows, w: weights}), want)


@pytest.mark.parametrize(
    ("kind", "build"),
    [
        (Pad, lambda x: kt.pad(x, [(1, 2), (0, 1)], constant_values=3)),
        (Slice, lambda x: x[::-2, 1:]),
        (DimShuffle, lambda x: x.T[None]),
        (Window, lambda x: Window(1)(x, 2, 2)),
        (Gather, lambda x: kt.diagonal(x)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_a_map_exports_from_its_element(kind, build, dtype, monkeypatch):
    monkeypatch.delitem(rules.RULES, kind)
    calls = [[(3 * randn(*shape)).astype(dtype)] for shape in [(4, 5), (1, 2), (0, 3)]]
    assert "Range" in exporting.check(build, *calls).operators


@pytest.mark.parametrize("expands", [False, True])
def test_several_results(expands):
    x, both = randn(3, 4), SinCos(expands)
    for backend in BACKENDS:
        assert_same(evaluate(both, [x], backend), [np.sin(x), np.cos(x)])
    kt.check_grad(lambda x: both(x)[0] * kt.exp(both(x)[1]), [x], order=2)
    kt.check_grad(lambda x: both(x)[1], [x], order=2)
    check_against_loop(both, [x], gradients=True)
    stacked = evaluate(lambda xs: kt.scan(lambda _, row: (None, both(row)[1]), None, xs)[1], [x])
    assert_same(stacked, np.cos(x))


def test_several_results_merge_fold_and_export(capsys):
    x, both = kt.vector("x"), SinCos(False)
    with mock.patch.object(SinCos, "reference", side_effect=both.reference) as reference:
        (both(x)[0] + both(x)[1]).eval({x: [1, 2]})
    assert reference.call_count == 1
    text = explained([x], x * both(np.float32([1, 2]))[1], capsys)
    assert "SinCos" not in text
    exporting.check(SinCos(True), [randn(3)])
    with pytest.raises(kt.errors.UnsupportedError, match="cannot export SinCos"):
        exporting.exported([x], both(x))


def test_a_primitive_counts_as_an_op_and_lacks_its_protocol():
    op = kt.exp(kt.vector()).owner.op
    assert isinstance(op, kt.Op) and kt.Op not in type(op).__mro__
    assert not isinstance(op, kt.OpFromGraph)

"""Seeds and comparisons for tests."""

from __future__ import annotations

import contextlib
import functools
import unittest
from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any
from unittest import SkipTest

import numpy as np

from .. import gradient
from ..compile import function, get_default_mode
from ..configdefaults import config
from ..tensor.basic import _allclose

with contextlib.suppress(ImportError):  # Only tests that use it need it.
    from parameterized import parameterized  # type: ignore[import-not-found]


def attr(*tags: str) -> Callable[[Any], Any]:
    """A decorator that marks a test, as nose's did."""

    def mark(test: Any) -> Any:
        for tag in tags:
            setattr(test, tag, True)
        return test

    return mark


def assertFailure_fast(f: Any) -> Any:
    """It expected a failure under `cycle_detection=fast`, which has no effect here."""
    return f


class MockRandomState:
    """Gives the same number at every draw."""

    def __init__(self, val: float) -> None:
        self.val = val

    def rand(self, *shape: int) -> np.ndarray:
        return np.full(shape, float(self.val))

    def randint(self, minval: int, maxval: int | None = None, size: Any = 1) -> np.ndarray:
        low, high = (0, minval) if maxval is None else (minval, maxval)
        return np.full(size, low if self.val == 0 else high - 1)


class WrongValue(AssertionError):
    """A value is not close to the one expected."""


def fetch_seed(pseed: Any = None) -> int | None:
    """`pseed`, or else the flag `unittests.rseed`. None stands for "random"."""
    seed = pseed or config.unittests.rseed
    return None if seed == "random" else int(seed)


def seed_rng(pseed: Any = None) -> int | None:
    np.random.seed(seed := fetch_seed(pseed))
    return seed


def verify_grad(
    op: Any, pt: Any, n_tests: int = 2, rng: Any = None, *args: Any, **kwargs: Any
) -> None:
    rng = np.random.RandomState(fetch_seed()) if rng is None else rng
    gradient.verify_grad(op, pt, n_tests, rng, *args, **kwargs)


def assert_allclose(
    expected: Any, value: Any, rtol: float | None = None, atol: float | None = None
) -> None:
    if not _allclose(expected, value, rtol, atol):
        raise WrongValue(f"expected\n{expected}\nbut got\n{value}")


def str_diagnostic(expected: Any, value: Any, rtol: Any = None, atol: Any = None) -> str:
    expected, value = np.asarray(expected), np.asarray(value)
    text = f"expected {expected.dtype}{expected.shape}, got {value.dtype}{value.shape}"
    if expected.shape != value.shape or not value.size:
        return text
    return f"{text}; the largest difference is {np.abs(1.0 * expected - value).max()}"


class InferShapeTester(unittest.TestCase):
    def setUp(self) -> None:
        seed_rng()
        self.mode = getattr(self, "mode", None) or get_default_mode()

    def _compile_and_check(
        self,
        inputs: Any,
        outputs: Any,
        numeric_inputs: Any,
        cls: Any,
        excluding: Any = None,
        warn: bool = True,
        check_topo: bool = True,
    ) -> None:
        """Check that the shapes of `outputs` are right, and are found with no `cls` running."""
        mode = self.mode.excluding(*excluding or ())
        values = function(inputs, outputs, mode=mode)
        shapes = function(inputs, [y.shape for y in outputs], mode=mode, on_unused_input="ignore")
        if check_topo and any(isinstance(node.op, cls) for node in shapes.graph.toposort()):
            self.fail(f"finding the shapes runs {cls}; it needs an infer_shape")
        for value, shape in zip(values(*numeric_inputs), shapes(*numeric_inputs), strict=True):
            self.assertEqual(value.shape, tuple(shape))


class TestOptimizationMixin:
    """Counts, in a compiled function, the nodes of an operation or of a class of them."""

    def _expect(self, f: Any, matches: Callable[[Any], bool], least: int, most: int) -> None:
        count = sum(matches(node.op) for node in f.graph.toposort())
        if not least <= count <= most:
            raise AssertionError(f"{count} nodes match, not from {least} to {most}")

    def assertFunctionContains(self, f: Any, op: Any, min: int = 1, max: int = 2**63) -> None:
        self._expect(f, lambda found: found == op, min, max)

    def assertFunctionContainsClass(self, f: Any, op: Any, min: int = 1, max: int = 2**63) -> None:
        self._expect(f, lambda found: isinstance(found, op), min, max)

    def assertFunctionContainsN(self, f: Any, op: Any, N: int) -> None:
        self.assertFunctionContains(f, op, N, N)

    def assertFunctionContainsClassN(self, f: Any, op: Any, N: int) -> None:
        self.assertFunctionContainsClass(f, op, N, N)

    assertFunctionContains0 = functools.partialmethod(assertFunctionContainsN, N=0)
    assertFunctionContains1 = functools.partialmethod(assertFunctionContainsN, N=1)


class T_OpContractMixin:
    """Tests that each of `ops` is equal only to its copies, and has a name."""

    ops: Any = ()
    other_ops: Any = ()

    def copy(self, x: Any) -> Any:
        return copy(x)

    def deepcopy(self, x: Any) -> Any:
        return deepcopy(x)

    def test_eq(self) -> None:
        for i, op in enumerate(self.ops):
            assert op == self.copy(op) == self.deepcopy(op)
            assert op not in [*self.ops[:i], *self.other_ops]

    def test_hash(self) -> None:
        for op in self.ops:
            assert hash(op) == hash(self.copy(op)) == hash(self.deepcopy(op))

    def test_name(self) -> None:
        assert all(map(str, self.ops))

"""The NaN guard: a test after each operation, which a call must pass before it updates anything.

Takes a variable of the user's graph. Gives the operation that tests it, if it needs one.

    y = log(x)    ->    y = Sound(log(Sound(x)))
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from kroton.core.constraints import Refusal, ShapeConstraints
from kroton.core.dtypes import INEXACT, TABLE, real_dtype
from kroton.core.kernel.expr import Expr, convert, literal, scalar
from kroton.core.op import Inferred
from kroton.core.shared import SharedVariable
from kroton.core.variable import Constant, Variable
from kroton.errors import NumericalError, printable
from kroton.ops.lowering import At, Reader, Trapping

BIG = 1e10
FAULTS = {"nan": "a NaN", "inf": "an infinity", "big": f"a number beyond {BIG:g} in size"}


@dataclass(frozen=True)
class Sound(Trapping):
    """`x`, if it holds none of the `faults`. `culprit` opens the error's sentence."""

    faults: tuple[str, ...]
    culprit: str

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return x.dtype, x.sizes

    def reference(self, x: np.ndarray) -> np.ndarray:
        tests = {"nan": np.isnan(x), "inf": np.isinf(x), "big": np.abs(x) > BIG}
        for number, fault in enumerate(self.faults):
            if tests[fault].any():
                raise self.refusal.error(number)
        return x

    def element(self, k: Reader, at: At, out: Variable, x: Variable) -> Expr:
        return k.read(x, at)

    def fault(self, k: Reader, at: At, out: Variable, x: Variable) -> tuple[Expr, Expr]:
        value = k.read(x, at)
        size = convert(Expr("absolute", real_dtype(x.dtype), (value,)), TABLE[x.dtype].arithmetic)
        big = scalar("greater", size, literal(BIG, size.dtype))
        tests = {"nan": scalar("isnan", value), "inf": scalar("isinf", value), "big": big}
        reported = literal(0, "int64")
        for number, fault in reversed(list(enumerate(self.faults))):
            reported = scalar("where", tests[fault], literal(number, "int64"), reported)
        either = functools.partial(scalar, "bitwise_or")
        return functools.reduce(either, map(tests.__getitem__, self.faults)), reported

    @property
    def refusal(self) -> Refusal:
        findings = (f"{self.culprit} {FAULTS[fault]}" for fault in self.faults)
        return Refusal(NumericalError, "", tuple(findings))


def nan_test_for(x: Variable, faults: tuple[str, ...]) -> Sound | None:
    """The test for a variable of the user's graph, if it needs one."""
    if getattr(x.type, "dtype", None) not in INEXACT or isinstance(x, Constant):
        return None
    named = f" `{printable(x.name)}`" if x.name else ""
    if x.owner is None:
        kind = "shared variable" if isinstance(x, SharedVariable) else "input"
        return Sound(faults, f"the {kind}{named} holds")
    # What is only copied was tested before, or is a constant such as a mask.
    if x.producer.only_copies:
        return None
    return Sound(faults, f"{printable(x.producer)}{named and f', giving{named},'} made")

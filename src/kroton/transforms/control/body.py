"""The graph that a loop runs at each step."""

from __future__ import annotations

from dataclasses import dataclass

from kroton.core.serial import registered
from kroton.core.variable import Variable


@registered("Body")
@dataclass(eq=False)
class Body:
    """A closed graph: its only roots are `carries`, `rows`, `consts` and constants.

    `nexts` are the carries' next values, with their types. If the bool scalar `stop` is true after
    a step, that step is the last. Scans that share one `Body` and have the same inputs are twins:
    they are compiled as one loop, so asking for more of its values costs no second run.
    """

    carries: list[Variable]
    rows: list[Variable]
    consts: list[Variable]
    nexts: list[Variable]
    stop: Variable | None = None

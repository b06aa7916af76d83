"""The Python that a compiled function runs: its host steps."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.op import run_node
from kroton.core.variable import Apply, Constant, Variable


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _operand_values(operands: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """Constants are not kept in the executor's slots."""
    rest = iter(given)
    return [x.data if isinstance(x, Constant) else next(rest) for x in operands]


@dataclass
class RunNode:
    node: Apply
    operands: Sequence[Any]

    def __call__(self, *given: Any) -> list[Any]:
        values = [_read_only(value) for value in _operand_values(self.operands, given)]
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        results = run_node(self.node, values)
        # A view of a shared variable would change with it. Many results may be views of one array.
        owners = [getattr(result, "base", None) for result in results]
        owners = [
            o if isinstance(o, np.ndarray) else r for o, r in zip(owners, results, strict=True)
        ]
        borrowed = {
            key: any(np.may_share_memory(owner, operand) for operand in arrays)
            for key, owner in {id(o): o for o in owners if isinstance(o, np.ndarray)}.items()
        }
        for position, (result, owner) in enumerate(zip(results, owners, strict=True)):
            if isinstance(result, np.ndarray):
                own = result.copy() if borrowed[id(owner)] else result
                results[position] = np.require(own, None, ["C", "A", "E"])
        return results


@dataclass
class CopyValue:
    source: Variable

    def __call__(self, *given: Any) -> list[Any]:
        return [copy.deepcopy(*_operand_values([self.source], given))]


@dataclass
class PassOn:
    """Moves objects from some slots to others."""

    sources: Sequence[Variable]

    def __call__(self, *given: Any) -> list[Any]:
        return _operand_values(self.sources, given)

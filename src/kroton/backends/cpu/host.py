"""The Python that a compiled function runs: host steps, and the wording of its failures."""

from __future__ import annotations

import array
import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from kroton.errors import ShapeError
from kroton.graph.frozen import Check
from kroton.graph.op import run_node
from kroton.graph.scopes import Loop
from kroton.graph.sizes import UNKNOWN, Atom, Size, Substitution
from kroton.graph.variable import Apply, Constant, Variable
from kroton.kernel.nest import Trap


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


class RaggedRows(NamedTuple):
    loop: Loop
    first: Size
    found: Size

    def error(self, evaluate: Callable[[Size], Size]) -> ShapeError:
        return ShapeError(
            f"cannot stack a loop's outputs: an axis is {evaluate(self.first)} at the first step "
            f"and {evaluate(self.found)} at step {evaluate(self.loop.done.size)}.\n"
            f"  built at {self.loop.origin}\n  An output must keep its shape."
        )


class WrongShape(NamedTuple):
    """A host step's result is not of the size that was promised for it."""

    node: Apply
    axis: int
    found: Size
    promised: Size

    def error(self, evaluate: Callable[[Size], Size]) -> ShapeError:
        return ShapeError(
            f"{self.node.op} gave size {evaluate(self.found)} on axis {self.axis}, where its "
            f"infer_shape promised {evaluate(self.promised)}.\n  built at {self.node.origin}"
        )


Failure = Check | Trap | WrongShape | RaggedRows


@dataclass
class Explain:
    """Raises the error for a failure's number. It also keeps alive what the program points to."""

    failures: Sequence[Failure]
    symbols: Mapping[Atom, int]
    kept: Any

    def __call__(self, number: int, reported: int, registers: bytes) -> NoReturn:
        words = array.array("q", registers)
        evaluate = Substitution(lambda s: words[self.symbols[s]] if s in self.symbols else UNKNOWN)
        failure = self.failures[number - 1]
        if not isinstance(failure, Trap):
            raise failure.error(evaluate)
        error = failure.error(reported, *map(evaluate, failure.sizes))
        if failure.origin.line:
            error.args = (f"{error}\n  built at {failure.origin}",)
        raise error

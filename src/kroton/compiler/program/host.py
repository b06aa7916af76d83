"""The Python that a compiled function runs: its host steps."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton.core.op import Opaque, held_to_type
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable
from kroton.errors import GraphTypeError


def _operand_values(operands: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """Constants are not kept in the executor's slots."""
    rest = iter(given)
    return [x.data if isinstance(x, Constant) else next(rest) for x in operands]


def _usual_form(y: Variable) -> tuple[np.dtype | None, int]:
    """The dtype and rank that make an array right for `y`, or None if its type must look closer."""
    if not isinstance(y.type, TensorType) or type(y.type).filter is not TensorType.filter:
        return None, 0
    return np.dtype(y.dtype), y.ndim


def _overlaps(owner: np.ndarray, operands: Sequence[Any]) -> bool:
    return any(isinstance(x, np.ndarray) and np.may_share_memory(owner, x) for x in operands)


@dataclass
class RunNode:
    """Runs a node. Its arrays have the declared dtypes and ranks, and share no operand's memory.

    The program tests the sizes of the operands before this step, and those of the results after it.
    """

    node: Apply
    operands: Sequence[Any]

    @functools.cached_property
    def _prepared(self) -> tuple[Any, ...]:
        """This waits for the first call, so that a branch which is never taken builds no C code."""
        primitive = self.node.primitive
        constants = [(i, x.data) for i, x in enumerate(self.operands) if isinstance(x, Constant)]
        forms = list(map(_usual_form, self.node.outputs))
        return primitive.host_function(self.node), constants, isinstance(primitive, Opaque), forms

    def __call__(self, *given: Any) -> list[Any]:
        """The usual result is a new array that is right as it is, and costs a few comparisons."""
        run, constants, may_write, forms = self._prepared
        values, taken = [*given], set()
        for position, value in constants:
            values.insert(position, value)
        for position, value in enumerate(values):
            if isinstance(value, np.ndarray):
                taken.add(id(value if value.base is None else value.base))
                if may_write:  # It may run a user's code.
                    value = values[position] = value.view()
                    value.setflags(False)  # type: ignore[call-arg]
        results = [*run(*values)]
        if len(results) != len(forms):
            raise GraphTypeError(f"{self.node.op} gave {len(results)} results, not {len(forms)}")
        for position, (dtype, ndim) in enumerate(forms):
            result = results[position]
            if isinstance(result, np.generic):
                result = results[position] = np.asarray(result)
            if not (
                type(result) is np.ndarray
                and result.dtype is dtype
                and result.ndim == ndim
                and result.base is None
                and id(result) not in taken
                and (flags := result.flags).owndata
                and flags.carray
            ):
                return self._converted(results, values)
        return results

    def _converted(self, results: list[Any], values: list[Any]) -> list[Any]:
        """A view of a shared variable would change with it, so it is copied."""
        borrowed: dict[int, bool] = {}  # Many results may be views of one array.
        forms, found = self._prepared[-1], []
        for y, (dtype, ndim), result in zip(self.node.outputs, forms, results, strict=True):
            if not (type(result) is np.ndarray and result.dtype is dtype and result.ndim == ndim):
                result = held_to_type(self.node, y, result)
            if isinstance(result, np.ndarray):
                owner = result.base if isinstance(result.base, np.ndarray) else result
                if id(owner) not in borrowed:
                    borrowed[id(owner)] = _overlaps(owner, values)
                is_laid_out = result.flags.c_contiguous and result.flags.aligned
                if borrowed[id(owner)] or not is_laid_out or type(result) is not np.ndarray:
                    result = np.array(result, order="C")
            found.append(result)
        return found


class LendArrays(RunNode):
    """Runs a node whose results are right as they come, and may be its operands' memory."""

    def __call__(self, *given: Any) -> list[Any]:
        run, constants, *_ = self._prepared
        results: list[Any] = run(*(_operand_values(self.operands, given) if constants else given))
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

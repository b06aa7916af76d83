"""The loop primitive, and what it computes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from kroton.core.evaluation import Repetition, evaluate, trial
from kroton.core.op import Opaque, as_size
from kroton.core.sizes import UNKNOWN
from kroton.core.traversal import postorder, toposort
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable, new_tensor
from kroton.errors import GraphTypeError, ShapeError, UnsupportedError
from kroton.ops.cloning import conform
from kroton.ops.promotion import Cast
from kroton.ops.views import with_pattern
from kroton.transforms.autodiff.tape import dependencies
from kroton.transforms.control.body import Body
from kroton.transforms.control.nesting import depth_around

T = TypeVar("T")


class Inputs(NamedTuple, Generic[T]):
    n: T
    inits: list[T]
    xs: list[T]
    consts: list[T]


class Outputs(NamedTuple, Generic[T]):
    finals: list[T]
    stacks: list[T]
    steps: T


def _pattern_of(x: Variable) -> list[Any]:
    return [1 if broadcasts else UNKNOWN for broadcasts in x.broadcastable]


def _sequence_for(row: Variable, x: Variable) -> Variable:
    if not isinstance(x.type, TensorType) or (x.dtype, x.ndim) != (row.dtype, row.ndim + 1):
        raise GraphTypeError(f"{x!r} is not a sequence of rows like {row!r}")
    return with_pattern(x, (x.broadcastable[0], *row.broadcastable))


@dataclass(eq=False)
class Scan(Opaque, Repetition):
    """`Scan(body, ys)(n, *inits, *xs, *consts)` gives `(*finals, *stacks, steps)`.

    The body runs `n` times, or until it stops, on the first `n` rows of each of `xs`. `ys` are
    tensors over the body's roots; a stack holds one of them for each step that ran. With `reverse`
    the positions run from `n - 1` down, and the stacks stay aligned with `xs`. The carries and
    `ys` keep their shapes from step to step.

    `truncate` affects only reverse-mode derivatives, which go back through that many steps.
    """

    body: Body
    ys: list[Variable]
    reverse: bool = False
    truncate: int | None = None

    def __post_init__(self) -> None:
        if self.reverse and self.body.stop is not None:
            raise UnsupportedError("a loop that stops cannot run in reverse; flip its sequences")
        for y in self.ys:
            if not isinstance(y.type, TensorType):
                raise GraphTypeError(f"a loop cannot stack {y}, whose type is {y.type}")
        stop = [] if self.body.stop is None else [self.body.stop]
        self.nesting = depth_around([*self.body.nexts, *self.ys, *stop])

    def __str__(self) -> str:
        return "Scan{reverse}" if self.reverse else "Scan"

    def __repr__(self) -> str:
        return str(self)

    @property
    def changes_gradient(self) -> bool:  # type: ignore[override]
        nodes = toposort([*self.body.nexts, *self.ys])
        return self.truncate is not None or any(n.primitive.changes_gradient for n in nodes)

    def split_inputs(self, items: Sequence[T]) -> Inputs[T]:
        """Group a node's inputs, or anything that has one item for each."""
        xs = 1 + len(self.body.carries)
        consts = xs + len(self.body.rows)
        return Inputs(items[0], list(items[1:xs]), list(items[xs:consts]), list(items[consts:]))

    def split_outputs(self, items: Sequence[T]) -> Outputs[T]:
        """Group a node's outputs, or anything that has one item for each."""
        count = len(self.body.carries)
        return Outputs(list(items[:count]), list(items[count:-1]), items[-1])

    def make_node(self, *inputs: Any) -> Apply:
        body = self.body
        expected = 1 + len(body.carries) + len(body.rows) + len(body.consts)
        if len(inputs) != expected:
            raise GraphTypeError(f"this loop takes {expected} inputs, not {len(inputs)}")
        n, inits, xs, consts = self.split_inputs(inputs)
        n = as_size(n)
        operands = [
            n if n.dtype == "int64" else Cast("int64")(n),
            *(conform(x, c, "first value") for c, x in zip(body.carries, inits, strict=True)),
            *(_sequence_for(row, x) for row, x in zip(body.rows, xs, strict=True)),
            *(conform(x, c, "value") for c, x in zip(body.consts, consts, strict=True)),
        ]
        finals = [
            new_tensor(c.dtype, _pattern_of(c)) if isinstance(c.type, TensorType) else c.type()
            for c in body.carries
        ]
        stacks = [new_tensor(y.dtype, [UNKNOWN, *_pattern_of(y)]) for y in self.ys]
        return Apply(self, operands, [*finals, *stacks, new_tensor("int64", ())])

    def run(self, n: Any, *operands: Variable) -> Outputs[Variable]:
        """Apply the loop, and group its outputs."""
        return self.split_outputs(self(n, *operands, return_list=True))

    @functools.cached_property
    def _pattern(self) -> list[list[bool]]:
        body, count = self.body, len(self.body.carries)
        roots = [*body.carries, *body.rows, *body.consts]
        direct = dependencies(roots, [*body.nexts, *self.ys])

        def feeding(root: int) -> set[int]:
            return direct[root] if root < count else set()

        starts = [*({carry} for carry in range(count)), *direct[count:], set()]
        sources = [set(postorder(start, feeding)) for start in starts]
        return [[root in found for found in sources] for root in range(-1, len(roots))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """An output depends on whatever reaches it in any number of steps, but not on `n`."""
        return self._pattern

    @property
    def may_never_stop(self) -> bool:
        return self.body.stop is not None

    def can_fold(self, node: Apply) -> bool:
        """It may be long, and runs faster compiled."""
        return False

    def run_on_host(self, node: Apply, values: Sequence[Any], impl: str | None) -> list[Any]:
        body = self.body
        n, state, xs, consts = self.split_inputs(values)
        n = int(n)
        if n < 0:
            raise _failure(node, f"a loop cannot take {n} steps")
        for row, x in zip(body.rows, xs, strict=True):
            if len(x) < n:
                raise _failure(
                    node, f"the sequence `{row}` has {len(x)} rows, too few for {n} steps"
                )
        given = dict(zip(body.consts, consts, strict=True))
        wanted = [*body.nexts, *self.ys, *([] if body.stop is None else [body.stop])]
        columns: list[list[np.ndarray]] = [[] for _ in self.ys]
        steps = 0
        for position in range(n - 1, -1, -1) if self.reverse else range(n):
            given.update(zip(body.carries, state, strict=True))
            given.update(zip(body.rows, (x[position, ...] for x in xs), strict=True))
            results = evaluate(wanted, given)
            for carry, old, new in zip(body.carries, state, results, strict=False):
                if isinstance(carry.type, TensorType):
                    _require_same_shape(node, f"the state `{carry}`", old, new)
            state = results[: len(state)]
            for y, column, row in zip(self.ys, columns, results[len(state) :], strict=False):
                column.append(row)
                _require_same_shape(node, f"the output `{y}`", column[0], row)
            steps += 1
            if body.stop is not None and results[-1]:
                break
        if steps:
            stacks = [np.stack(column[::-1] if self.reverse else column) for column in columns]
        else:
            given.update(zip(body.carries, state, strict=True))
            given.update(zip(body.rows, (np.zeros(x.shape[1:], x.dtype) for x in xs), strict=True))
            stacks = [np.empty((0, *row.shape), row.dtype) for row in trial(self.ys, given)]
        return [*state, *stacks, steps]


def _failure(node: Apply, problem: str) -> ShapeError:
    return ShapeError(f"{problem}.\n  built at {node.origin}")


def _require_same_shape(node: Apply, what: str, old: np.ndarray, new: np.ndarray) -> None:
    if old.shape != new.shape:
        raise _failure(node, f"{what} changes shape from {old.shape} to {new.shape} in a loop")

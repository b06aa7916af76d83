"""Optimisers that are made from other optimisers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from kroton import distributed
from kroton.core.shared import SharedVariable, shared
from kroton.core.traversal import ancestors
from kroton.core.variable import Variable
from kroton.errors import ArgumentError
from kroton.ops.functions import equal, not_equal, where
from kroton.ops.gather import Scatter
from kroton.ops.promotion import cast
from kroton.optim.base import Optimizer, Rule, Updates, shared_zeros_like
from kroton.optim.clipping import clipped_by_value, global_norm, require_limit, shrunk
from kroton.tensor import reductions, zeros_like
from kroton.tensor.arguments import whole_number
from kroton.transforms.autodiff.rows import as_rows, from_rows, large_rows, merged


def _require_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise ArgumentError(f"{optimizer!r} is not an optimiser; give one such as Adam(1e-3)")


class _Wrapper(Optimizer):
    """It sees all the parameters at once."""

    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        return self._steps([param], [grad])

    @abstractmethod
    def _steps(self, params: Sequence[SharedVariable], grads: Sequence[Variable]) -> Updates: ...


def _applied(
    optimizer: Optimizer, params: Sequence[SharedVariable], grads: Sequence[Variable]
) -> Updates:
    with distributed.alone():  # The outermost optimiser has combined the ranks' gradients.
        return optimizer.apply(params, grads)


@dataclass(frozen=True)
class Clipped(_Wrapper):
    """`optimizer`, on gradients with no element beyond `value`, and a joint norm of at most `norm`.

    >>> w = kt.shared([3.0, 4.0])
    >>> optimizer = kt.optim.Clipped(kt.optim.SGD(1.0), norm=2.5)
    >>> _ = kt.function([], updates=optimizer.updates((w**2).sum(), [w]))()
    >>> w.get_value().tolist()
    [1.5, 2.0]
    """

    optimizer: Optimizer
    _: KW_ONLY
    norm: float | None = None
    value: float | None = None

    def __post_init__(self) -> None:
        _require_optimizer(self.optimizer)
        if self.norm is None and self.value is None:
            raise ArgumentError("Clipped needs a limit: give norm=, value= or both")
        for what, limit in ("a norm", self.norm), ("a value", self.value):
            if limit is not None:
                require_limit(what, limit)

    def _steps(self, params: Sequence[SharedVariable], grads: Sequence[Variable]) -> Updates:
        clipped, parts = [], []
        for param, grad in zip(params, grads, strict=True):
            rows = large_rows(grad, param)
            at, part = merged(rows) if rows else (None, grad)
            if self.value is not None:
                part = clipped_by_value(part, self.value)
            parts.append(part)
            clipped.append(part if at is None else from_rows(zeros_like(param), at, part))
        if self.norm is not None:
            clipped = shrunk(clipped, global_norm(parts), self.norm)
        return _applied(self.optimizer, params, clipped)


@dataclass(frozen=True)
class Accumulated(_Wrapper):
    """`optimizer` takes one step for each `every` calls, on the mean of their gradients.

    A call has the weight `count`, such as the size of its batch. Schedules count steps, not calls.

    >>> w, x = kt.shared(0.0), kt.scalar("x")
    >>> optimizer = kt.optim.Accumulated(kt.optim.SGD(1.0), every=2)
    >>> train = kt.function([x], w, updates=optimizer.updates(w * x, [w]))
    >>> [float(train(slope)) for slope in (1, 3, 0)]
    [0.0, 0.0, -2.0]
    """

    optimizer: Optimizer
    every: int
    count: float | Variable = 1

    def __post_init__(self) -> None:
        _require_optimizer(self.optimizer)
        whole_number("every", self.every, 1)
        count = self.count
        if count.ndim if isinstance(count, Variable) else not 0 < count < np.inf:
            raise ArgumentError(f"count must be a positive scalar, such as x.shape[0]: {count!r}")

    def _steps(self, params: Sequence[SharedVariable], grads: Sequence[Variable]) -> Updates:
        calls = shared(np.int64(0), "accumulated_calls")
        seen = shared(np.float64(0), "accumulated_count")
        weight = distributed.mean(cast(self.count, "float64"))
        totals: Updates = {calls: calls + 1, seen: seen + weight}
        share, means = where(totals[seen] > 0, 1 / totals[seen], 0), []
        for param, grad in zip(params, grads, strict=True):
            total = shared_zeros_like(param, "accumulated")
            totals[total] = total + where(weight > 0, cast(weight, grad.dtype) * grad, 0)
            means.append(totals[total] * cast(share, grad.dtype))
        moves = _applied(self.optimizer, params, means)
        for x in ancestors(moves.values(), set(means)):
            if isinstance(x, SharedVariable) and x.default_update is not None:
                moves.setdefault(x, x.default_update)
        due = equal(totals[calls], self.every)
        held = {x: where(due, new, x) for x, new in moves.items()}
        return held | {x: where(due, 0, total) for x, total in totals.items()}


@dataclass(frozen=True)
class Groups(_Wrapper):
    """Each pair in `groups` gives some parameters their own optimiser. The rest get `default`.

    >>> a, b = kt.shared(0.0), kt.shared(0.0)
    >>> optimizer = kt.optim.Groups(kt.optim.SGD(1.0), [([b], kt.optim.SGD(0.25))])
    >>> _ = kt.function([], updates=optimizer.updates(a + b, [a, b]))()
    >>> float(a.get_value()), float(b.get_value())
    (-1.0, -0.25)
    """

    default: Optimizer
    groups: Iterable[tuple[Iterable[SharedVariable], Optimizer]]

    def __post_init__(self) -> None:
        _require_optimizer(self.default)
        groups, seen = [], set()
        for pair in self.groups:
            members = pair[0] if isinstance(pair, tuple | list) and len(pair) == 2 else None
            if isinstance(members, Variable) or not isinstance(members, Iterable):
                raise ArgumentError(f"a group is a list of parameters and an optimiser: {pair!r}")
            _require_optimizer(pair[1])
            groups.append((tuple(members), pair[1]))
            for param in groups[-1][0]:
                if not isinstance(param, SharedVariable):
                    raise ArgumentError(f"{param!r} is in a group, but is not a shared variable")
                if param in seen:
                    raise ArgumentError(f"{param!r} is listed twice among the groups")
                seen.add(param)
        object.__setattr__(self, "groups", tuple(groups))

    def _steps(self, params: Sequence[SharedVariable], grads: Sequence[Variable]) -> Updates:
        rest, updates = dict(zip(params, grads, strict=True)), {}
        for members, optimizer in (*self.groups, (params, self.default)):
            if taken := {param: rest.pop(param) for param in members if param in rest}:
                updates.update(_applied(optimizer, [*taken], [*taken.values()]))
        return updates


@dataclass(frozen=True)
class RowSparse(Optimizer):
    """`optimizer`, but a row whose gradient is all zeros keeps its value and its state.

    For a table that is only indexed, as an embedding is, a step then costs as much as the rows that
    it uses, whatever the size of the table. Parameters of fewer than two axes get the usual step.

    >>> table, row = kt.shared(np.zeros((2, 1), "float32")), kt.scalar("row", dtype="int64")
    >>> optimizer = kt.optim.RowSparse(kt.optim.Momentum(1.0))
    >>> train = kt.function([row], updates=optimizer.updates(table[row].sum(), [table]))
    >>> _ = train(0), train(1)
    >>> table.get_value().tolist()
    [[-1.0], [-1.0]]
    """

    optimizer: Rule

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, Rule):
            raise ArgumentError(
                f"RowSparse takes a plain optimiser such as Adam(), not {self.optimizer!r}; "
                "put Clipped, Accumulated and Groups around it"
            )

    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        if param.ndim < 2:
            return self.optimizer.step(param, grad)
        updates, steps, state = self.optimizer.new_state(param)
        rows = as_rows(grad)
        at, grad = merged(rows) if rows else (None, grad)
        olds = [x if at is None else x[at] for x in (param, *state)]
        news = self.optimizer.advance_parts(olds[0], grad, steps, *olds[1:])
        used = reductions.any(not_equal(grad, 0), tuple(range(1, param.ndim)), keepdims=True)
        for x, old, new in zip((param, *state), olds, news, strict=True):
            kept = where(used, new, old)
            updates[x] = kept if at is None else Scatter(accumulate=False)(x, kept, at)
        return updates

"""What every optimiser has in common."""

from __future__ import annotations

import inspect
import math
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from kroton import tensor
from kroton.core import idioms
from kroton.core.dtypes import COMPLEXES, FLOATS, NARROW_FLOATS
from kroton.core.jit_trace import current_trace
from kroton.core.migration import mark_step_counters
from kroton.core.shared import SharedVariable, shared
from kroton.core.variable import Variable
from kroton.distributed import collectives
from kroton.errors import ArgumentError
from kroton.ops.promotion import cast

Updates = dict[SharedVariable, Variable]
Next = tuple[Variable, ...]


def shared_zeros_like(param: SharedVariable, name: str | None = None) -> SharedVariable:
    """State for `param`. Checkpoints know it by `name` and the parameter, so names never change."""
    state = shared(np.zeros_like(param.get_value(borrow=True)), name, shape=param.static_shape)
    state.tag.state_of, state.is_owned = param, True
    return state


def require_number(name: str, value: Any, remedy: str = "") -> None:
    """An array passes too, and so does a symbolic value."""
    if not isinstance(value, Variable) and not _is_numeric(value):
        kind = type(value).__name__
        raise ArgumentError(f"{name} must be a number or a symbolic one, not a {kind}{remedy}")


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    return not isinstance(value, Variable) and np.asarray(value).dtype.kind in "biuf"


def require_within(name: str, value: Any, high: float = math.inf) -> None:
    """A symbolic value is not known yet, and passes."""
    require_number(name, value)
    if not isinstance(value, Variable) and not np.all((value >= 0) & (value < high)):
        raise ArgumentError(f"{name} must lie in [0, {high}), not {value}")


def trainable(params: Iterable[SharedVariable]) -> list[SharedVariable]:
    is_named = isinstance(params, Mapping) and all(isinstance(key, str) for key in params)
    if is_named or isinstance(params, Variable) or not isinstance(params, Iterable):
        raise ArgumentError(f"give a list of parameters, such as model.parameters(): {params!r}")
    found: dict[SharedVariable, None] = {}
    for param in params:
        if isinstance(param, SharedVariable) and param.dtype in NARROW_FLOATS:
            raise ArgumentError(
                f"cannot train {param!r}: small steps would be rounded away. Freeze it, or keep it "
                "in float32 and turn on the setting mixed_precision"
            )
        if not isinstance(param, SharedVariable) or param.dtype not in (*FLOATS, *COMPLEXES):
            raise ArgumentError(f"cannot train {param!r}: it is not a shared float tensor")
        if param in found:
            raise ArgumentError(f"{param!r} is listed twice among the parameters")
        found[param] = None
    if not found:
        raise ArgumentError("got 0 parameters; are they all frozen?")
    return list(found)


@idioms.lacking(idioms.OF_OPTIMIZERS)
class Optimizer(ABC):
    """Subclass it and define `step`. It holds no state: each call of `updates` makes its own.

    Within `jit`, the updates take effect by themselves, and the optimiser keeps their state.

    In a distributed job, the parameters get the values of rank 0 and the gradients are averaged
    over the ranks.

    >>> w = kt.shared(1.0)
    >>> train = kt.function([], updates=kt.optim.SGD(0.25).updates(w**2, [w]))
    >>> _ = train()
    >>> float(w.get_value())
    0.5
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        for name in kwargs.keys() & {"lr", "learning_rate"}:
            known = inspect.signature(cls.__init__).parameters
            takes_any = any(x.kind is x.VAR_KEYWORD for x in known.values())
            if "rate" in known and name not in known and not takes_any:
                raise ArgumentError(f"{cls.__name__} takes no `{name}`; it is `rate` here")
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        fields, slots = state if isinstance(state, tuple) else (state, {})
        settings = {**(fields or {}), **slots}
        for name, value in settings.items():
            object.__setattr__(self, name, value)
        mark_step_counters(settings.values())

    @abstractmethod
    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        """The next value of one parameter, and of any state kept for it."""

    def updates(
        self,
        loss: Variable,
        params: Iterable[SharedVariable],
        *,
        disconnected_inputs: str = "raise",
    ) -> Updates:
        """One step down the gradient of the scalar `loss`.

        If that does not depend on a parameter, `disconnected_inputs` says whether to "raise", or to
        "warn" or "ignore" and take its gradient to be zero.
        """
        params = trainable(params)
        grads = collectives.grad(loss, params, disconnected_inputs=disconnected_inputs)
        return self.apply(params, grads)

    def apply(self, params: Iterable[SharedVariable], grads: Iterable[Variable]) -> Updates:
        """One step with gradients of your own, such as clipped ones."""
        params, grads = trainable(params), list(grads)
        if len(params) != len(grads):
            raise ArgumentError(f"got {len(params)} parameters and {len(grads)} gradients")
        trace, grads = current_trace.get(), collectives.agreed(params, grads)
        if trace is None or trace.is_composing:
            return self._steps(params, grads)
        with trace.composing():
            updates = self._steps(params, grads)
        stepped = set(params)
        self._resume_state([x for x in updates if x not in stepped])
        trace.optimizers.append(weakref.ref(self))
        trace.add_updates(updates)
        return updates

    def _resume_state(self, states: Iterable[SharedVariable]) -> None:
        """Give each the storage of the state that had its role in an earlier trace."""
        earlier = vars(self).setdefault("_traced_state", {})
        seen: Counter[tuple[Any, ...]] = Counter()
        for state in states:
            role = getattr(state.tag, "state_of", None), state.name, state.type
            seen[role] += 1
            state.storage = earlier.setdefault((*role, seen[role]), state).storage

    def _steps(self, params: Sequence[SharedVariable], grads: Sequence[Variable]) -> Updates:
        updates: Updates = {}
        for param, grad in zip(params, grads, strict=True):
            moves = self.step(param, grad)
            for state in moves.keys() - {param}:
                vars(state.tag).setdefault("state_of", param)
            updates.update(moves)
        return updates


class Rule(Optimizer):
    """An optimiser whose step is a pure function, `advance`, so that its state can be anywhere."""

    counts_steps: ClassVar[bool] = True

    @property
    @abstractmethod
    def state_names(self) -> Sequence[str]:
        """One for each tensor of state, which has the parameter's shape and starts as zeros."""

    @abstractmethod
    def advance(self, param: Variable, grad: Variable, steps: Variable, *state: Variable) -> Next:
        """The next parameter and state. `steps` is a float64 count that includes this step."""

    def advance_parts(
        self, param: Variable, grad: Variable, steps: Variable, *state: Variable
    ) -> Next:
        """`advance`, which sees a complex number as two real ones, along a new first axis."""
        if param.dtype not in COMPLEXES:
            return self.advance(param, grad, steps, *state)
        param, grad, *parts = (tensor.stack([x.real, x.imag]) for x in (param, grad, *state))
        return tuple(tensor.complex(x[0], x[1]) for x in self.advance(param, grad, steps, *parts))

    def new_state(self, param: SharedVariable) -> tuple[Updates, Variable, list[SharedVariable]]:
        """The update of a new count, and the `steps` and `state` to give `advance`."""
        count = shared(np.int64(0), "count")
        counting = {count: count + 1} if self.counts_steps else {}
        state = [shared_zeros_like(param, name) for name in self.state_names]
        return counting, cast(count + 1, "float64"), state

    def step(self, param: SharedVariable, grad: Variable) -> Updates:
        counting, steps, state = self.new_state(param)
        moved, *advanced = self.advance_parts(param, grad, steps, *state)
        return {**counting, **dict(zip(state, advanced, strict=True)), param: moved}

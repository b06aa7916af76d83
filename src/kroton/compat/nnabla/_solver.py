"""What every solver does: keep parameters and states, and run its rule on each."""

from __future__ import annotations

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

import kroton as kt
from kroton.extend.eager import in_place, remembered

from . import _files
from ._errors import require
from ._graphs import placeholder
from ._storage import Form, form_of
from ._variable import Cell, Variable, variable_over
from .callback import after_solver, before_solver


class SolverState:
    """The state for one parameter: variables by name, and how often it has been updated."""

    def __init__(self, pstate: dict[str, Variable] | None = None, t: int = 0) -> None:
        self.pstate, self.t = pstate or {}, t


def _single(number: Any) -> float:
    return float(np.float32(number))


@functools.lru_cache(4096)
def _plain(shape: tuple[int, ...]) -> Form:
    return form_of(shape)


def _values(array: Any) -> np.ndarray:
    return array._buffer.read(_plain(array.shape)).ravel()


def _flat(array: Any) -> np.ndarray:
    return array._buffer.own(_plain(array.shape)).ravel()


def _clipped(param: kt.Variable, grad: kt.Variable, limit: kt.Variable) -> kt.Variable:
    norm = kt.sqrt(kt.sum(kt.square(grad.astype("float64"))))
    return grad * kt.where(norm > limit, limit / norm, 1).astype("float32")


_REWRITES: dict[str, Callable[..., kt.Variable]] = {
    "decay": lambda param, grad, rate: grad + rate * param,
    "scale": lambda param, grad, scale: grad * scale,
    "clip": _clipped,
}
_KEPT_BY_A_KIND = ("info", "_numbers", "_params", "_rate_name", "_rule", "_state")
_CHECKS: dict[str, Callable[..., kt.Variable]] = {
    "inf": kt.isinf,
    "nan": kt.isnan,
    "either": lambda grad: ~kt.isfinite(grad),
}


@remembered
def _rewriter(kind: str) -> Any:
    param, grad, number = placeholder([None]), placeholder([None]), placeholder(())
    rewritten = _REWRITES[kind](param, grad, number)
    return in_place([param, grad, number], writes={grad: rewritten}).deferred()


@remembered
def _checker(kind: str) -> Any:
    grad = placeholder([None])
    return in_place([grad], [kt.any(_CHECKS[kind](grad))]).deferred()


@remembered
def _updater(
    rule: Callable[..., tuple[kt.Variable, ...]],
    states: int,
    switches: tuple[Any, ...],
    names: tuple[str, ...],
) -> Any:
    numbers, steps = placeholder([len(names)], "float64"), placeholder((), "float64")
    arguments = SimpleNamespace(t=steps, **dict(switches))
    vars(arguments).update((name, numbers[i]) for i, name in enumerate(names))
    grad, param, *state = (placeholder([None]) for _ in range(2 + states))
    moved = dict(zip([param, *state], rule(arguments, param, grad, *state), strict=True))
    return in_place([numbers, steps, grad, param, *state], writes=moved).deferred()


class Solver:
    """Updates parameters from their gradients. Those that no gradient has reached are skipped.

    A kind of solver has `_defaults`, of which the first is the rate, and the names of `_states`.
    Its `_rule` gets these arguments, the count `t`, `wd`, the weight decay of this step, and
    `schedule`, the rate as a fraction of the first one.

    A user's subclass has no rule and no parameters. It defines each method that is used, usually
    by passing the call on to another solver.
    """

    _defaults: ClassVar[dict[str, Any]]
    _states: ClassVar[list[str]]
    _rule: ClassVar[Callable[..., tuple[kt.Variable, ...]]]
    _fuses_decay: ClassVar[bool] = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if type(self) is Solver:
            raise TypeError("Solver is abstract; make one of its kinds, such as Adam()")
        if not hasattr(self, "_rule"):
            return
        bound = inspect.signature(type(self)).bind(*args, **kwargs)
        self.info = self._defaults | bound.arguments
        flags = [name for name, default in self._defaults.items() if isinstance(default, bool)]
        self._switches = tuple((name, bool(self.info[name])) for name in flags)
        self._numbers = {k: _single(v) for k, v in self.info.items() if k not in flags}
        self._rate_name, self._first_rate = next(iter(self._numbers.items()))
        self._usual_decay = self._numbers.setdefault("wd", 0.0)
        self._numbers["schedule"] = 1.0
        self._params: dict[str, Cell] = {}
        self._state: dict[str, SolverState] = {}

    def __getattr__(self, name: str) -> Any:
        problem = f"{type(self).__name__!r} object has no attribute {name!r}"
        if name in _KEPT_BY_A_KIND:
            problem = (
                f"{type(self).__name__} has no parameters or rule of its own, so it cannot inherit "
                "this method of Solver; define it, and pass the call on to a solver such as Adam()"
            )
        raise AttributeError(problem)

    @property
    def name(self) -> str:
        return type(self).__name__

    def learning_rate(self) -> float:
        return self._numbers[self._rate_name]

    def set_learning_rate(self, learning_rate: float) -> None:
        rate = self._numbers[self._rate_name] = _single(learning_rate)
        self._numbers["schedule"] = rate / self._first_rate if self._first_rate else 1.0

    def weight_decay_is_fused(self) -> bool:
        return self._fuses_decay or bool(self.info.get("weight_decouple"))

    def _state_names(self) -> list[str]:
        return self._states + ["s_max"] * bool(self.info.get("amsgrad"))

    def set_parameters(
        self, param_dict: Mapping[str, Variable], reset: bool = True, retain_state: bool = False
    ) -> None:
        kept = set(self._params) if retain_state and not reset else set()
        for key, x in param_dict.items():
            if not isinstance(x, Variable):
                raise TypeError(f"the parameter {key!r} must be a Variable, not {x!r}")
            fits = key not in kept or self._params[key].data.shape == x.shape
            require(fits, f"cannot retain the state of {key!r}: its shape has changed")
        if reset:
            self.clear_parameters()
        for key, x in param_dict.items():
            self._params[key] = x._cell
            if key not in kept:
                zeros = {name: Variable(x.shape).apply(d=0) for name in self._state_names()}
                self._state[key] = SolverState(zeros)

    def setup(self, params: Mapping[str, Variable]) -> None:
        """The old name of `set_parameters`."""
        self.set_parameters(params)

    def remove_parameters(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._params.pop(key, None)
            self._state.pop(key, None)

    def clear_parameters(self) -> None:
        self.remove_parameters(list(self._params))

    def get_parameters(self) -> dict[str, Variable]:
        return OrderedDict((key, variable_over(cell)) for key, cell in self._params.items())

    def get_states(self) -> dict[str, SolverState]:
        return OrderedDict((k, SolverState(dict(s.pstate), s.t)) for k, s in self._state.items())

    def set_states(self, states: Mapping[str, SolverState]) -> None:
        """Adopt the variables of `states`: all of them, or if any does not fit, none."""
        adopted = {}
        for key, state in states.items():
            require(key in self._params, f"there is a state for {key!r}; call set_parameters first")
            shape = self._params[key].data.shape
            for name in self._state_names():
                require(name in state.pstate, f"the state of {key!r} lacks {self.name}'s {name!r}")
                found = state.pstate[name].shape
                require(found == shape, f"the state {name!r} of {key!r} is {found}, not {shape}")
            pstate = {name: state.pstate[name] for name in self._state_names()}
            adopted[key] = SolverState(pstate, int(state.t))
        self._state.update(adopted)

    def save_states(self, path: Any) -> None:
        states = {
            key: (state.t, {name: x.data.get_data("r") for name, x in state.pstate.items()})
            for key, state in self._state.items()
        }
        _files.write_states(path, states)

    def load_states(self, path: Any) -> None:
        self.set_states(
            {
                key: SolverState({k: Variable.from_numpy_array(a) for k, a in arrays.items()}, t)
                for key, (t, arrays) in _files.read_states(path).items()
            }
        )

    def zero_grad(self) -> None:
        for cell in self._params.values():
            cell.grad._buffer.fill(0)

    def _reached(self, pre_hook: Any, post_hook: Any) -> Iterator[tuple[str, Cell]]:
        """The parameters that have a gradient. The work on each is done between the hooks."""
        before = [*before_solver.values(), *filter(None, [pre_hook])]
        after = [*filter(None, [post_hook]), *after_solver.values()]
        for key, cell in self._params.items():
            if cell.grad._buffer.pending != 0:
                for hook in before:
                    hook()
                yield key, cell
                for hook in after:
                    hook()

    def update(self, update_pre_hook: Any = None, update_post_hook: Any = None) -> None:
        kind: Any = self._rule, len(self._state_names()), self._switches, tuple(self._numbers)
        plan = _updater(*kind)
        numbers = np.array(list(self._numbers.values()))
        for key, cell in self._reached(update_pre_hook, update_post_hook):
            state, param = self._state[key], _flat(cell.data)
            arrays = [_flat(x._cell.data) for x in state.pstate.values()]
            plan(numbers, state.t + 1.0, _values(cell.grad), param, *arrays)
            state.t += 1
        self._numbers["wd"] = self._usual_decay

    def _rewrite(self, kind: str, number: float, pre_hook: Any, post_hook: Any) -> None:
        scalar = np.array(number, "float32")
        for _, cell in self._reached(pre_hook, post_hook):
            _rewriter(kind)(_values(cell.data), _flat(cell.grad), scalar)

    def weight_decay(self, decay_rate: float, pre_hook: Any = None, post_hook: Any = None) -> None:
        """Add `decay_rate` times each parameter to its gradient, or use it in the next update."""
        if self.weight_decay_is_fused():
            self._numbers["wd"] = _single(decay_rate)
        elif decay_rate:
            self._rewrite("decay", decay_rate, pre_hook, post_hook)

    def clip_grad_by_norm(
        self, clip_norm: float, pre_hook: Any = None, post_hook: Any = None
    ) -> None:
        """Limit the norm of each parameter's gradient separately."""
        if clip_norm:
            self._rewrite("clip", clip_norm, pre_hook, post_hook)

    def scale_grad(self, scale: float, pre_hook: Any = None, post_hook: Any = None) -> None:
        self._rewrite("scale", scale, pre_hook, post_hook)

    def _check(self, kind: str, pre_hook: Any = None, post_hook: Any = None) -> bool:
        test, cells = _checker(kind), self._reached(pre_hook, post_hook)
        return any([bool(test(_values(cell.grad))[0]) for _, cell in cells])  # noqa: C419

    check_inf_grad = functools.partialmethod(_check, "inf")
    check_nan_grad = functools.partialmethod(_check, "nan")
    check_inf_or_nan_grad = functools.partialmethod(_check, "either")

"""Turn a graph into something that can be called."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kroton._executor import Callable
from kroton.compiler.options import Options
from kroton.compiler.profile import Profile
from kroton.compiler.rewrite.freeze import freeze
from kroton.compiler.rewrite.nan_guard import FAULTS
from kroton.config import config
from kroton.core.dialect import current_dialect, dialect_of
from kroton.core.frozen import FrozenGraph
from kroton.core.introspection import OfInstances
from kroton.core.serial import loader, reduction
from kroton.core.variable import Variable, users_line
from kroton.errors import ArgumentError, UnsupportedError, printable
from kroton.runtime.binding import binding_of
from kroton.runtime.programs import Programs
from kroton.runtime.signature import Signature, Slot, make_signature
from kroton.system.host import collector_paused, usable_cores
from kroton.targets import reference

if TYPE_CHECKING:
    from kroton.compiler.pipeline import Levels

__all__ = ["Function", "function"]

_KEPT_SETTINGS = (
    "num_threads",
    "vectors",
    "winograd",
    "check_memory",
    "verify",
    "nan_guard",
    "profile",
    "tf32",
    "mixed_precision",
    "device",
    "device_results",
)


def _faults(nan_guard: Any) -> tuple[str, ...]:
    if isinstance(nan_guard, bool):
        return ("nan", "inf") if nan_guard else ()
    names = list(nan_guard) if isinstance(nan_guard, list | tuple | set) else [nan_guard]
    if not all(isinstance(name, str) and name in FAULTS for name in names):
        raise ArgumentError(f"nan_guard is True, False or some of {[*FAULTS]}, not {nan_guard!r}")
    return tuple(name for name in FAULTS if name in names)


class Function(Callable):
    """A compiled graph; `function` makes one.

    `f[key]` is the stored default of an input, or the value of a shared variable, and can be
    assigned. Setting `trust_input` permits the function to skip its checks of the arguments.
    """

    __signature__ = OfInstances(lambda f: f._signature.as_python())
    __doc__ = OfInstances(lambda f: f._signature.describe(f.name), __doc__)

    def __init__(
        self,
        signature: Signature,
        name: str | None,
        backend: str | None,
        rewrite: bool,
        nan_guard: Any = None,
        profile: bool | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """`settings` stand in for those of `config`."""
        with config.change(**{**(settings or {}), "backend": backend or config.backend}):
            kept = self._settings = {name: getattr(config, name) for name in _KEPT_SETTINGS}
            self.backend = config.backend
        if self.backend == "reference" and (nan_guard or profile):
            raise UnsupportedError("the profiler and the NaN guard need backend='cpu'")
        self.name, self.rewrite = name, rewrite
        self.trust_input = False
        self.computation = signature.computation
        self._signature, self._debugging = signature, (nan_guard, profile)
        dialect = dialect_of([*self.computation.inputs, *self.computation.results])
        self._options = Options(
            kept["num_threads"],
            kept["vectors"],
            kept["winograd"],
            kept["check_memory"],
            rewrite,
            _faults(kept["nan_guard"] if nan_guard is None else nan_guard),
            "cpu" if self.backend == "reference" else kept["device"],
            kept["tf32"],
            kept["device_results"],
            kept["verify"],
            dialect.sums_in_runs,
            kept["mixed_precision"],
        )
        self._programs = Programs(self.computation, self._options, None)
        if profile or (profile is None and kept["profile"]):
            self.profile = Profile(name or f"the function at {users_line()}")
            if kept["profile"]:
                self.profile.show_at_exit()
        for item in (self, self.profile):
            dialect.adopt(item)
        # A missing GPU is reported here, and not at the first call.
        on_cpu = self._options.device == "cpu"
        self._accept = Slot.accept if on_cpu else self._programs.provider.accept
        if on_cpu and self.backend != "reference":
            self._shortcut(self._programs.loaded, *binding_of(signature))

    @property
    def profile(self) -> Profile | None:
        """Where its time has gone. Before the first call, it can be replaced by another's."""
        return self._programs.profile

    @profile.setter
    def profile(self, profile: Profile | None) -> None:
        self._programs.profile = profile

    def _convert(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> list[Any]:
        try:
            return self._signature.bind(args, kwargs or {}, self._accept)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}" if self.name else str(error)) from None

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        """What the executor's `__call__` falls back on when it cannot bind the arguments."""
        return self._signature.returns.rebuild(self._run(tuple(self._convert(args, kwargs))))

    def _run(self, values: tuple[Any, ...]) -> list[Any]:
        """The executor calls it too, when none of the programs will take the values."""
        if self.backend == "reference":
            return reference.run(self.computation, values)
        return self._programs.run(values)

    @functools.cached_property
    def graph(self) -> FrozenGraph:
        """The graph after rewriting, to look at."""
        return freeze(self.computation, {}, {}, rewrite=self.rewrite)[0]

    def _levels(self, arguments: Sequence[Any] | None = None) -> Levels:
        return self._programs.preview(arguments)

    def explain(self, *args: Any, **kwargs: Any) -> None:
        """Print the rewritten graph, the plan and the program, with the lines that built them.

        Sizes steer the plan. They are those of the arguments, if any are given, or else of the last
        call that needed a new program, or else a guess. Nothing is run.
        """
        arguments = self._convert(args, kwargs) if args or kwargs else None
        explain = importlib.import_module("kroton.compiler.explain")  # It loads the whole planner.
        print(explain.explanation(self._levels(arguments), self.computation.inputs), end="")

    def __getitem__(self, key: Variable | str | int) -> Any:
        return self._signature.state(key).get_value()

    def __setitem__(self, key: Variable | str | int, value: Any) -> None:
        self._signature.state(key).set_value(value)

    def copy(
        self, *, swap: Any = None, delete_updates: bool = False, name: str | None = None
    ) -> Function:
        """A function over the same shared variables, but for those that `swap` maps to others."""
        signature = self._signature.swapped(swap, keep_updates=not delete_updates)
        return type(self)(signature, name or self.name, *self._arguments(), self._settings)

    def _arguments(self) -> tuple[str, bool, Any, bool | None]:
        return self.backend, self.rewrite, *self._debugging

    def _like(self, signature: Signature) -> Function:
        made = type(self)(signature, self.name, *self._arguments(), self._settings)
        made.trust_input = self.trust_input
        return made

    def __copy__(self) -> Function:
        return self._like(self._signature)

    def __deepcopy__(self, memo: dict[int, Any]) -> Function:
        return self._like(copy.deepcopy(self._signature, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """The machine that loads a pickle may have no GPU, and another number of cores."""
        local = {"device", "device_results"}
        if self._settings["num_threads"] == usable_cores():
            local.add("num_threads")
        settings = {name: value for name, value in self._settings.items() if name not in local}
        nan_guard, profile = self._debugging
        fields = {
            "signature": self._signature,
            "name": self.name,
            "backend": self.backend,
            "rewrite": self.rewrite,
            "nan_guard": nan_guard,
            "profile": profile,
            "settings": settings,
            "trust_input": self.trust_input,
        }
        return reduction("function", type(self), fields)

    def __repr__(self) -> str:
        inputs = ", ".join(parameter.name or "_" for parameter in self._signature.parameters)
        return printable(f"<function {self.name or ''}({inputs})>")


@loader("function")
def _loaded(kind: type[Function], fields: dict[str, Any]) -> Function:
    made = kind(**{name: value for name, value in fields.items() if name != "trust_input"})
    made.trust_input = fields["trust_input"]
    return made


def function(
    inputs: Any,
    outputs: Any = None,
    *,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    on_unused_input: str = "raise",
    allow_input_downcast: bool | None = None,
    name: str | None = None,
    backend: str | None = None,
    rewrite: bool = True,
    nan_guard: bool | str | Collection[str] | None = None,
    profile: bool | None = None,
) -> Function:
    """Compile the graph that leads from `inputs` to `outputs`.

    `inputs` is a list with one item for each argument: a variable, an `In`, or nested tuples,
    lists and dicts of them. The result has the nesting of `outputs`, and holds fresh arrays.

    `updates` maps shared variables to their next values. All are computed from the old values, and
    a call that fails stores none. The `default_update` of each shared variable that is reached is
    applied too, and layers that are computed in training move their state, unless
    `no_default_updates` is True or lists the variable. `givens` replaces variables of the graph,
    and each of its entries sees the ones before it.

    An array must cast safely to its input's dtype, unless `allow_input_downcast` is set. Python
    numbers and lists of them are rounded to a float input's precision. `on_unused_input` is
    "raise", "warn" or "ignore". `backend` overrides `config.backend`, and `rewrite=False` runs the
    graph as it was built.

    With `nan_guard`, a call stops at the first operation to make a NaN or an infinity; a list of
    "nan", "inf" and "big" chooses what to look for. With `profile`, the function's `profile` tells
    where its time goes. Both default to the settings of the same names.

    >>> step, total = kt.scalar("step"), kt.shared(0.0)
    >>> advance = kt.function([step], {"before": total}, updates={total: total + step})
    >>> advance(2.0), advance(step=0.5)
    ({'before': array(0., dtype=float32)}, {'before': array(2., dtype=float32)})
    """
    with collector_paused():
        signature = make_signature(
            inputs,
            outputs,
            updates=updates,
            givens=givens,
            no_default_updates=no_default_updates,
            on_unused_input=on_unused_input,
            allow_input_downcast=allow_input_downcast,
            fold=rewrite,
            dialect=current_dialect(),
        )
        return Function(signature, name, backend, rewrite, nan_guard, profile)

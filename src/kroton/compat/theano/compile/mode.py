"""Modes, which choose a back end, whether a graph is rewritten, and which optimisers run."""

from __future__ import annotations

import copy
from typing import Any, Self

from kroton.errors import ConfigError
from kroton.extend.serial import Reduction, loader, reduction

from ..configdefaults import config
from ..gof.link import Linker, PerformLinker
from ..gof.opt import Optimizer, SeqOptimizer
from ..gof.optdb import EquilibriumDB, Query, SequenceDB

optdb = SequenceDB()  # Holds only users' optimisers. kroton's own rewrites come after all of them.
for _phase, _position in {
    "useless": 0.6,
    "canonicalize": 1,
    "stabilize": 1.5,
    "specialize": 2,
    "uncanonicalize": 3,
    "specialize_device": 48.6,
}.items():
    optdb.register(_phase, EquilibriumDB(), _position, "fast_run")

predefined_linkers: dict[str, Linker] = {"py": PerformLinker()}
for _name in ("c", "c|py", "c|py_nogc", "vm", "cvm", "vm_nogc", "cvm_nogc"):
    predefined_linkers[_name] = Linker()

OPT_NONE, OPT_MERGE = Query([]), Query(["merge"])
OPT_FAST_RUN, OPT_FAST_COMPILE = Query(["fast_run"]), Query(["fast_compile"])
OPT_STABILIZE = Query(["fast_run"], position_cutoff=1.5000001)
predefined_optimizers: dict[str | None, Any] = {
    None: OPT_NONE,
    "None": OPT_NONE,
    "merge": OPT_MERGE,
    "fast_run_stable": OPT_FAST_RUN.requiring("stable"),
    "stabilize": OPT_STABILIZE,
    "o3": OPT_FAST_RUN.excluding("inplace"),
    **dict.fromkeys(("fast_compile", "o1", "o2"), OPT_FAST_COMPILE),
    **dict.fromkeys(("fast_run", "o4", "unsafe"), OPT_FAST_RUN),
}


class _LinkerName(str):
    """Takes attributes such as `allow_gc`, as the linker itself did."""

    allow_gc = True

    def __reduce__(self) -> Reduction:
        return *reduction("theano:linker name", str(self)), vars(self)


loader("theano:linker name")(_LinkerName)


def _look_up(given: Any, kinds: Any, table: dict[Any, Any], what: str) -> Any:
    if isinstance(given, kinds):
        return given
    if not isinstance(given, str | None) or given not in table:
        raise ConfigError(f"the {what} cannot be {given!r}: use one of {tuple(table)}")
    return table[given]


class Mode:
    """The "py" linker is the reference back end, and the optimizer None leaves a graph as it is.

    The tags given to `including`, `excluding` and `requiring` select among the optimisers that
    users have registered. kroton's own rewrites are the same whatever they say.
    """

    nan_guard: list[str] | None = None

    def __init__(self, linker: Any = None, optimizer: Any = "default") -> None:
        linker = config.linker if linker is None else linker
        self.linker = self.provided_linker = (
            _LinkerName(linker) if isinstance(linker, str) else linker
        )
        self.optimizer = config.optimizer if optimizer == "default" else optimizer
        self.provided_optimizer = self.optimizer
        self._linker = _look_up(linker, Linker, predefined_linkers, "linker")
        self._chosen = _look_up(
            self.optimizer, Query | Optimizer, predefined_optimizers, "optimizer"
        )
        self.included: frozenset[str] = frozenset()
        self.excluded: frozenset[str] = frozenset()
        self.required: frozenset[str] = frozenset()
        self._extra: tuple[Any, ...] = ()

    @property
    def backend(self) -> str | None:
        return self._linker.backend

    @property
    def wrapper(self) -> Any:
        return self._linker.wrapper

    @property
    def rewrite(self) -> bool:
        return self._chosen not in (OPT_NONE, OPT_MERGE) or bool(self.included)

    def selected(self) -> SeqOptimizer:
        """The users' optimisers that a function in this mode runs. Mostly there are none."""
        if isinstance(self._chosen, Optimizer):
            return SeqOptimizer([self._chosen, *(item for item, _ in self._extra)])
        query = self._chosen.including(*self.included).excluding(*self.excluded)
        return optdb.query(query.requiring(*self.required).register(*self._extra))

    def _with(self, **changes: Any) -> Self:
        mode = copy.copy(self)
        vars(mode).update(changes)
        return mode

    def including(self, *tags: str) -> Self:
        return self._with(included=self.included.union(tags), excluded=self.excluded - set(tags))

    def excluding(self, *tags: str) -> Self:
        return self._with(included=self.included - set(tags), excluded=self.excluded.union(tags))

    def requiring(self, *tags: str) -> Self:
        return self._with(required=self.required.union(tags))

    def register(self, *optimizations: Any) -> Self:
        """Add optimisers, each in a pair with its position among those of `optdb`."""
        return self._with(_extra=(*self._extra, *optimizations))

    def clone(self, link_kwargs: Any = None, optimizer: Any = "", **kwargs: Any) -> Self:
        if optimizer == "":
            return self._with()
        return self._with(**vars(Mode(self.linker, optimizer)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(linker={self.linker!r}, optimizer={self.optimizer!r})"


FAST_RUN = Mode("cvm", "fast_run")
FAST_COMPILE = Mode("vm", "fast_compile")
predefined_modes = {"FAST_RUN": FAST_RUN, "FAST_COMPILE": FAST_COMPILE}
mode_classes: dict[str, type[Mode]] = {"Mode": Mode}  # Made afresh, to follow their flags.


def _registrar(table: dict[Any, Any]) -> Any:
    def register(name: str, item: Any) -> None:
        if name in table:
            raise ValueError(f"the name {name!r} is taken")
        table[name] = item

    return register


register_mode = _registrar(predefined_modes)
register_linker = _registrar(predefined_linkers)
register_optimizer = _registrar(predefined_optimizers)


def get_mode(orig_string: Any) -> Mode:
    """The mode with this name, or this mode itself. None means `config.mode`."""
    mode = config.mode if orig_string is None else orig_string
    if isinstance(mode, Mode):
        return mode
    named = _look_up(mode, Mode, predefined_modes | mode_classes, "mode")
    named = named if isinstance(named, Mode) else named()
    for change in ("including", "excluding", "requiring"):
        tags = getattr(config, f"optimizer_{change}").split(":")
        named = getattr(named, change)(*filter(None, tags))
    return named


def get_default_mode() -> Mode:
    return get_mode(None)

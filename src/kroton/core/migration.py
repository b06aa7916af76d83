"""Loading the pickles that earlier versions wrote. Nothing else exists only for their sake.

Format 1 named every class and function by the module that defined it, and `pickle.load` imports
that path. So each move is a row of `MOVED`, and each merge or change of name a row of `REPLACED`.
A row stays for good. If its target moves again, that is one more row.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from kroton.core import serial
from kroton.core.dialect import NATIVE, Dialect
from kroton.core.pickling import restore
from kroton.core.shared import SharedVariable
from kroton.core.traversal import graph_inputs
from kroton.core.variable import Apply, Constant, Variable

# "module" to "module", or "module:name" to "module:name". A name's row overrides its module's.
MOVED: dict[str, str] = {
    "kroton.autodiff.absent": "kroton.transforms.autodiff.absent",
    "kroton.autodiff.custom": "kroton.transforms.autodiff.custom",
    "kroton.autodiff.forward": "kroton.transforms.autodiff.forward",
    "kroton.autodiff.markers": "kroton.transforms.autodiff.markers",
    "kroton.autodiff.reverse": "kroton.transforms.autodiff.reverse",
    "kroton.backends.profile": "kroton.compiler.profile",
    "kroton.control.batching.calls": "kroton.transforms.control.batching.calls",
    "kroton.control.body": "kroton.transforms.control.body",
    "kroton.control.branches": "kroton.transforms.control.branches",
    "kroton.control.call": "kroton.transforms.control.call",
    "kroton.control.jacobians": "kroton.transforms.control.jacobians",
    "kroton.control.loops": "kroton.transforms.control.loops",
    "kroton.control.mapping": "kroton.transforms.control.mapping",
    "kroton.control.replay": "kroton.transforms.control.replay",
    "kroton.control.scan_op": "kroton.transforms.control.scan_op",
    "kroton.function": "kroton.runtime.function",
    "kroton.function:_eval": "kroton.runtime.evaluating:_eval",
    "kroton.graph.c_types": "kroton.extend.c_types",
    "kroton.graph.computation": "kroton.core.computation",
    "kroton.graph.op": "kroton.core.op",
    "kroton.graph.op:Op": "kroton:Op",
    "kroton.graph.pickling": "kroton.core.pickling",
    "kroton.graph.pickling:_check_format": f"{__name__}:_check_format_1",
    "kroton.graph.pickling:_restore": f"{__name__}:_restore_format_1",
    "kroton.graph.shared": "kroton.core.shared",
    "kroton.graph.sizes": "kroton.core.sizes",
    "kroton.graph.trees": "kroton.core.trees",
    "kroton.graph.types": "kroton.core.types",
    "kroton.graph.variable": "kroton.core.variable",
    "kroton.linalg.products:vecdot": "kroton:vecdot",
    "kroton.ops.from_function": "kroton.extend.from_function",
    "kroton.ops.reduce:CumProd": "kroton.ops.running:CumProd",
    "kroton.ops.reduce:CumSum": "kroton.ops.running:CumSum",
    "kroton.ops.reduce:Product": "kroton.ops.running:Product",
    "kroton.ops.reduce:Recurrence": "kroton.ops.running:Recurrence",
    "kroton.optim.optimizers:Optimizer": "kroton.optim:Optimizer",
    "kroton.optim.optimizers:clip_by_global_norm": "kroton.optim:clip_by_global_norm",
    "kroton.optim.optimizers:shared_zeros_like": "kroton.optim.base:shared_zeros_like",
    "kroton.signature": "kroton.runtime.signature",
}

# "module:Class" to the registered name of its successor, and a function from the old fields, by
# keyword, to the new ones. This serves format 2 as well. The operands of an op must stay the same.
REPLACED: dict[str, tuple[str, Callable[..., dict[str, Any]]]] = {
    "kroton.linalg.primitives:ComplexSolve": ("Solve", lambda: {}),
    "kroton.ops.annotations:Indexed": (
        "Identity",
        lambda steps, masked=False: {"steps": steps, "masked": masked},
    ),
    "kroton.ops.annotations:SizesAgree": (
        "Identity",
        lambda action, problem: {"agreeing": "sizes", "action": action, "problem": problem},
    ),
    "kroton.ops.choice:Chosen": (
        "WithGradient",
        lambda axes: {"rule": _record("EveryTie", axes=axes), "passed": 1},
    ),
    "kroton.ops.gather:After": ("Identity", lambda: {"after_guard": True}),
    "kroton.ops.views:Declare": ("Identity", lambda shape: {"declared": shape}),
}

# `import kroton` leaves these out, so each calls `keep_old_paths` for itself.
_IMPORTED_LATER = ("kroton.data", "kroton.io", "kroton.train", "theano")


def _record(name: str, **fields: Any) -> Any:
    return serial.CLASSES[name](**fields)


class _Replaced:
    """An instance of a class that is gone, which turns into its successor once it has its state."""

    successor: str
    convert: Callable[..., dict[str, Any]]

    def __new__(cls) -> Any:
        shell = object.__new__(cls)
        shell.convert_if_stateless()
        return shell

    def convert_if_stateless(self) -> None:
        """Format 1 sets no state if that would be empty."""
        if not inspect.signature(type(self).convert).parameters:
            self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields, successor = type(self).convert(**state), serial.LOADERS[self.successor]()
        if isinstance(successor, _Replaced):
            self.__class__ = type(successor)
            self.__setstate__(fields)
        else:
            self.__class__ = type(successor)
            vars(self).update(fields)


@functools.cache
def _stand_in(path: str) -> type[_Replaced]:
    successor, convert = REPLACED[path]
    return type(path.partition(":")[2], (_Replaced,), {"successor": successor, "convert": convert})


def _finder(module: str, otherwise: Callable[[str], Any] | None) -> Callable[[str], Any]:
    """A module's `__getattr__`. Targets are imported on use, so they may lie in any layer."""

    def find(name: str) -> Any:
        path = f"{module}:{name}"
        if path in REPLACED:
            return _stand_in(path)
        if path in MOVED:
            return pkgutil.resolve_name(MOVED[path])
        if module in MOVED and not name.startswith("__"):
            return getattr(importlib.import_module(MOVED[module]), name)
        if otherwise:
            return otherwise(name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


def _module(name: str) -> ModuleType:
    """The module, or an empty one in its place.

    Importing that would bind it in its package, and `kroton.function` would stop being a function.
    So it goes straight into `sys.modules`, and so does each package above it that is gone too.
    """
    if parent := name.rpartition(".")[0]:
        _module(parent)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return sys.modules.setdefault(name, ModuleType(name))


def _keeper(module: str) -> str:
    return next((x for x in _IMPORTED_LATER if f"{module}.".startswith(f"{x}.")), "kroton")


def keep_old_paths(package: str) -> None:
    """Serve the rows for the modules of `package`, as the last step of importing it."""
    for name in dict.fromkeys(path.partition(":")[0] for path in [*MOVED, *REPLACED]):
        if _keeper(name) == package:
            members = vars(_module(name))
            members["__getattr__"] = _finder(name, members.get("__getattr__"))
    for path in REPLACED:
        if old_name := serial.default_name(*path.split(":")):
            serial.LOADERS.setdefault(old_name, _stand_in(path))


def _check_format_1(version: int) -> None:
    if version != 1:
        raise serial.unknown_format(version)


_imported_dialects: list[Dialect] = []


def assume_in_format_1(dialect: Dialect) -> None:
    """Format 1 stored no dialect. Its variables followed Theano's rules once that was imported."""
    _imported_dialects.append(dialect)


def _adopt(dialect: Dialect, items: list[Any]) -> None:
    """Operands count too, since a pickle may have met a shared variable before its uses."""
    for item in items:
        for part in (item, *(vars(item).get("inputs", ()) if isinstance(item, Apply) else ())):
            dialect.adopt(part)


def _missing_dialect(item: Any) -> Dialect:
    """The dialect that `item` would have today, if it was stored without it."""
    if type(item) is Apply:
        found = (x.dialect for x in vars(item).get("inputs", ()))
        return next((dialect for dialect in found if dialect is not NATIVE), NATIVE)
    if type(item) in (Variable, Constant, SharedVariable):
        return getattr(vars(item).get("type"), "dialect", NATIVE)
    return NATIVE


@serial.loader("graph")
def _restore_format_2(started: None, shells: list[Any], states: list[Any]) -> Any:
    """At first only the types of a graph's inputs showed that a door had made it."""
    root = restore(started, shells, states)
    for dialect in {*map(_missing_dialect, shells)} - {NATIVE}:
        _adopt(dialect, shells)
    return root


def _restore_format_1(checked: None, shells: list[Any], states: list[Any]) -> Any:
    """Every variable and application of a format 1 pickle passes through here."""
    root = restore(checked, shells, states)
    for dialect in _imported_dialects:
        _adopt(dialect, shells)
    for node, state in zip(shells, states, strict=True):
        # The protocols before 2 make an instance without calling its class's `__new__`.
        if state and isinstance(node, Apply) and isinstance(node.op, _Replaced):
            node.op.convert_if_stateless()
    return root


def mark_step_counters(settings: Iterable[Any]) -> None:
    """In format 1, the counter of an optimiser's schedule did not say that steps advance it."""
    for x in graph_inputs([value for value in settings if isinstance(value, Variable)]):
        if isinstance(x, SharedVariable) and x.name == "step":
            vars(x).setdefault("counts_steps", x.default_update is not None)

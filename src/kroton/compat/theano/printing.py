"""Graphs as text, in kroton's notation."""

from __future__ import annotations

from typing import Any

from kroton import debug
from kroton.debug import Print, pprint
from kroton.graph.variable import Variable

from ._door import only_default

pp = pprint


def debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = False,
    file: Any = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
) -> str | None:
    """Types are always shown, and variables without names are always numbered."""
    only_default("depth", depth, -1)
    only_default("stop_on_name", stop_on_name, False)
    return debug.debugprint(obj.outputs if hasattr(obj, "apply_nodes") else obj, file=file)


def min_informative_str(obj: Any, indent_level: int = 0) -> str:
    named = not isinstance(obj, Variable) or obj.name
    return " " * indent_level + (str(obj) if named else pprint(obj))


def var_descriptor(obj: Any) -> str:
    """A description that is the same in every run of a program."""
    return pprint(obj) if isinstance(obj, Variable) else str(obj)

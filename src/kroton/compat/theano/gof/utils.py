"""Small classes and functions that user code and old pickles name."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache as memoize
from types import SimpleNamespace
from typing import Any

from kroton import Variable

scratchpad = Scratchpad = SimpleNamespace


class object2:
    """The base of Theano's graph classes, which users' classes sometimes name too."""


class MethodNotDefined(NotImplementedError):
    """An operation raises this from an optional method that it lacks."""


def hashtype(self: object) -> int:
    return hash(type(self))


def hash_from_code(msg: str | bytes) -> str:
    return "m" + hashlib.sha256(msg.encode() if isinstance(msg, str) else msg).hexdigest()


def flatten(a: Any) -> list[Any]:
    nested = isinstance(a, list | tuple | set)
    return [leaf for item in a for leaf in flatten(item)] if nested else [a]


def uniq(seq: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(seq))


def difference(seq1: Iterable[Any], seq2: Sequence[Any]) -> list[Any]:
    return [item for item in seq1 if item not in seq2]


def to_return_values(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def from_return_values(values: Any) -> Any:
    return values if isinstance(values, list | tuple) else [values]


def get_variable_trace_string(v: Variable) -> str:
    return f"built at {v.owner.origin}" if v.owner else ""


def remove(predicate: Callable[[Any], Any], coll: Iterable[Any]) -> list[Any]:
    return [item for item in coll if not predicate(item)]


def unique(x: Sequence[Any]) -> bool:
    return len(set(x)) == len(x)


def give_variables_names(variables: Sequence[Variable]) -> Sequence[Variable]:
    """Add a number to each name that is missing or is not the only one."""
    uses = Counter(x.name for x in variables)
    for number, x in enumerate(x for x in variables if not x.name or uses[x.name] > 1):
        x.name = f"{x.name or ''}_{number}"
    return variables

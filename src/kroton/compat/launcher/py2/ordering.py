"""Python 2's comparisons, under which any two values had an order.

Each is tried as it stands first, so only what Python 3 refuses takes the slow way.
"""

from __future__ import annotations

import functools
import numbers
import operator
from typing import Any

import numpy as np

from kroton.compat.launcher.operators import PLAIN, Binary
from kroton.compat.launcher.promotion import promote_pair
from kroton.compat.launcher.py2.strings import with_text

_BUILT_IN_ORDERS = {vars(kind)["__lt__"] for kind in (object, bytes, dict, list, str, tuple)}


def _rank(value: Any) -> tuple[int, str, int]:
    """None came first, then numbers, then the rest by the names of their types."""
    if value is None or isinstance(value, numbers.Number | np.bool_):
        return int(value is not None), "", 0
    return 2, "str" if isinstance(value, str | bytes) else type(value).__name__, id(value)


def _has_fallback(value: Any) -> bool:
    """If not, a TypeError came from its own comparison, and stands."""
    return isinstance(value, numbers.Number | np.generic) or type(value).__lt__ in _BUILT_IN_ORDERS


def cmp(a: Any, b: Any) -> int:
    if a is b:
        return 0
    a, b = with_text(a), with_text(b)
    try:
        return 0 if a == b else -1 if a < b else 1
    except TypeError:
        if not (a is None or b is None or (_has_fallback(a) and _has_fallback(b))):
            raise
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (list, tuple)):
        return next(filter(None, map(cmp, a, b)), cmp(len(a), len(b)))
    if isinstance(a, dict) and isinstance(b, dict):
        return cmp(len(a), len(b)) or cmp(_least_difference(a, b), _least_difference(b, a))
    return cmp(_rank(a), _rank(b))


def _least_difference(a: dict[Any, Any], b: dict[Any, Any]) -> Any:
    return old_min([(k, v) for k, v in a.items() if k not in b or b[k] != v])


def _comparable(a: Any, b: Any) -> tuple[Any, ...]:
    if isinstance(a, str) or isinstance(b, str):
        return with_text(a), with_text(b)
    return promote_pair(a, b)


def _equality(test: Binary) -> Binary:
    def compare(a: Any, b: Any) -> Any:
        if type(a) in PLAIN and type(b) in PLAIN:
            return test(a, b)
        if not (isinstance(a, np.ndarray) or isinstance(b, np.ndarray)):
            return test(*_comparable(a, b))
        # An array was simply unequal to None, and to an array of another shape.
        if a is not None and b is not None:
            try:
                return test(*_comparable(a, b))
            except ValueError as error:
                if "broadcast" not in str(error):
                    raise
        return test is operator.ne

    return compare


def _order(test: Binary) -> Binary:
    def compare(a: Any, b: Any) -> Any:
        try:
            return test(a, b) if type(a) in PLAIN and type(b) in PLAIN else test(*_comparable(a, b))
        except TypeError:
            return test(cmp(a, b), 0)

    return compare


COMPARISONS = {name: _equality(getattr(operator, name)) for name in ("eq", "ne")}
COMPARISONS |= {name: _order(getattr(operator, name)) for name in ("ge", "gt", "le", "lt")}


def _key(compare: Any, key: Any) -> Any:
    wrap = functools.cmp_to_key(compare)
    return wrap if key is None else lambda item: wrap(key(item))


_default_cmp = cmp


def old_sorted(items: Any, cmp: Any = None, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(items)
    if cmp is None:
        try:
            return sorted(items, key=key, reverse=bool(reverse))
        except TypeError:
            cmp = _default_cmp
    return sorted(items, key=_key(cmp, key), reverse=bool(reverse))


def _extreme(choose: Any, name: str) -> Any:
    def extreme(*args: Any, **options: Any) -> Any:
        items: Any = args
        if len(args) == 1:
            items = [*args[0]] if hasattr(type(args[0]), "__next__") else args[0]
        try:
            return choose(items, **options) if options else choose(items)
        except TypeError:
            return choose(items, **options | {"key": _key(cmp, options.get("key"))})

    extreme.__name__ = extreme.__qualname__ = name  # By which it is pickled.
    return extreme


old_max, old_min = _extreme(max, "old_max"), _extreme(min, "old_min")

"""How variables are written in listings and pictures."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping

from kroton.core.sizes import Size
from kroton.core.types import TensorType
from kroton.core.variable import Constant, Variable
from kroton.errors import printable

INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
}


def literal_text(x: Constant) -> str:
    single = isinstance(x.type, TensorType) and x.data.size == 1 and not x.name
    return str(x.data.flat[0]) if single else printable(x)


def _size_text(size: Size) -> str:
    return str(size).replace("None", "?")


def type_text(x: Variable, size_text: Callable[[Size], str] = _size_text) -> str:
    if not isinstance(x.type, TensorType):
        return printable(x.type)
    return f"{x.dtype}[{', '.join(map(size_text, x.sizes))}]"


def distinct_labels(names: Mapping[Variable, str | None]) -> dict[Variable, str]:
    """For each variable: its name, a number, or both."""
    counts, numbers = Counter(names.values()), itertools.count()
    return {
        x: printable(name or "") + ("" if name and counts[name] == 1 else f"%{next(numbers)}")
        for x, name in names.items()
    }

"""The table of operators, and what a rule is told about its node.

A rule is `rule(node, *inputs, **attributes)`, with None for an input that is left out. Many an
attribute became an input in a later opset, and one parameter serves for both. It gives a variable,
a tuple of them for several outputs, or a list for a sequence.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from kroton.core.op import Extent
from kroton.core.variable import Constant, Variable
from kroton.errors import UnsupportedError
from kroton.io.onnx.importing.inference import Inference
from kroton.random import RandomStream

Rule = TypeVar("Rule", bound=Callable[..., Any])
T = TypeVar("T")

RULES: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Node:
    opset: int
    outputs: int
    inference: Inference
    stream: RandomStream

    def extents(self, sizes: Any) -> list[Extent]:
        """The sizes in an input or an attribute, which may be symbolic."""
        return self.inference.extents(sizes) if isinstance(sizes, Variable) else list(sizes)


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def fixed(value: Any, what: str) -> np.ndarray:
    """The value of an attribute, or of an input that decides what graph is built."""
    if isinstance(value, Variable) and not isinstance(value, Constant):
        raise UnsupportedError(
            f"{what} must be known as the graph is built, and {value!r} is not. If that comes "
            "from an input of the model, pass an array there, not a variable"
        )
    return np.asarray(value.data if isinstance(value, Constant) else value)


def fixed_axes(axes: Any, ndim: int) -> list[int]:
    """Axes counted from 0."""
    return [range(ndim)[axis] for axis in fixed(axes, "the axes").ravel().tolist()]


def option(choices: Mapping[Any, T], name: Any, what: str) -> T:
    if name not in choices:
        raise UnsupportedError(f"the {what} {name!r} is not one of {', '.join(map(str, choices))}")
    return choices[name]


def along(vector: Variable, axis: int, ndim: int) -> Variable:
    """A vector that broadcasts along one axis of a tensor. A scalar stays as it is."""
    return vector[(..., *[None] * (ndim - 1 - range(ndim)[axis]))] if vector.ndim else vector

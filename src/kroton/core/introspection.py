"""What lets `help` and `inspect` describe each instance of a callable class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class OfInstances:
    """An attribute that is computed for each instance, while the class keeps one of its own.

    `inspect` and `help` read `__signature__` and `__doc__` from both, so a property will not do.
    """

    def __init__(self, compute: Callable[[Any], Any], of_class: Any = None) -> None:
        self.compute, self.of_class = compute, of_class

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self.of_class if instance is None else self.compute(instance)

"""End a run when it no longer improves."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any

from kroton.errors import ArgumentError, DataError
from kroton.io.slots import assign, find_slots
from kroton.tensor.arguments import whole_number
from kroton.train.data_sets import possible_data_sets


class EarlyStopping:
    """Stop once `patience` reports in a row have not beaten the best `metric` by `min_change`.

    `restore` is a module, or anything else that a checkpoint can restore. When `fit` returns,
    early or not, that has the values it had at the best report.

    >>> stop = EarlyStopping("loss", patience=2)
    >>> [stop.observe({"loss": loss}) for loss in (3, 1, 2, 1)], stop.best
    ([False, False, False, True], 1)
    """

    def __init__(
        self,
        metric: str = "val_loss",
        patience: int = 3,
        *,
        maximize: bool = False,
        min_change: float = 0.0,
        restore: Any = None,
    ) -> None:
        if not min_change >= 0:
            raise ArgumentError(f"min_change must be at least 0, not {min_change}")
        self.metric, self.patience = metric, whole_number("patience", patience, 1)
        self.maximize, self.min_change = bool(maximize), min_change
        self.best, self._waited = -math.inf if maximize else math.inf, 0
        objects = {} if restore is None else {"best": restore}
        self._slots = find_slots(objects)
        self._data = {name: (x, x.times_set) for name, x in possible_data_sets(objects).items()}
        self._kept: dict[str, Any] = {}

    @property
    def stopped(self) -> bool:
        """Whether the patience has run out."""
        return self._waited >= self.patience

    def observe(self, row: Mapping[str, float]) -> bool:
        """Take note of one report, and say whether to stop."""
        if self.metric not in row:
            raise ArgumentError(f"cannot stop by {self.metric!r}: the metrics are {list(row)}")
        value = row[self.metric]
        if (value - self.best if self.maximize else self.best - value) > self.min_change:
            self.best, self._waited = value, 0
            self._kept = {name: copy.deepcopy(slot.get()) for name, slot in self._slots.items()}
        else:
            self._waited += 1
        return self.stopped

    def restore(self) -> None:
        """Put back the values from the best report, if there has been one."""
        if self._kept:
            assign("the best report", self._slots, copy.deepcopy(self._kept))

    def get_state(self) -> dict[str, Any]:
        """What has been observed, for a checkpoint. A data set is left out."""
        goal, data = [self.metric, self.maximize, list(self._slots)], self._data_sets()
        kept = {name: value for name, value in self._kept.items() if name not in data}
        return {"goal": goal, "best": self.best, "waited": self._waited, "kept": kept}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take up what `get_state` gave."""
        if state["goal"] != self.get_state()["goal"]:
            raise DataError("early stopping had another `metric`, `maximize` or `restore`")
        self.best, self._waited, self._kept = state["best"], state["waited"], dict(state["kept"])
        for name in self._data_sets() if self._kept else ():
            self._kept.setdefault(name, copy.deepcopy(self._slots[name].get()))

    def _data_sets(self) -> set[str]:
        return {name for name, (x, times_set) in self._data.items() if x.times_set == times_set}

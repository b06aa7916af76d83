"""Write the reports of a run as it goes."""

from __future__ import annotations

import csv
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kroton.extras import import_extra
from kroton.files import replacing


class Log(ABC):
    """Where `fit` sends its reports. Only rank 0 calls these methods.

    >>> class Printed(Log):
    ...     def write(self, row):
    ...         print(row)
    >>> _ = kt.train.fit(abs, [-2.0], epochs=1, logs=[Printed()], progress=False)
    {'step': 1, 'epoch': 1, 'loss': 2.0}
    """

    def open(self, history: Sequence[Mapping[str, float]]) -> None:  # noqa: B027
        """Begin a run. `history` has the reports up to the checkpoint that it resumes from."""

    @abstractmethod
    def write(self, row: Mapping[str, float]) -> None:
        """Record one report, with its `step` and `epoch`."""

    def close(self) -> None:  # noqa: B027
        """End a run, also one that has failed."""


class CSVLog(Log):
    """A table with a row for each report. It replaces the file, so a resumed run repeats no row.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "log.csv")
    ...     _ = kt.train.fit(abs, [-2.0], epochs=1, logs=[CSVLog(path)], progress=False)
    ...     path.read_text().split()
    ['step,epoch,loss', '1,1,2.0']
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._rows: list[Mapping[str, float]] = []
        self._columns: list[str] = []

    def _rewrite(self) -> None:
        self._columns = list(dict.fromkeys(name for row in self._rows for name in row))
        with replacing(self.path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(self._rows)

    def open(self, history: Sequence[Mapping[str, float]]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._rows, self._columns = list(history), []
        if history:
            self._rewrite()

    def write(self, row: Mapping[str, float]) -> None:
        self._rows.append(row)
        if not set(row) <= set(self._columns):
            return self._rewrite()
        with self.path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerow(row)


class TensorBoardLog(Log):
    """Scalars for `tensorboard --logdir folder`. It needs the `tensorboard` extra.

    A run hides what earlier ones wrote to its folder, so a resumed run shows each step once.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = kt.train.fit(abs, [-2.0], epochs=1, logs=[TensorBoardLog(folder)], progress=False)
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._library = import_extra("tensorboardX")
        self._writer: Any = None

    def open(self, history: Sequence[Mapping[str, float]]) -> None:
        # The library would take a name such as `s3:run` for an address.
        folder = str(self.folder.resolve())
        self._writer = self._library.SummaryWriter(folder, purge_step=0, flush_secs=5)
        for row in history:
            self.write(row)

    def write(self, row: Mapping[str, float]) -> None:
        if self._writer is None:
            self.open([])
        for name, value in row.items():
            if name != "step":
                self._writer.add_scalar(name, value, row["step"])

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

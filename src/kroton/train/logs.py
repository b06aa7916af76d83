"""Write the reports of a run as it goes."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from kroton.system.extras import import_extra
from kroton.system.files import is_stream, keep_copy, open_stream, replacing, sole_writer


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
    """A table with a row for each report of the latest run.

    Rows that the file already has are not repeated, so a resumed run shows each once. If it has
    others, it is first copied to the next free name: `log.csv` to `log.1.csv`, and so on.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "log.csv")
    ...     _ = kt.train.fit(abs, [-2.0], epochs=1, logs=[CSVLog(path)], progress=False)
    ...     path.read_text().split()
    ['step,epoch,loss', '1,1,2.0']
    """

    _held = ExitStack()  # Empty. `open` puts its own in its place.
    _stream: BinaryIO | None = None
    _found = b""  # What the file held, until this run has written it all again.
    _size = 0  # That of this run's table.

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._rows: list[Mapping[str, float]] = []
        self._columns: list[str] = []

    def _text(self, rows: Sequence[Mapping[str, float]], header: bool) -> bytes:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns)
        if header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode()

    def _replace(self) -> None:
        table = self._text(self._rows, header=True)
        if not table.startswith(self._found):
            keep_copy(self.path)
        with replacing(self.path) as draft:
            draft.write_bytes(table)
        self._found = b""

    def _add(self, rows: Sequence[Mapping[str, float]]) -> None:
        if not self._rows and self.path.is_file() and not is_stream(self.path):
            self._found = self.path.read_bytes()
        self._rows += rows
        columns = list(dict.fromkeys(itertools.chain(self._columns, *rows)))
        widened, self._columns = columns != self._columns, columns
        text = self._text(self._rows if widened else rows, header=widened)
        start = 0 if widened else self._size
        self._size = start + len(text)
        if self._stream is not None:
            self._stream.write(self._text(rows, header=widened))
            self._stream.flush()
        elif self._found.startswith(text, start):
            self._found = self._found if self._size < len(self._found) else b""
        elif widened or self._found:
            self._replace()
        else:
            with self.path.open("ab") as file:
                file.write(text)

    def open(self, history: Sequence[Mapping[str, float]]) -> None:
        self.close()
        self._rows, self._columns, self._found = [], [], b""
        with ExitStack() as stack:
            if is_stream(self.path):
                self._stream = stack.enter_context(open_stream(self.path))
            else:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(sole_writer(self.path))
            if history:
                self._add(history)
            self._held = stack.pop_all()

    def write(self, row: Mapping[str, float]) -> None:
        self._add([row])

    def close(self) -> None:
        with self._held:
            self._stream = None
            if self._found:
                self._replace()


class TensorBoardLog(Log):
    """Scalars for `tensorboard --logdir folder`. It needs the `tensorboard` extra.

    A resumed run shows each step once. What other runs wrote to the folder is moved to `earlier.1`
    within it, and so on, where TensorBoard shows it as a run of its own.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = kt.train.fit(abs, [-2.0], epochs=1, logs=[TensorBoardLog(folder)], progress=False)
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self._library = import_extra("tensorboardX")
        self._held = ExitStack()
        self._writer: Any = None

    def _begin(self, first: Mapping[str, float], resumed: bool) -> None:
        """A run's files are named after its first report, by which it knows them on resuming."""
        folder = self.folder.resolve()  # The library would take `s3:run` for an address.
        suffix = f".{zlib.crc32(json.dumps(first, default=float).encode()):08x}"
        files = folder.glob("events.out.tfevents.*")
        if others := [file for file in files if not (resumed and file.suffix == suffix)]:
            names = (folder / f"earlier.{number}" for number in itertools.count(1))
            earlier = next(itertools.filterfalse(os.path.lexists, names))
            earlier.mkdir()
            for file in others:
                file.rename(earlier / file.name)
        self._writer = self._library.SummaryWriter(
            str(folder), purge_step=0, flush_secs=5, filename_suffix=suffix
        )

    def open(self, history: Sequence[Mapping[str, float]]) -> None:
        self.close()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._held.enter_context(sole_writer(self.folder / "events"))
        if history:
            self._begin(history[0], resumed=True)
        for row in history:
            self.write(row)

    def write(self, row: Mapping[str, float]) -> None:
        if self._writer is None:
            self._begin(row, resumed=False)
        for name, value in row.items():
            if name != "step":
                self._writer.add_scalar(name, value, row["step"])

    def close(self) -> None:
        with self._held:
            if self._writer is not None:
                self._writer.close()
                self._writer = None

"""Checks that two runs of a program compute exactly the same."""

from __future__ import annotations

from typing import Any

from kroton import Apply
from kroton.errors import ArgumentError, KrotonError

from ..compile.mode import Mode
from ..gof.link import PerformLinker
from ..printing import hex_digest


class MismatchError(KrotonError):
    """A replay differs from its record."""


class Record:
    """Writes lines to a file or, with `replay`, compares them with those that are there."""

    def __init__(
        self, file_object: Any = None, file_path: Any = None, replay: bool = False
    ) -> None:
        if file_object is None and file_path is None:
            raise ArgumentError("a Record needs a file_object or a file_path")
        self.replay = replay
        self.f = file_object or open(file_path, "r" if replay else "w", 1, "utf-8")  # noqa: SIM115

    def handle_line(self, line: str) -> None:
        if not line.endswith("\n"):
            raise ArgumentError(f"a recorded line must end with a newline, unlike {line!r}")
        if not self.replay:
            self.f.write(line)
            return
        recorded = "".join(self.f.readline() for _ in range(line.count("\n")))
        if recorded != line:
            raise MismatchError(
                f"the replay has\n  {line[:200]}where the record has\n  {recorded[:200]}"
            )


class RecordMode(Mode):
    """Records a digest of the inputs and outputs of every operation."""

    def __init__(self, record: Record | None = None, **kwargs: Any) -> None:
        self.set_record(record or Record(**kwargs))
        super().__init__(PerformLinker(wrapper=self._run), "fast_run")

    def set_record(self, record: Record) -> None:
        self.record = record

    def _run(self, number: int, node: Apply, thunk: Any) -> None:
        def note(role: str, cells: list[list[Any]]) -> None:
            digests = " ".join(hex_digest(cell[0]) for cell in cells)
            self.record.handle_line(f"{role} of {node.fgraph.name} node {number}: {digests}\n")  # type: ignore[attr-defined]

        note("Inputs", thunk.inputs)
        thunk()
        note("Outputs", thunk.outputs)

"""The progress bar, and the line that each report prints above it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn

from kroton.errors import printable
from kroton.train.logs import Log


def _line(row: Mapping[str, float]) -> str:
    numbers = {name: x if isinstance(x, int) else f"{x:.4g}" for name, x in row.items()}
    return printable("  ".join(f"{name} {number}" for name, number in numbers.items()))


class Display(Log):
    """It writes to stderr. Where that is no terminal, there are only the lines."""

    def __init__(self, total: int | None, done: int) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._bar = Progress(
            *Progress.get_default_columns(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[metrics]}", markup=False),
            console=self._console,
            refresh_per_second=4,
            transient=True,
            redirect_stdout=Console().is_terminal,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=total, completed=done, metrics="")
        self._done = done

    def open(self, history: Sequence[Mapping[str, float]]) -> None:
        if self._done:
            self._console.print(f"resuming after step {self._done}")
        self._bar.start()

    def advance(self, epoch: int, row: Mapping[str, float]) -> None:
        if not self._bar.disable:
            self._bar.update(
                self._task, advance=1, description=f"epoch {epoch}", metrics=_line(row)
            )

    def write(self, row: Mapping[str, float]) -> None:
        self._console.print(_line(row), soft_wrap=True)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

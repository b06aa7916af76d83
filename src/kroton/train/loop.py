"""The training loop."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kroton import distributed
from kroton.core.trees import flatten
from kroton.data.batches import Batches, first_epoch, rest_of_epoch
from kroton.errors import ArgumentError, NumericalError
from kroton.functional import Jitted
from kroton.io.checkpoints import refuse_optimizers
from kroton.io.slots import is_live
from kroton.runtime.function import Function
from kroton.tensor.arguments import whole_number
from kroton.train.display import Display
from kroton.train.logs import Log
from kroton.train.metrics import Row, Totals, add, as_batches, call, means, metrics_in
from kroton.train.resuming import Checkpoint
from kroton.train.stopping import EarlyStopping

_OWN_KEYWORDS = {"step", "data", "run", "stop", "ranks"}


@dataclass
class _Run:
    """How far a run has come. Its fields are stored in checkpoints under their names."""

    steps: int = 0
    epochs: int = 0  # Those that are complete.
    epoch: int = 0  # That of the latest step, from 1.
    totals: Totals = field(default_factory=dict)  # Since the latest report.
    history: list[Row] = field(default_factory=list)

    def get_state(self) -> dict[str, Any]:
        return dict(vars(self))

    def set_state(self, state: Mapping[str, Any]) -> None:
        vars(self).update({name: state[name] for name in vars(self)})

    def report(self, validate: Callable[[], Any] | None) -> Row | None:
        """Add a row to the history, unless no step has been taken since the last."""
        if self.steps == (self.history[-1]["step"] if self.history else 0):
            return None
        row: Row = {"step": self.steps, "epoch": self.epoch}
        checked = metrics_in(validate()) if validate else {}
        for name, value in [*means(self.totals).items(), *_prefixed(checked).items()]:
            if name in row:
                raise ArgumentError(f"two columns are called {name!r}; rename the step's metric")
            row[name] = value
        self.totals = {}
        self.history.append(distributed.broadcast(row))  # So that all ranks stop together.
        return self.history[-1]


def _prefixed(row: Row) -> Row:
    return {f"val_{name}": value for name, value in row.items()}


def _saved_objects(step: Any, state: Mapping[str, Any], **own: Any) -> dict[str, Any]:
    refuse_optimizers(state)
    for keyword, item in state.items():
        if keyword in _OWN_KEYWORDS:
            raise ArgumentError(f"fit itself saves {keyword!r}; choose another key for `state`")
        if not is_live(item):
            raise ArgumentError(
                f"state[{keyword!r}] is a plain value, which cannot be restored in place; keep it "
                "in a shared variable, or in an object with get_state and set_state"
            )
    if not is_live(step) and not any(isinstance(x, Function) for x in flatten(state).leaves):
        raise ArgumentError(
            "a checkpoint cannot see into a Python function; "
            "list the compiled functions that it calls, as state={'update': update}"
        )
    own["step"] = step
    return {**state, **{keyword: item for keyword, item in own.items() if is_live(item)}}


def _traced_for(step: Jitted, data: Batches) -> Function:
    """A jitted function has state only once it is traced, which must be before a run resumes."""
    for _, batch in first_epoch(data):
        return call(step.function, batch)
    raise ArgumentError("epoch 1 has no batches")


def _check_kinds(step: Any, validate: Any, stop: Any, logs: Any, state: Any) -> None:
    if not callable(step):
        raise ArgumentError(f"step must be a function, such as function([x], loss), not {step!r}")
    if validate is not None and not callable(validate):
        raise ArgumentError("validate must be a function, such as lambda: evaluate(f, batches)")
    if not isinstance(stop, EarlyStopping | None):
        raise ArgumentError(f"stop must be an EarlyStopping, not {stop!r}")
    if not isinstance(logs, list | tuple) or not all(isinstance(log, Log) for log in logs):
        raise ArgumentError(f"logs must be a list such as [CSVLog(path)], not {logs!r}")
    if not isinstance(state, Mapping | None):
        raise ArgumentError(f"state must be a dict such as {{'model': model}}, not {state!r}")


def _total_steps(batches: Batches, epochs: int | None, steps: int | None) -> int | None:
    in_epochs = (epochs or 0) * operator.length_hint(batches)
    return min(filter(None, [in_epochs, steps]), default=None)


def fit(
    step: Function | Callable[..., Any],
    batches: Any,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    every: int | None = None,
    validate: Callable[[], Any] | None = None,
    stop: EarlyStopping | None = None,
    logs: Sequence[Log] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    save_every: int | None = None,
    state: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> list[Row]:
    """Call `step` on each batch until `epochs`, `steps` or `stop` ends the run. Return the reports.

    `batches` is `Batches` or any iterable of batches. A tuple or list is passed as arguments, and
    a dict as keywords. `step` returns the loss or a dict of metrics; a loss that is not finite
    raises `NumericalError`, as does state that is about to be saved and is no longer finite.

    A report is made after each epoch, or after `every` steps, and at the end. It is a dict of the
    `step`, the `epoch`, the metrics' means since the last, and what `validate()` returns, with
    `val_` before each name. It goes to `logs` and `stop`, and with `progress` to stderr.

    `checkpoint` is written after each report, or after `save_every` steps, and at the end. If it
    exists, the run resumes from it. It holds `step`, the position in `batches`, the reports,
    `stop`, and the objects in `state` under their keys, as `kroton.io.save` would store them.
    Of a data set in a shared variable it holds only a checksum, and other data raises `DataError`.

    >>> x, w = kt.vector("x"), kt.shared(0.0)
    >>> loss = ((x - w) ** 2).mean()
    >>> step = kt.function([x], loss, updates=kt.optim.SGD(0.5).updates(loss, [w]))
    >>> fit(step, kt.data.Batches([1.0, 3.0], 2), epochs=2, progress=False)
    [{'step': 1, 'epoch': 1, 'loss': 5.0}, {'step': 2, 'epoch': 2, 'loss': 1.0}]
    """
    counts = {"epochs": epochs, "steps": steps, "every": every, "save_every": save_every}
    for name, number in counts.items():
        if number is not None:
            whole_number(name, number, 1)
    if epochs is None and steps is None and stop is None:
        raise ArgumentError("the run would never end; give `epochs`, `steps` or `stop`")
    if checkpoint is None and (save_every or state):
        raise ArgumentError("`save_every` and `state` need the path of a `checkpoint`")
    _check_kinds(step, validate, stop, logs, state)
    data, run = as_batches(batches), _Run()
    file, saved = None, (0, 0, 0)
    if checkpoint is not None:
        seen = step
        if isinstance(step, Jitted) and not isinstance(batches, Iterator):
            seen = _traced_for(step, data)
        objects = _saved_objects(seen, state or {}, data=data, run=run, stop=stop)
        file = Checkpoint(Path(checkpoint), objects)

    def finished() -> bool:
        spent = run.steps >= (steps or math.inf) or run.epochs >= (epochs or math.inf)
        return spent or (stop is not None and stop.stopped)

    def pause(report: bool, save: bool) -> None:
        nonlocal saved
        if report and (row := run.report(validate)):
            for log in writers:
                log.write(row)
            if stop is not None:
                stop.observe(row)
            save = save or not save_every
        now = run.steps, run.epochs, len(run.history)
        if save and file is not None and now != saved:
            file.save()
            saved = now

    def take_step(count: int, batch: Any) -> None:
        result = call(step, batch)
        row = metrics_in(result) if count else {}  # The mean over no examples is NaN.
        run.steps, run.epoch = run.steps + 1, run.epochs + 1
        if not math.isfinite(row.get("loss", 0)):
            raise NumericalError(
                f"the loss is {row['loss']} at step {run.steps}; lower the rate, clip the "
                "gradients, or find the cause with function(..., nan_guard=True)"
            )
        add(run.totals, row, count)
        if display:
            display.advance(run.epoch, row)

    with ExitStack() as stack:
        if file is not None:
            file.resume(stack)
        if stop is not None and stop.stopped and not run.steps:
            raise ArgumentError("`stop` has ended a run already; make a new EarlyStopping for this")
        leads, saved = distributed.rank() == 0, (run.steps, run.epochs, len(run.history))
        total = _total_steps(data, epochs, steps)
        display = Display(total, run.steps) if progress and leads else None
        writers = [*logs, *filter(None, [display])] if leads else []
        for log in writers:
            log.open(run.history)
            stack.callback(log.close)
        while not finished():
            from_the_start = data.position == 0
            # While it is open, no loop in `validate` moves the position.
            rest = rest_of_epoch(data)
            for count, batch in rest:
                take_step(count, batch)
                pause(*(run.steps % n == 0 if n else False for n in (every, save_every)))
                if finished():
                    break
            else:
                if from_the_start and run.epoch == run.epochs:
                    raise ArgumentError(f"epoch {run.epochs + 1} has no batches")
                run.epochs = run.epoch
                pause(report=not every, save=False)
        pause(report=True, save=True)
    if stop is not None:
        stop.restore()
    return run.history

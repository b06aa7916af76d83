"""Look into a graph: print it, time its functions, and find where NaN or infinity first appears."""

from __future__ import annotations

import csv
import posixpath
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from kroton.errors import DataError
from kroton.extend.system import replacing

from .. import parameter

__all__ = ["NanInfTracer", "PrettyPrinter", "TimeProfiler", "pprint"]

_STATISTICS: dict[str, Any] = {
    "Med": np.median,
    "Ave": np.mean,
    "Std": np.std,
    "Min": np.min,
    "Max": np.max,
}


def _details(f: Any) -> str:
    inputs, outputs = ([v.shape for v in side] for side in (f.inputs, f.outputs))
    return f"\tArgs: {f.info.args}\n\tInputs: {inputs}\n\tOutputs: {outputs}"


class NanInfTracer:
    """Pass its two hooks to `forward` and `backward`, within `trace()` or before `check()`."""

    pre_hook = None

    def __init__(
        self, trace_nan: bool = True, trace_inf: bool = True, need_details: bool = True
    ) -> None:
        self.trace_nan, self.trace_inf, self.need_details = trace_nan, trace_inf, need_details
        self._faults: dict[tuple[str, Any], int | None] = {}

    def _note(self, direction: str, f: Any, arrays: list[Any]) -> None:
        tests = [np.isnan] * self.trace_nan + [np.isinf] * self.trace_inf
        bad = (any(test(array.get_data("r")).any() for test in tests) for array in arrays)
        self._faults[direction, f] = next((i for i, found in enumerate(bad) if found), None)

    def forward_post_hook(self, f: Any) -> None:
        self._note("forward", f, [y.data for y in f.outputs])

    def backward_post_hook(self, f: Any) -> None:
        self._note("backward", f, [x.grad for x in f.inputs])

    def check(self) -> None:
        for (direction, f), position in self._faults.items():
            if position is not None:
                what = "output" if direction == "forward" else "the gradient of input"
                raise DataError(
                    f"in {direction}, {what} {position} of {f.name} (rank {f.rank}) has NaN or "
                    "infinity" + f"\n{_details(f)}" * self.need_details
                )

    @contextmanager
    def trace(self) -> Iterator[Self]:
        yield self
        self.check()


class PrettyPrinter:
    """Prints each function that it visits. With `hidden`, it lists them in `functions`."""

    def __init__(self, summary: bool = False, hidden: bool = False) -> None:
        self._summary, self._hidden = summary, hidden
        self.functions: list[dict[str, Any]] = []

    def __call__(self, f: Any) -> None:
        owners = [key for key, v in parameter.get_parameters().items() if v in f.inputs[1:2]]
        name = posixpath.join(*map(posixpath.dirname, owners[:1]), f"{f.name}({f.info.type_name})")
        print(f"{name}\n\tDepth = {f.rank}\n{_details(f)}")
        print("\tBackward Inputs:", [x.need_grad for x in f.inputs])
        for title, held in (("Data", "d"), ("Grads", "g")) if self._summary else ():
            for side, variables in (("Input", f.inputs), ("Output", f.outputs)):
                print(f"\t{side} {title}:")
                for label, statistic in _STATISTICS.items():
                    print(f"\t\t{label}: ", [float(statistic(getattr(v, held))) for v in variables])
        if self._hidden:
            self.functions.append({"name": name, "inputs": f.inputs, "outputs": f.outputs})


def pprint(
    v: Any,
    forward: bool = False,
    backward: bool = False,
    summary: bool = False,
    hidden: bool = False,
    printer: bool = False,
) -> PrettyPrinter | None:
    if forward:
        v.forward()
    if backward:
        v.backward()
    visitor = PrettyPrinter(summary, hidden)
    v.visit(visitor)
    return visitor if printer else None


class TimeProfiler:
    """Times each `scope`, and within one the functions that are run with its two hooks."""

    def __init__(self, ext_name: str, device_id: Any) -> None:
        self.ext_name, self.device_id, self._scope = ext_name, device_id, "summary"
        self._started: dict[tuple[str, Any], float] = {}
        self._latest: dict[tuple[str, Any], float] = {}
        self._results: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))

    def call_pre_hook(self, scope_name: str, key: Any) -> None:
        self._started[scope_name, key] = time.perf_counter()

    def call_post_hook(self, scope_name: str, key: Any) -> None:
        self._latest[scope_name, key] = time.perf_counter() - self._started[scope_name, key]

    def pre_hook(self, key: Any) -> None:
        self.call_pre_hook(self._scope, key)

    def post_hook(self, key: Any) -> None:
        self.call_post_hook(self._scope, key)

    @contextmanager
    def scope(self, scope_name: str) -> Iterator[Self]:
        outer, self._scope = self._scope, scope_name
        self.call_pre_hook("summary", scope_name)
        try:
            yield self
        finally:
            self.call_post_hook("summary", scope_name)
            self._scope = outer

    def calc_elapsed_time(self, names: Any = None) -> None:
        """Record the latest times of these scopes, by default all."""
        names = [names] if isinstance(names, str) else names
        for (scope, key), seconds in self._latest.items():
            if names is None or scope in names:
                self._results[scope][key].append(seconds)

    def get_all_results(self) -> dict[str, dict[Any, list[float]]]:
        return {scope: dict(times) for scope, times in self._results.items()}

    def average(self, start_index: int = 0) -> dict[str, dict[Any, dict[str, Any]]]:
        return {
            scope: {
                key: {"time": 1e3 * float(np.mean(kept)), "scale": "ms", "num": len(kept)}
                for key, seconds in times.items()
                if (kept := seconds[start_index:])
            }
            for scope, times in self._results.items()
        }

    def to_csv(self, out_dir: Any = "./", ignore_init: bool = True) -> None:
        means = self.average(int(ignore_init))
        summary = [{"scope": key, **mean} for key, mean in means.pop("summary", {}).items()]
        detail: dict[Any, dict[str, Any]] = {}
        for scope, rows in means.items():
            for key, mean in rows.items():
                name = getattr(key, "name", key)
                row = detail.setdefault(
                    key, {"scope": f"{name}_{len(detail)}", "original_key": name}
                )
                row.update({f"{column}_{scope}": value for column, value in mean.items()})
        Path(out_dir).mkdir(parents=True, exist_ok=True)
        for kind, table in (("summary", summary), ("detail", list(detail.values()))):
            path = Path(out_dir, f"profile_{kind}.csv")
            with replacing(path) as draft, open(draft, "w", newline="") as file:
                writer = csv.DictWriter(file, list({c: None for row in table for c in row}))
                writer.writeheader()
                writer.writerows(table)

    def __call__(self) -> None:
        for scope, rows in self.average(1).items():
            print(f"### {scope} ###")
            for key, mean in rows.items():
                print(f"{key}: {mean['time']} [ms]")

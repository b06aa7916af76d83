"""Time each function of a graph alone, and the whole graph, in which functions are fused."""

from __future__ import annotations

import csv
import functools
import posixpath
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from kroton.errors import UnsupportedError

from .. import parameter
from .._version import __version__

__all__ = ["GraphProfiler", "GraphProfilerCsvWriter", "ProfileStat", "convert_time_scale"]

_PER_SECOND = {"m": 1e3, "u": 1e6, "n": 1e9}


class ProfileStat(NamedTuple):
    parameter_scope: str | None
    inputs_shape: list[tuple[int, ...]]
    args_info: Any
    function_name: str
    mean_time: str
    n_run: int


def convert_time_scale(sec: float, format: str = "m") -> float:
    if format not in _PER_SECOND:
        raise UnsupportedError(f'the time scale must be "m", "u" or "n", not {format!r}')
    return sec * _PER_SECOND[format]


class GraphProfiler:
    """Each time is a mean over `n_run` runs, or as many as fit into the limit in seconds."""

    def __init__(
        self,
        graph: Any,
        device_id: Any,
        ext_name: str,
        solver: Any = None,
        n_run: int = 100,
        max_measure_execution_time: float = 1,
        time_scale: str = "m",
        backward_accum: bool = False,
    ) -> None:
        if n_run < 1:
            raise AssertionError(f"n_run must be at least 1, not {n_run}")
        self.graph, self.solver, self.backward_accum = graph, solver, backward_accum
        self.device_id, self.ext_name, self.time_scale = str(device_id), ext_name, time_scale
        self.n_run, self.max_measure_execution_time = n_run, max_measure_execution_time
        self._scopes = {v: posixpath.dirname(k) for k, v in parameter.get_parameters().items()}
        self.result: dict[str, Any] = {}

    def _measure(self, work: Callable[[], Any]) -> tuple[str, int]:
        work()  # Compiles.
        start, count, elapsed = time.perf_counter(), 0, 0.0
        while not count or (count < self.n_run and elapsed <= self.max_measure_execution_time):
            work()
            count, elapsed = count + 1, time.perf_counter() - start
        return f"{convert_time_scale(elapsed / count, self.time_scale):.8}", count

    def _time_functions(self, direction: str) -> None:
        rows = self.result[direction] = []

        def time_one(f: Any) -> None:
            more = [[self.backward_accum] * len(f.inputs)] if direction == "backward" else []
            timing = self._measure(
                functools.partial(getattr(f, direction), f.inputs, f.outputs, *more)
            )
            scope = self._scopes.get(f.inputs[1]) if len(f.inputs) > 1 else None
            shapes = [x.shape for x in f.inputs]
            rows.append(ProfileStat(scope, shapes, f.info.args.items(), f.name, *timing))

        self.graph.visit(time_one)

    def time_profiling_forward(self) -> None:
        self._time_functions("forward")

    def time_profiling_backward(self) -> None:
        self._time_functions("backward")

    def training_function(self) -> None:
        self.graph.forward(clear_no_need_grad=True)
        self.solver.zero_grad()
        self.graph.backward(clear_buffer=True)
        self.solver.update()

    def time_profiling_whole_graph(self) -> None:
        jobs = {"forward_all": self.graph.forward, "backward_all": self.graph.backward}
        if self.solver is not None:
            jobs["training"] = self.training_function
        for name, work in jobs.items():
            self.result[name], self.result[f"n_run_{name}"] = self._measure(work)

    def run(self) -> None:
        self.time_profiling_forward()
        self.time_profiling_backward()
        self.time_profiling_whole_graph()

    def get_result(self) -> dict[str, Any]:
        return self.result

    def print_result(self) -> None:
        print(f"time scale: {self.time_scale}")
        for direction in ("forward", "backward"):
            print(direction.center(44, "-"), *self.result[direction], "", sep="\n")
        print("all forward: {forward_all}, all backward: {backward_all}".format(**self.result))


class GraphProfilerCsvWriter:
    def __init__(self, gb: GraphProfiler, file: Any = None) -> None:
        self.gb, self.file = gb, file or sys.stdout
        self.fields = ["parameter_scope", "function_name", "inputs_shape", "args_info"]
        self.fields += ["forward", "backward", "forward_n_run", "backward_n_run"]
        self.write_header()

    def write_header(self) -> None:
        settings = {
            "num. of run": self.gb.n_run,
            "device id": self.gb.device_id,
            "ext name": self.gb.ext_name,
            "time scale": self.gb.time_scale,
            "nnabla version": __version__,
        }
        csv.writer(self.file).writerows([*settings.items(), (), self.fields])

    def write(self) -> None:
        writer, result = csv.writer(self.file), self.gb.result
        for ahead, back in zip(result["forward"], result["backward"], strict=True):
            arguments = ", ".join(f"{name}: {value}" for name, value in ahead.args_info)
            what = ahead.parameter_scope, ahead.function_name, ahead.inputs_shape, arguments
            writer.writerow([*what, ahead.mean_time, back.mean_time, ahead.n_run, back.n_run])
        titles = {
            "forward_all": "forward all",
            "backward_all": "backward all",
            "training": "training(forward + backward + update)",
        }
        for key in filter(result.__contains__, titles):
            runs = f"{key}_n_run", result[f"n_run_{key}"]
            writer.writerows([(), (titles[key], result[key]), runs])

"""``worker.py`` with its engine on a GPU. ``gpu.py`` starts this for each cell.

The workloads are written for the CPU and stay as they are, so the peers are moved from outside.
Once all is compiled, this makes the file ``ready``, and starts timing when its input closes.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import worker

TF32_RTOL = 0.05  # A peer that rounds must not drop out of the comparison for disagreeing.


def move_torch(workload: str, device: str, tf32: str) -> None:
    import torch

    from workloads import _torch as nn

    if tf32 != "default":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32 == "on"
    torch.backends.cudnn.benchmark = True
    torch.zeros(1, device=device)
    module = importlib.import_module(f"workloads.{workload}")
    from_numpy, recurrent, build = torch.from_numpy, nn.recurrent, module.torch

    def jit(f: Callable, compiled: bool) -> Callable:  # This mode replays CUDA graphs.
        return torch.compile(f, dynamic=False, mode="reduce-overhead") if compiled else f

    def evaluator(f: Callable, compiled: bool) -> Callable:
        f = jit(f, compiled)
        return lambda *batch: [y.numpy(force=True) for y in f(*map(torch.from_numpy, batch))]

    def marking_steps(problem: object, compiled: bool) -> Callable:
        step, mark = build(problem, compiled), torch.compiler.cudagraph_mark_step_begin
        return (lambda i: mark() or step(i)) if compiled else step

    # Not `set_default_device`, which would slow down every eager operation.
    torch.from_numpy = lambda array: from_numpy(array).to(device)
    nn.recurrent = lambda cls, *rest: recurrent(partial(cls, device=device), *rest)
    nn.jit, nn.evaluator, module.torch = jit, evaluator, marking_steps


def move_jax(workload: str, device: str, tf32: str) -> None:
    import jax

    update = jax.config.update
    if tf32 == "off":
        update("jax_default_matmul_precision", "highest")

    def on_device(name: str, value: object) -> None:
        update(name, device if name == "jax_platforms" else value)

    with mock.patch.object(jax.config, "update", on_device):
        importlib.import_module("workloads._jax")


def main(request: str, destination: str, ready: str) -> None:
    cell, time_steps = json.loads(request), worker.median_step_time
    package = cell["engine"].removesuffix("-compile")
    device, tf32, stack = cell.pop("device"), cell.pop("tf32"), contextlib.ExitStack()
    if package != "kroton" and importlib.util.find_spec(package):
        move = {"torch": move_torch, "jax": move_jax}[package]
        move(cell["workload"], "cuda" if device == "cuda" else "cpu", tf32)
    elif package == "kroton" and device == "emulated":
        sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
        stack.enter_context(importlib.import_module("emulator").emulated())

    def in_turn(*arguments: object) -> float:
        Path(ready).touch()
        sys.stdin.read()
        return time_steps(*arguments)

    worker.median_step_time = in_turn
    with stack:
        result = worker.measure(**cell)
    if "rtol" in result and tf32 != "off":
        result["rtol"] = max(result["rtol"], TF32_RTOL)
    Path(destination).write_text(json.dumps(result))
    os._exit(0)  # The other cells are stopped, and these libraries take seconds to shut down.


if __name__ == "__main__":
    main(*sys.argv[1:])

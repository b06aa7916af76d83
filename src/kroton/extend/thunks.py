"""The ways in which a user's operation can run: `perform`, `c_code` or its own `make_thunk`."""

from __future__ import annotations

import importlib
import inspect
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from kroton.core.variable import Apply, Constant, Variable
from kroton.errors import KrotonError, OpProtocolError, UnsupportedError

Runner = Callable[..., Sequence[Any]]  # From the values of a node's inputs to those of its outputs.
Cells = dict[Variable, list[Any]]


def params_of(node: Apply) -> list[Any]:
    """The node's parameters, in a list that is empty if it has none."""
    op, kind = node.op, getattr(node.op, "params_type", None)
    if kind is None:
        return []
    try:
        return [kind.filter(op.get_params(node))]
    except NotImplementedError:
        return []


def python_runner(node: Apply) -> Runner:
    op, params = node.op, params_of(node)

    def run(*values: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        op.perform(node, [*values], cells, *params)
        return [cell[0] for cell in cells]

    def run_for_one(*values: Any) -> list[Any]:
        cells = [[None]]
        op.perform(node, [*values], cells)
        return cells[0]

    return run if params or len(node.outputs) != 1 else run_for_one


def c_runner(node: Apply) -> Runner:
    source = importlib.import_module("kroton.extend.c_source")  # Few programs need a compiler.
    return source.compiled(node, node.op._c_body, params_of(node))


def _compiled_late(node: Apply) -> Runner:
    """Runs `perform`, until that turns out to be a stub."""
    runners = [python_runner(node)]

    def run(*values: Any) -> Sequence[Any]:
        try:
            return runners[-1](*values)
        except NotImplementedError:
            if len(runners) > 1:
                raise
        runners.append(c_runner(node))
        return runners[-1](*values)

    return run


def best_runner(node: Apply, impl: str | None) -> Runner:
    """C code where there is some and it builds, unless `impl` is "py"; else `perform`."""
    op = node.op
    if not hasattr(op, "c_code"):
        return python_runner(node)
    if impl == "c" or not op._runs_in_python():
        return c_runner(node)
    if impl is None:
        try:
            return c_runner(node)
        except NotImplementedError:  # There is no compiler, or `c_code` declines this node.
            pass
        except KrotonError as error:
            warnings.warn(f"{op} will run in Python, because {error}", stacklevel=1)
    return _compiled_late(node)


def as_thunk(run: Runner, node: Apply, storage_map: Cells, compute_map: Cells | None) -> Any:
    """A function of no arguments, which reads and writes the cells of `storage_map`."""

    def thunk() -> None:
        results = run(*(storage_map[x][0] for x in node.inputs))
        for y, result in zip(node.outputs, results, strict=True):
            storage_map[y][0] = result
            if compute_map is not None:
                compute_map[y][0] = True

    inputs, outputs = ([storage_map[x] for x in group] for group in (node.inputs, node.outputs))
    vars(thunk).update(inputs=inputs, outputs=outputs, lazy=False)
    return thunk


def thunk_runner(node: Apply, impl: str | None) -> Runner:
    """Runs what the operation's own `make_thunk` gives. Its cells serve one thread at a time."""
    variables = node.inputs + node.outputs
    storage = {x: [x.data if isinstance(x, Constant) else None] for x in variables}
    computed = {x: [isinstance(x, Constant)] for x in variables}
    options = {"impl": impl} if "impl" in inspect.signature(node.op.make_thunk).parameters else {}
    thunk = node.op.make_thunk(node, storage, computed, list(node.outputs), **options)
    if not callable(thunk):
        raise OpProtocolError(f"{node.op}.make_thunk must return a function, not {thunk!r}")
    lock = threading.RLock()

    def run(*values: Any) -> list[Any]:
        with lock:
            for x, value in zip(node.inputs, values, strict=True):
                storage[x][0], computed[x][0] = value, True
            try:
                # A lazy thunk returns the inputs that it waits for, and they are all there.
                for _ in variables:
                    if not (thunk() and getattr(thunk, "lazy", False)):
                        return [storage[y][0] for y in node.outputs]
                raise UnsupportedError(f"the thunk of {node.op} keeps asking for its inputs")
            finally:
                for x in variables:
                    storage[x][0], computed[x][0] = None, False

    return run


def default_thunk(
    op: Any, node: Apply, storage_map: Any, compute_map: Any, no_recycling: Any, impl: Any = None
) -> Callable[[], Any]:
    """A function that computes `storage_map[y][0]` for each output `y`, from the inputs'."""
    op.prepare_node(node, storage_map, compute_map, impl or "py")
    return as_thunk(best_runner(node, impl), node, storage_map, compute_map)


def node_runner(node: Apply, impl: str | None) -> Runner:
    """How `node` runs. Unless its operation makes thunks of its own, none is made."""
    if getattr(type(node.op), "make_thunk", default_thunk) is not default_thunk:
        return thunk_runner(node, impl)
    node.op.prepare_node(node, None, None, impl or "py")
    return best_runner(node, impl)

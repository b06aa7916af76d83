"""Applies a mode's optimisers and watcher to the private copy of a graph that a function has."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from kroton import Apply, Function, OpFromGraph, Variable, clone
from kroton.config import config
from kroton.extend.autodiff import stabilize
from kroton.extend.evaluation import internal_graph
from kroton.extend.graph import toposort
from kroton.extend.primitives import Scan

from ..gof.fg import FunctionGraph
from ..gof.link import watched
from ..gof.opt import Optimizer
from .mode import Mode


def _inline_graphs(fgraph: FunctionGraph) -> None:
    while calls := [node for node in fgraph.toposort() if isinstance(node.op, OpFromGraph)]:
        for node in calls:
            given = zip(node.op.inner_inputs, node.inputs, strict=True)
            fgraph.replace_all(zip(node.outputs, clone(node.op.inner_outputs, given), strict=True))


def _optimise_loops(nodes: list[Apply], optimizer: Optimizer) -> None:
    """Loops that share a body must still do so afterwards."""
    twins = defaultdict(list)
    for node in nodes:
        if isinstance(node.op, Scan):
            twins[node.op.body].append(node)
    for body, loops in twins.items():
        stop = [] if body.stop is None else [body.stop]
        results = clone([*body.nexts, *stop, *(y for node in loops for y in node.op.ys)])
        found = iter(_optimised([*body.carries, *body.rows, *body.consts], results, optimizer))
        nexts = [next(found) for _ in body.nexts]
        new = replace(body, nexts=nexts, stop=next(found) if stop else None)
        for node in loops:
            node.op = replace(node.op, body=new, ys=[next(found) for _ in node.op.ys])


def _optimised(
    inputs: list[Variable], results: list[Variable], optimizer: Optimizer
) -> list[Variable]:
    fgraph = FunctionGraph(inputs, results, clone=False)
    try:
        _inline_graphs(fgraph)
        optimizer.optimize(fgraph)
    finally:
        fgraph.disown()
    _optimise_loops(toposort(fgraph.outputs), optimizer)
    return fgraph.outputs


def apply_mode(function: Function, mode: Mode) -> None:
    """`function` must not have been called yet."""
    optimizer, work = mode.selected(), function.computation
    if not optimizer and not mode.wrapper:
        return
    results = work.results
    with internal_graph():
        if optimizer:
            results = _optimised(work.inputs, results, optimizer)
        if mode.wrapper:
            fgraph = FunctionGraph(
                work.inputs, stabilize(results) if mode.rewrite else results, clone=False
            )
            fgraph.name = function.name
            results = watched(fgraph, mode.wrapper)
            for x in fgraph.variables:  # Only the nodes are private, and they keep their `fgraph`.
                del x.fgraph, x.clients
    count = len(work.outputs)
    work.outputs[:] = results[:count]
    updates: Any = work.updates
    updates[:] = zip([x for x, _ in updates], results[count:], strict=True)

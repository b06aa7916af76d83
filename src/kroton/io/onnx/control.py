"""ONNX's `Loop` and `If`, built from Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kroton.core.sizes import Size
from kroton.io.onnx.graph import Builder, Node, Value


class Step(NamedTuple):
    """What the body of a loop gives. Each of `ys` has its `sizes`."""

    nexts: Sequence[Value]
    ys: Sequence[Value] = ()
    stop: Value | None = None


def loop(
    g: Builder, count: Size, inits: Sequence[Value], step: Callable[..., Step]
) -> tuple[list[Value], list[Value], Size]:
    """The final states, the stacks of `ys`, and the number of steps that ran.

    `step(number, *states)` builds the body. Each of `inits` has its `sizes`, which the state keeps.
    A state or a stack that nothing needs is left out of the file.
    """
    inits = [*inits, g.size(0)]
    limit, always = g.size(count), g.literal(np.array(True), "bool")
    firsts = [g.copy(x) for x in inits]
    with g.subgraph() as body:
        number, going = g.value("int64", ndim=0), g.value("bool", ndim=0)
        states = [replace(g.value(x.dtype, ndim=x.ndim), sizes=x.sizes) for x in inits]
        nexts, ys, stop = step(number, *states[:-1])
        pairs = zip([*nexts, states[-1] + 1], inits, strict=True)
        following = [g.copy(y, x.ndim) for y, x in pairs]
        rows = [g.copy(y, y.ndim) for y in ys]
        goes_on = g.output(going if stop is None else ~stop, 0)
    body.inputs = [x.wire for x in (number, going, *states)]
    body.outputs = [x.wire for x in (goes_on, *following, *rows)]

    frame = [limit, always, number, going, goes_on]
    carries = zip(firsts, states, following, strict=True)
    finals = [g.value(carry[0].dtype, [*frame, *carry]) for carry in carries]
    for state, final in zip(states, finals, strict=True):
        state.wire.needs.append(final.wire)
    stacks = [g.value(row.dtype, [*frame, row]) for row in rows]
    inputs, outputs = [limit, always, *firsts], [*finals, *stacks]
    g.graph.nodes.append(
        Node("Loop", [x.wire for x in inputs], [y.wire for y in outputs], {"body": body})
    )

    steps = count if stop is None else g.symbol(finals[-1])
    for i, y in enumerate(ys):  # A loop that takes no step does not know the sizes of its rows.
        if all(map(g.can_compute, y.sizes)):
            stacks[i] = replace(stacks[i].reshape([steps, *y.sizes]), sizes=(steps, *y.sizes))
    pairs = zip(finals[:-1], inits, strict=False)
    return [replace(final, sizes=x.sizes) for final, x in pairs], stacks, steps


def branch(g: Builder, condition: Value, side: Callable[[bool], Sequence[Value]]) -> list[Value]:
    """The values of `side(True)` or of `side(False)`, only one of which runs."""
    graphs, sides = {}, []
    for taken, attribute in ((True, "then_branch"), (False, "else_branch")):
        with g.subgraph() as graphs[attribute]:
            sides.append([g.output(y, y.ndim) for y in side(taken)])
        graphs[attribute].outputs = [y.wire for y in sides[-1]]
    results = [g.value(a.dtype, [condition, a, b]) for a, b in zip(*sides, strict=True)]
    g.graph.nodes.append(Node("If", [condition.wire], [y.wire for y in results], graphs))
    return results

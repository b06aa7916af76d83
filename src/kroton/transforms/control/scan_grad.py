"""The derivatives of a loop, which are loops themselves.

Takes a loop's node, and the cotangents of its results or the tangents of its operands. Gives the
derivatives on the other side. Tangents are more carries, and cotangents those of a reversed loop.

    for t: h = h * xs[t]    ->    for t reversed: dxs[t] = g * hs[t]; g = g * xs[t]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kroton.core.op import internal_graph
from kroton.core.variable import Apply, Variable, attributed_to, new_tensor
from kroton.ops.broadcast import filled_like
from kroton.ops.promotion import cast
from kroton.transforms.autodiff.absent import ZERO, Derivative, NullType, is_discrete
from kroton.transforms.autodiff.forward import Tangents, own_jvp, push_forward
from kroton.transforms.autodiff.reverse import Seeds, backpropagate
from kroton.transforms.autodiff.tape import TapeEntry, null_at, own_vjp
from kroton.transforms.control.body import Body
from kroton.transforms.control.replay import Replay, is_tensor, row_like
from kroton.transforms.control.scan_op import Scan


class _State(NamedTuple):
    """One carry of a derivative's loop."""

    placeholder: Variable
    first: Variable
    next: Variable


def _blank(x: Variable, dtype: str) -> Variable:
    return new_tensor(dtype, x.sizes, x.name and f"d({x.name})", x.dialect)


def _or_zeros(term: Derivative, like: Variable, dtype: str) -> Variable:
    return cast(term, dtype) if isinstance(term, Variable) else filled_like(like, 0, dtype)


def _rank(term: Derivative) -> int:
    return (
        3 if isinstance(term, NullType) else 2 if isinstance(term, Variable) else int(term is ZERO)
    )


def _inside(term: Derivative, x: Variable, node: Apply) -> Derivative:
    """What stands in a body for a derivative of `x`: a placeholder, if it is a real one."""
    if not isinstance(term, Variable):
        return term
    if not is_tensor(x):
        return null_at(node, f"a loop cannot pass on derivatives of {x}, whose type is {x.type}")
    return _blank(x, term.dtype)


def _raise_ranks(
    held: dict[int, Derivative], found: dict[int, Derivative], carries: list[Variable], node: Apply
) -> bool:
    """Make each carried derivative at least as strong as what a step gives it. Say if any changed.

    Ranks only rise, and there are four, so repeating this comes to an end.
    """
    risen = {i: term for i, term in found.items() if _rank(term) > _rank(held[i])}
    held.update({i: _inside(term, carries[i], node) for i, term in risen.items()})
    return bool(risen)


def _pull_step(
    node: Apply,
    step: Replay,
    wanted: list[bool],
    held: dict[int, Derivative],
    row_seeds: Seeds,
) -> dict[Variable, Derivative]:
    """The cotangents of one step's roots, once those of the carries (`held`) have settled."""
    _, _, xs, consts = node.op.split_inputs(wanted)
    others = zip([*step.rows, *step.consts], [*xs, *consts], strict=True)
    wrt = [*(step.carries[i] for i in held), *(x for x, is_wanted in others if is_wanted)]
    while True:
        seeds = [
            (step.nexts[i], ZERO if is_discrete(step.carries[i]) else g)
            for i, g in held.items()
            if g is not None
        ]
        terms = dict(zip(wrt, backpropagate([*seeds, *row_seeds], wrt), strict=True))
        if not _raise_ranks(held, {i: terms[step.carries[i]] for i in held}, step.carries, node):
            return terms


def _pull_loop(op: Scan, entry: TapeEntry, cotangents: Sequence[Derivative]) -> list[Derivative]:
    node, pattern = entry.node, op.connection_pattern(entry.node)
    live = [o for o, g in enumerate(cotangents) if isinstance(g, Variable)]
    wanted = [any(row[o] for o in live) for row in entry.connected]
    moved = [
        any(row[o] for row, w in zip(pattern, wanted, strict=True) if w)
        for o in range(len(cotangents))
    ]
    arrived = op.split_outputs([g if m else None for g, m in zip(cotangents, moved, strict=True)])
    _, inits, xs, consts = op.split_inputs(node.inputs)
    _, wanted_inits, _, _ = op.split_inputs(wanted)

    replay = Replay(node)
    held = {
        i: _inside(g, replay.carries[i], node)
        for i, g in enumerate(arrived.finals)
        if moved[i] and is_tensor(inits[i])
    }
    seeds = [
        (y, replay.feed(g) if isinstance(g, Variable) else g)
        for y, g in zip(replay.ys, arrived.stacks, strict=True)
        if g is not None
    ]
    states: dict[Variable, _State] = {}
    with internal_graph():
        terms = _pull_step(node, replay, wanted, held, seeds)
    for i, g in held.items():
        carry = replay.carries[i]
        if isinstance(g, Variable) and (wanted_inits[i] or not is_discrete(carry)):
            first = _or_zeros(arrived.finals[i], inits[i], g.dtype)
            with internal_graph():
                states[carry] = _State(g, first, _or_zeros(terms[carry], carry, g.dtype))
        terms[carry] = g
    for const, value in zip(replay.consts, consts, strict=True):
        term, total = terms.get(const), _inside(terms.get(const), const, node)
        terms[const] = total
        if isinstance(term, Variable) and isinstance(total, Variable):
            first = filled_like(value, 0, total.dtype)
            with internal_graph():
                states[const] = _State(total, first, total + term)
    stacked = {row: term for row in replay.rows if isinstance(term := terms.get(row), Variable)}

    if states or stacked:
        finals, stacks = replay.backwards(list(states.values()), list(stacked.values()))
        terms.update(zip(states, finals, strict=True))
        terms.update(zip(stacked, stacks, strict=True))
    results: list[Derivative] = [None]
    for carry, init in zip(replay.carries, inits, strict=True):
        term = terms.get(carry)
        if not is_tensor(init):
            term = null_at(node, f"a loop cannot differentiate {init}, whose type is {init.type}")
        elif isinstance(term, Variable):
            term = replay.at_start(term) if carry in states else None
        results.append(term)
    for row, x in zip(replay.rows, xs, strict=True):
        term = terms.get(row)
        results.append(replay.over_all_rows(term, x) if isinstance(term, Variable) else term)
    return [*results, *(terms[const] for const in replay.consts)]


@own_vjp.register(Scan)
def _scan_vjp(op: Scan, entry: TapeEntry, cotangents: Sequence[Derivative]) -> list[Derivative]:
    """A loop in the opposite direction, which recomputes each step to pull back through it."""
    with attributed_to(entry.node.origin):
        return _pull_loop(op, entry, cotangents)


def _push_loop(op: Scan, node: Apply, tangents: Tangents) -> list[Derivative]:
    body, count = op.body, len(op.body.carries)
    n, inits, xs, consts = op.split_inputs(node.inputs)
    _, d_inits, d_xs, d_consts = op.split_inputs(tangents)
    moving: dict[Variable, Derivative] = {}
    rows, fixed = dict(zip(body.rows, xs, strict=True)), dict(zip(body.consts, consts, strict=True))
    for row, tangent in zip(body.rows, d_xs, strict=True):
        if tangent is not None:
            moving[row] = placeholder = row_like(tangent)
            rows[placeholder] = tangent
    for const, tangent in zip(body.consts, d_consts, strict=True):
        if tangent is not None:
            moving[const] = inner = _inside(tangent, const, node)
            if isinstance(inner, Variable):
                fixed[inner] = tangent
    held = {i: _inside(t, body.carries[i], node) for i, t in enumerate(d_inits)}
    with internal_graph():
        while True:
            moving.update({body.carries[i]: t for i, t in held.items() if t is not None})
            terms = push_forward(moving, [*body.nexts, *op.ys])
            if not _raise_ranks(held, dict(enumerate(terms[:count])), body.carries, node):
                break
        real = {i: t for i, t in held.items() if isinstance(t, Variable)}
        nexts = [_or_zeros(terms[i], body.carries[i], t.dtype) for i, t in real.items()]
    firsts = [_or_zeros(d_inits[i], inits[i], t.dtype) for i, t in real.items()]
    ys = {o: t for o, t in enumerate(terms) if o >= count and isinstance(t, Variable)}
    both = Body(
        [*body.carries, *real.values()], list(rows), list(fixed), [*body.nexts, *nexts], body.stop
    )
    finals, stacks, _ = replace(op, body=both, ys=list(ys.values())).run(
        n, *inits, *firsts, *rows.values(), *fixed.values()
    )
    results = [*held.values(), *terms[count:], None]
    for output, tangent in zip([*real, *ys], [*finals[count:], *stacks], strict=True):
        results[output] = tangent
    return results


@own_jvp.register(Scan)
def _scan_jvp(op: Scan, entry: TapeEntry, tangents: Tangents) -> list[Derivative]:
    """The same loop, carrying a tangent beside each state that moves."""
    with attributed_to(entry.node.origin):
        return _push_loop(op, entry.node, tangents)

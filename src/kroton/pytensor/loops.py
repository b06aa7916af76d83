"""Ops that hold a graph: `Scan`, `OpFromGraph` and `IfElse`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.scan.op import Scan
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.subtensor import IncSubtensor

import kroton as kt
from kroton.extend.primitives import SliceUpdate
from kroton.extend.shapes import as_extent, extent, extents, is_number
from kroton.pytensor.translation import cast, rule, translate, undeclared


@rule(OpFromGraph)
def _call(op: Any, node: Any, *operands: Any) -> list[Any]:
    return translate(op.fgraph.inputs, op.fgraph.outputs, operands)


@rule(IfElse)
def _branch(op: Any, node: Any, condition: kt.Variable, *sides: Any) -> list[Any]:
    pairs = zip(sides[: op.n_outs], sides[op.n_outs :], strict=True)
    return [kt.ifelse(cast(condition, "bool"), first, second) for first, second in pairs]


def _filled(rows: kt.Variable, length: Any) -> kt.Variable:
    """A truncated gradient takes fewer steps than it has rows, and the others are zero."""
    missing = 0 if length is None else as_extent(length) - extent(rows, 0)
    if is_number(missing, 0):
        return rows
    return kt.concatenate([rows, kt.zeros([missing, *extents(rows)[1:]], rows.dtype)])


def _written_rows(buffer: Any, x: kt.Variable, depth: int) -> kt.Variable | None:
    """The first rows of a state, if `buffer` holds nothing else and so need not be made."""
    match buffer.owner_op_and_inputs:
        case (
            IncSubtensor(set_instead_of_inc=True, idx_list=[slice(start=None, step=None)]),
            base,
            *_,
        ):
            write = undeclared(x)
            if isinstance(base.owner_op, AllocEmpty) and isinstance(write.producer, SliceUpdate):
                return kt.broadcast_to(write.operands[1][:depth], [depth, *extents(x)[1:]])
    return None


def _rows(window: Sequence[kt.Variable]) -> list[kt.Variable]:
    return [row[None] for row in window]


@rule(Scan)
def _scan(op: Any, node: Any, n: kt.Variable, *others: Any) -> list[Any]:
    """Each recurrent buffer is carried as a window on its rows, which moves by one at each step.

    A state only appends to its buffer. A "mit-mot", which is how a gradient accumulates, reads and
    writes anywhere in a window that also holds the next row, and its first row then leaves it.
    """
    info, operands, steps = op.info, [n, *others], as_extent(n)
    reads, writes = info.normalized_mit_mot_in_slices, info.normalized_mit_mot_out_slices
    totals = op.outer_mitmot(operands)
    spans = [max([*read, *written]) for read, written in zip(reads, writes, strict=True)]
    states = [*op.outer_mitsot(operands), *op.outer_sitsot(operands)]
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    depths = [-min(tap) for tap in taps]
    buffers = [*op.outer_mitsot(node.inputs), *op.outer_sitsot(node.inputs)]
    given = list(map(_written_rows, buffers, states, depths))
    heads = [
        x[:k] if rows is None else rows for x, k, rows in zip(states, depths, given, strict=True)
    ]

    def step(carry: Any, rows: Any) -> Any:
        (windows, pasts, untraced, _), (items, entering) = carry, rows
        windows = [[*window, row] for window, row in zip(windows, entering, strict=True)]
        recurrent = zip([*windows, *pasts], [*reads, *taps], strict=True)
        tapped = [window[tap] for window, places in recurrent for tap in places]
        arguments = [*items, *tapped, *untraced, *op.outer_non_seqs(operands)]
        results = translate(op.fgraph.inputs, op.fgraph.outputs, arguments)
        written = iter(op.inner_mitmot_outs(results))
        for window, places, total in zip(windows, writes, totals, strict=True):
            for tap in places:
                window[tap] = cast(next(written), total.dtype)
        news = [*op.inner_mitsot_outs(results), *op.inner_sitsot_outs(results)]
        news = [cast(new, state.dtype) for new, state in zip(news, states, strict=True)]
        carry = (
            [window[1:] for window in windows],
            [[*past[1:], new] for past, new in zip(pasts, news, strict=True)],
            list(op.inner_untraced_sit_sot_outs(results)),
            cast(results[-1], "bool") if info.as_while else None,
        )
        return carry, ([window[0] for window in windows], news, op.inner_nitsot_outs(results))

    first = (
        [[x[i] for i in range(span)] for x, span in zip(totals, spans, strict=True)],
        [[x[i] for i in range(depth)] for x, depth in zip(heads, depths, strict=True)],
        list(op.outer_untraced_sit_sot(operands)),
        kt.constant(False, "bool") if info.as_while else None,
    )
    sequences = (
        [x[:steps] for x in op.outer_seqs(operands)],
        [x[span : span + steps] for x, span in zip(totals, spans, strict=True)],
    )
    until = (lambda carry: carry[-1]) if info.as_while else None
    (windows, _, untraced, _), (left, news, outputs) = kt.scan(
        step, first, sequences, length=steps, until=until
    )
    totals = [
        kt.concatenate([rows, *_rows(window), x[extent(rows, 0) + len(window) :]])
        for x, rows, window in zip(totals, left, windows, strict=True)
    ]
    stacks = [*map(kt.concatenate, zip(heads, news, strict=True)), *outputs]
    if not info.as_while:
        lengths = [
            extent(x, 0) if rows is None else None for x, rows in zip(states, given, strict=True)
        ]
        lengths += [None if length is n else length for length in op.outer_nitsot(operands)]
        stacks = list(map(_filled, stacks, lengths))
    return [*totals, *stacks, *untraced]

"""Find the examples of a loop: rows of its carries that never meet, in any of its steps.

Takes the steps of a loop's body. Gives them with the examples as their first axis, so that a thread
or a vector's lane can take an example through the whole loop.

    repeat: for i, j: h[i, j] = f(h[i, :])     ->     for i: repeat: for j: h[i, j] = f(h[i, :])

What does not differ between examples, such as the time or a random state, is uniform. Each thread
computes that for itself.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kroton.compiler.plan.steps import Examples, NestStep, Step, View, touched_by
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Access, Buffer, Index
from kroton.core.kernel.nest import Nest
from kroton.core.sizes import Size


class _Cut(NamedTuple):
    """A way to cut a step by examples."""

    axis: int | None  # Of a nest.
    rows: Size  # Of that axis, or of the step's split, in each example.
    fitting: set[Buffer]  # An example touches only its own part of these.


def share_of(total: Size, count: Size) -> Size | None:
    share = sz.quotient(total, count)
    return share if share * count == total else None


def _accesses(nest: Nest) -> Iterator[tuple[Access, int]]:
    """Each with the axes that its mask depends on."""
    yield from ((load.payload, load.args[0].axes if load.args else 0) for load in nest.loads)
    yield from ((store.access, 0) for store in nest.stores)


def fitting_buffers(nest: Nest, axis: int) -> set[Buffer]:
    """An access never leaves its buffer, so if an axis tiles that, it never leaves its tile."""
    fits: dict[Buffer, bool] = {}
    for (buffer, address), mask_axes in _accesses(nest):
        divided = any(t.op == "quotient" and t.axes >> axis & 1 for t in address.computed)
        tiles = address.stride(axis) * nest.sizes[axis] == buffer.elements
        fits[buffer] = fits.get(buffer, True) and tiles and not (divided or mask_axes >> axis & 1)
    return {buffer for buffer, fit in fits.items() if fit}


def _cuts(step: Step, count: Size) -> Iterator[_Cut]:
    if not isinstance(step, NestStep):
        for rows, split in step.splits.items():
            if (each := share_of(rows, count)) is not None:
                whole = {b for b, pitch in split.pitches.items() if pitch * rows == b.elements}
                yield _Cut(None, each, whole.union(step.read_by_example(count)))
    elif step.nest.only_if is None:
        for axis, size in enumerate(step.nest.sizes):
            if not step.nest.is_reduced(axis) and (each := share_of(size, count)) is not None:
                yield _Cut(axis, each, fitting_buffers(step.nest, axis))


def _examples_first(nest: Nest, axis: int, count: Size, rows: Size) -> Nest:
    """The axis becomes the examples, in front, and the rows of each, where it was."""
    kept = [a for a in range(len(nest.sizes)) if a != axis or rows != 1]
    moved = {old: new for new, old in enumerate(kept, 1)}
    axes = {old: Index.of(new) for old, new in moved.items()}
    axes[axis] = Index.of(0) * rows + axes.get(axis, Index())
    return replace(
        nest.rewritten(axes=axes),
        sizes=(count, *(rows if a == axis else nest.sizes[a] for a in kept)),
        reduced=sum(1 << moved[a] for a in kept if nest.is_reduced(a)),
        lane_axis=None if nest.lane_axis is None else moved.get(nest.lane_axis, 0),
    )


def updated_in_place(steps: Sequence[Step], count: Size) -> dict[Buffer, Step]:
    """The carries that have the examples on an inner axis, and one nest that touches them.

    It reads each element where it writes it, so they can stay where they are however it is cut.
    """
    users = Counter(buffer for step in steps for buffer in touched_by([step]))
    found: dict[Buffer, Step] = {}
    for step in steps:
        if not isinstance(step, NestStep):
            continue
        nest, point = step.nest, [Index.of(axis) for axis in range(len(step.nest.sizes))]
        for buffer in (b for b in step.writes if b.role == "state" and users[b] == 1):
            access, *others = {access for access in nest.accesses if access.buffer is buffer}
            strides = tuple(access.address.stride(axis) for axis in range(len(point)))
            view = View(buffer, nest.sizes, strides)
            is_once = view.is_whole and view.is_dense(view.dense_order) and view.at(point) == access
            pitches = [n for size, n in zip(nest.sizes, strides, strict=True) if size == count]
            is_inner = pitches and all(pitch * count != buffer.elements for pitch in pitches)
            if is_once and is_inner and not others:
                found[buffer] = step
    return found


def find_examples(
    steps: Sequence[Step], count: Size, stacks: Collection[Buffer], uniform: Collection[Buffer]
) -> tuple[Examples, dict[Step, Step]]:
    """The most that can be done by `count` examples, and the new form of each step that is.

    The `stacks` stay where they are, and carry nothing from step to step but what a nest leaves
    for itself. The buffers in `uniform` steer the loop.
    """
    inner = {buffer for step in steps for buffer in step.writes if buffer not in stacks}
    users: dict[Buffer, list[Step]] = defaultdict(list)
    cuts: dict[Step, _Cut] = {}
    pending = [buffer for buffer in inner if share_of(buffer.elements, count) is None]
    pending += [buffer for buffer in inner if buffer in uniform or buffer.role == "partial"]
    for step in steps:
        touched = [buffer for buffer in touched_by([step]) if buffer in inner]
        for buffer in inner.intersection(step.writes):
            users[buffer].append(step)
        cut = max(_cuts(step, count), key=lambda c: len(c.fitting & inner), default=None)
        if cut is not None:
            cuts[step] = cut
        pending += [buffer for buffer in touched if cut is None or buffer not in cut.fitting]
    divided = set(inner)
    while pending:
        buffer = pending.pop()
        if buffer in divided:
            divided.remove(buffer)
            for writer in users[buffer]:
                if cuts.pop(writer, None):
                    pending += touched_by([writer])
    forms: dict[Step, Step] = {}
    examples = Examples(count, {}, {})
    for step, (axis, rows, _) in cuts.items():
        form = step
        if axis is not None:
            assert isinstance(step, NestStep)
            form, rows = replace(step, nest=_examples_first(step.nest, axis, count, rows)), 1
        forms[step], examples.rows[form] = form, rows
        own = (buffer for buffer in step.writes if buffer in divided)
        examples.pitches.update({buffer: sz.quotient(buffer.elements, count) for buffer in own})
    return examples, forms

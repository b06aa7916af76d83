"""A program: what a call does, in order, with nothing said of where anything lies.

It holds no address. It speaks of symbols (integers), buffers (memory) and slots (Python objects),
and a target gives these their places. The CPU links it into words for the C executor, and the CUDA
back end interprets it to capture graphs.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kroton.compiler.observed import AxisRange, Layouts
from kroton.compiler.plan.memory import Block
from kroton.compiler.plan.steps import Region, SizeInMemory, View, Wave
from kroton.core.constraints import Failure
from kroton.core.kernel.expr import Buffer
from kroton.core.panels import Panels
from kroton.core.sizes import Atom, Size
from kroton.core.types import Type

Slot: TypeAlias = int
LASTING_ARENA = -1  # Every other arena has the number of the first stage that uses it.


class Instruction:
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Fetch(Instruction):
    """Put the value of a shared variable, given by its number, in a slot."""

    slot: Slot
    shared: int


@dataclass(frozen=True, slots=True)
class Bind(Instruction):
    """The array in a slot becomes a buffer, and gives its size on each axis to some symbols."""

    slot: Slot
    buffer: Buffer | None
    axes: Sequence[Sequence[Atom]]


@dataclass(frozen=True, slots=True)
class ReadInteger(Instruction):
    """Give a symbol the value of the integer scalar in a slot."""

    symbol: Atom
    slot: Slot


@dataclass(frozen=True, slots=True)
class ReadStride(Instruction):
    """Give a symbol the stride of an argument's axis, in elements."""

    symbol: Atom
    slot: Slot
    axis: int


@dataclass(frozen=True, slots=True)
class Guard(Instruction):
    """Outside these bounds, the call is another program's. This one ends, and changes nothing."""

    size: Size
    least: int | None
    most: int | None


@dataclass(frozen=True, slots=True)
class CompareVersions(Instruction):
    """Tell whether some shared variables may have changed; see `plan.steps.Prepacked`."""

    shared: Sequence[int]
    changed: Atom
    unsettled: Atom


@dataclass(frozen=True, slots=True)
class RememberVersions(Instruction):
    """The next `CompareVersions` compares with what this call's found."""


@dataclass(frozen=True, slots=True)
class FindPacking(Instruction):
    """Put a shared variable's packing in a slot, or else set `missing` to 1."""

    slot: Slot
    shared: int
    layout: Panels
    missing: Atom


@dataclass(frozen=True, slots=True)
class KeepPacking(Instruction):
    """Offer the variable a finished packing, and let go of the value that it was made from.

    It is refused if the value may have changed since `CompareVersions`.
    """

    slot: Slot
    shared: int
    layout: Panels
    source: Slot


@dataclass(frozen=True, slots=True)
class LoadSizes(Instruction):
    loads: Sequence[SizeInMemory]


@dataclass(frozen=True, slots=True)
class Assign(Instruction):
    """A symbol that is assigned more than once is only ever used alone, and not in arithmetic."""

    symbol: Atom
    size: Size


@dataclass(frozen=True, slots=True)
class Check(Instruction):
    """Raise unless `left == right` or, if it is not `exact`, `left <= right`."""

    left: Size
    right: Size
    exact: bool
    failure: Failure


@dataclass(frozen=True, slots=True)
class NewArray(Instruction):
    """A buffer that is also a new array, in a slot."""

    slot: Slot
    buffer: Buffer
    sizes: Sequence[Size]


@dataclass(frozen=True, slots=True)
class Allocate(Instruction):
    """Place the buffers of some blocks in an arena. Only one keeps its contents between calls."""

    arena: int
    blocks: Sequence[Block]


@dataclass(frozen=True, slots=True)
class Alias(Instruction):
    """A buffer lies some bytes into another."""

    buffer: Buffer
    base: Buffer
    offset: Size


@dataclass(frozen=True, slots=True)
class Grow(Instruction):
    """Make a buffer hold some bytes, with its contents kept. A size of 0 starts it afresh."""

    buffer: Buffer
    bytes: Size


@dataclass(frozen=True, slots=True)
class Run(Instruction):
    region: Region


@dataclass(frozen=True, slots=True)
class Overlap(Instruction):
    """Run the regions of a wave at the same time."""

    wave: Wave
    body: Sequence[Run]


@dataclass(frozen=True, slots=True)
class UndoOnFailure(Instruction):
    """Unless the call succeeds, a shared variable gets these values back at these places.

    Until then, whoever else reads the variable sees it with them put back.
    """

    shared: int
    places: Buffer
    values: Buffer


@dataclass(frozen=True, slots=True)
class CallPython(Instruction):
    """A host step. The function takes the objects in some slots, and gives a list for others."""

    function: Callable[..., list[Any]]
    operands: Sequence[Slot]
    results: Sequence[Slot]


@dataclass(frozen=True, slots=True)
class If(Instruction):
    """Run the body if the condition is positive. Otherwise, nothing needs what it would bind."""

    condition: Size
    body: Sequence[Instruction]


@dataclass(frozen=True, slots=True)
class Repeat(Instruction):
    """`done` starts at 0, and becomes `advanced` after each pass through the body.

    The loop ends when that reaches `count`, or when the int64 in `stop` is not 0.
    """

    done: Atom
    count: Size
    advanced: Size
    stop: View | None
    body: Sequence[Instruction]


@dataclass(frozen=True, slots=True)
class SetResults(Instruction):
    """Say what the call returns. Only kernels and host steps that fill these arrays follow."""

    slots: Sequence[Slot]


@dataclass(frozen=True, slots=True)
class Replace(Instruction):
    """A shared variable takes the object in a slot as its value."""

    shared: int
    slot: Slot


class Use(enum.Enum):
    READ = enum.auto()
    OVERWRITE = enum.auto()  # Kernels write into its array.
    REPLACE = enum.auto()


class Parameter(NamedTuple):
    """An argument or a shared variable."""

    slot: Slot
    type: Type
    use: Use
    buffer: Buffer | None


@dataclass(frozen=True)
class Program:
    arguments: Sequence[Parameter]  # They are in the first slots.
    shared: Sequence[Parameter]
    constants: Mapping[Buffer, np.ndarray]
    partition_bytes: Mapping[Buffer, Size]  # See `plan.memory.Memory`.
    partials: Mapping[Buffer, Atom]  # See `plan.steps.Plan`.
    slot_count: int
    layouts: Layouts
    ranges: Sequence[AxisRange]  # Its guards on the arguments' axes, again.
    code: Sequence[Instruction]


def only_if(condition: Size, *body: Instruction) -> list[Instruction]:
    return list(body) if condition == 1 or not body else [If(condition, body)]


def flattened(code: Sequence[Instruction]) -> Iterator[Instruction]:
    """Every instruction, each before those of its body."""
    pending = list(reversed(code))
    while pending:
        instruction = pending.pop()
        yield instruction
        if isinstance(instruction, If | Repeat | Overlap):
            pending += reversed(instruction.body)

"""Why a value has a buffer. Every other value is computed inside the nests that read it."""

from __future__ import annotations

import enum


class Reason(enum.Enum):
    """Each completes "it is stored because ..."."""

    # It cannot be computed one element at a time.
    PRODUCT = "a matrix product or a convolution writes it"
    CUSTOM_CALL = "a routine or an unrolled nest writes all of it at once"
    REDUCTION = "it is a reduction"
    RUNNING_TOTAL = "each element depends on the one before"
    PIECES = "it is written in pieces"
    BARRIER = "it separates a checkpoint's backward pass from the work around it"
    CHECKED = "computing it can fail"
    BRANCH = "either side of a branch may write it"

    # It could be, but that would cost more.
    BROADCAST = "a broadcast or a window would compute each element many times"
    LOOP_INVARIANT = "a loop that it does not depend on would compute it at every step"
    MANY_READERS = "several readers would each compute it again"
    ALSO_AN_OPERAND = "a product needs it in memory, so its other readers load it too"
    NEST_IS_FULL = "the nest that reads it is as large as a nest may be"

    # Something needs it in memory.
    OPERAND = "a product, a gather or a scatter reads it from memory"
    LAYOUT = "its reader needs another layout"
    HOST_OPERAND = "a host step reads it"
    SIZE = "it is used as a size or a condition"
    RESULT = "the function returns it"
    UPDATE = "it is the next value of a shared variable or a carry"
    SNAPSHOT = "it is read after its place is overwritten"
    CARRY = "a loop carries it from step to step"
    STACK = "its value at every step is read after the loop, or by the loop's gradient"
    STOP = "it tells a loop when to stop"

    # It is no value of the graph.
    PARTIAL = "each thread has its own part of a reduction"
    PACKED = "it is a copy of an operand that a nest would read with a stride many times"
    FOURIER_PLAN = "it holds the plan of a Fourier transform"
    PREPACKED = "weights are rearranged for a product"
    UNDO_LOG = "a call that fails must put back what it has overwritten"
    SCRATCH = "a kernel works in it"

"""The values of a batched graph."""

from __future__ import annotations

from typing import NamedTuple

from kroton.core.op import Extent
from kroton.core.variable import Variable, constant
from kroton.errors import UnsupportedError
from kroton.ops.broadcast import Broadcast
from kroton.ops.functions import minimum, where
from kroton.ops.gather import Gather
from kroton.ops.reduce import Extremum
from kroton.ops.slicing import Pad
from kroton.ops.views import Dim, Identity, dims, iota_along, restore_axes, spread


class NeedsLoop(UnsupportedError):
    """A value has no batched form, so the whole function must run once for each example."""


class Operand(NamedTuple):
    """What stands for a variable of one example.

    If `mapped`, `value` has a first axis of examples, which never broadcasts; otherwise all the
    examples share it. A `padded` one is the stack of a loop that ran longer for some examples than
    for others, so its last rows may mean nothing.
    """

    value: Variable
    mapped: bool
    padded: bool = False

    @property
    def lifted(self) -> Variable:
        """The value with a first axis, which may broadcast."""
        return self.value if self.mapped else restore_axes(self.value, [0])

    def stretched(self, size: Extent) -> Variable:
        """The value with a first axis of `size` examples."""
        if self.mapped:
            return self.value
        return batched_like(Broadcast()(self.value, size, *dims(self.value)), self.value)


def batched_like(batch: Variable, example: Variable) -> Variable:
    """`batch`, with all that is known of the sizes of `example` known of its later axes."""
    pairs = zip(batch.static_shape[1:], example.static_shape, strict=True)
    same_pattern = batch.broadcastable == (False, *example.broadcastable)
    if same_pattern and all(want in (None, known) for known, want in pairs):
        return batch
    return Identity(declared=(None, *example.static_shape))(batch)


def largest(counts: Variable) -> Variable:
    """The largest in a vector that is not negative, and 0 if it is empty."""
    return Extremum((0,), "maximum")(Pad((0,))(counts, 0, 1))


def with_stand_ins(batch: Variable, taking_part: Variable) -> Variable:
    """`batch`, in which the last example that takes part stands in for those that do not.

    Work that is done on it cannot fail, hang or give a NaN for an example that skips it. The last
    is also the last of any subset that has it, so within nested branches it stays the stand-in.
    """
    last = largest(where(taking_part, iota_along(taking_part, 0), 0))
    # An empty batch has no row to read, and gets one of padding.
    row = Gather()(batch, Broadcast()(last, minimum(Dim(0)(batch), 1)))
    stand_in = Gather(checked=True)(Pad((0,))(row, 0, 1), constant(0, "int64"))
    return where(spread(taking_part, batch.ndim), batch, restore_axes(stand_in, [0]))

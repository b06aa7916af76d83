"""Keep a sum over the ranks from counting a batch that every rank has been given whole.

A graph cannot tell which batch it is called with. So a process may hold one of the two, and the
second to appear raises, unless the batches were told what to do with their remainder.
"""

from __future__ import annotations

from dataclasses import dataclass

from kroton.errors import ArgumentError


@dataclass
class _Repeats:
    has_sum: bool = False
    length: int = 0  # Of a batch that a loop of the user's own has repeated.

    def admit_sum(self) -> None:
        if self.length:
            raise _conflict(self.length)
        self.has_sum = True

    def admit_batch(self, length: int) -> None:
        if self.has_sum:
            raise _conflict(length)


def _conflict(length: int) -> ArgumentError:
    return ArgumentError(
        f"a last batch of {length} does not divide among the ranks, so each gets all of it, and "
        "`distributed.sum` would count it once for each.\n"
        '  To count it once, pass remainder="split" to Batches, and give `distributed.mean` and '
        "`distributed.grad` the share's length as their count.\n"
        '  If you sum nothing that comes from those batches, pass remainder="repeat".'
    )


repeats = _Repeats()

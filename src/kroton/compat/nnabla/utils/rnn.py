"""Batches of sequences whose lengths differ: padded to one length, or packed without gaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import functions as F
from .._variable import Variable

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
]


@dataclass(eq=False)
class PackedSequence:
    """`data` holds the first steps of all sequences, then the second: `batch_sizes` of each.

    The longest sequence comes first. If they had to be sorted for that, the indices say how.
    """

    data: Any = None
    batch_sizes: Any = None
    sorted_indices: Any = None
    unsorted_indices: Any = None


def pad_sequence(
    sequences: Sequence[Any], batch_first: bool = False, padding_value: float = 0.0
) -> Any:
    """One tensor of (time, batch, ...), or of (batch, time, ...)."""
    longest = max(x.shape[0] for x in sequences)
    padded = [
        F.pad(x, (0, longest - x.shape[0], *(0, 0) * (x.ndim - 1)), "constant", padding_value)
        for x in sequences
    ]
    return F.stack(*padded, axis=0 if batch_first else 1)


def pack_padded_sequence(
    padded_sequence: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Without `enforce_sorted`, the sequences may come in any order of length."""
    order = inverse = None
    if not enforce_sorted:
        lengths, order = F.sort(lengths, axis=0, reverse=True, with_index=True)
        inverse = F.sort(order, axis=0, only_index=True)
        padded_sequence = F.gather(padded_sequence, order, 0 if batch_first else 1)
    data, batch_sizes = F.pack_padded_sequence(padded_sequence, lengths, batch_first)
    return PackedSequence(data, batch_sizes, order, inverse)


def pack_sequence(
    sequences: Sequence[Any], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack tensors of (time, ...). A packed sequence has one layout, whatever `batch_first` is."""
    lengths = Variable.from_numpy_array(np.array([x.shape[0] for x in sequences]))
    return pack_padded_sequence(pad_sequence(sequences), lengths, False, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Any, Any]:
    """The padded sequences and their lengths, in the order that they had before packing."""
    longest = sequence.batch_sizes.shape[0]
    if total_length is not None and total_length < longest:
        raise ValueError(f"total_length is {total_length}, but a sequence has {longest} steps")
    options = batch_first, padding_value, total_length
    padded, lengths = F.pad_packed_sequence(sequence.data, sequence.batch_sizes, *options)
    if (inverse := sequence.unsorted_indices) is None:
        return padded, lengths
    return F.gather(padded, inverse, 0 if batch_first else 1), F.gather(lengths, inverse, 0)

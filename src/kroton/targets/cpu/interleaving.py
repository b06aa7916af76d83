"""Load and store lanes that lie a small stride apart, with whole vectors and shuffles.

    x[3 * i], x[3 * i + 1], x[3 * i + 2]     ->     three vectors in a row, dealt out to three

A gather or a scatter would take several cycles for each lane.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kroton.core import sizes as sz
from kroton.core.kernel.expr import Access
from kroton.targets.cpu.emitter import Pointer, Value

_WIDEST_STRIDE = 64
# For each of a group's accesses, a vector may span one more stride for every so many of its lanes.
# A store with gaps needs a mask, which only the widest vectors apply quickly.
_LANES_PER_LOADED, _LANES_PER_STORED = 2, 8


class Interleaved(NamedTuple):
    """Accesses that move by `stride` from lane to lane, and lie within one stride of each other."""

    stride: int
    phases: dict[int, Access]  # By their distance from the first.

    def is_worth_loading(self, lanes: int) -> bool:
        return self._is_dense(lanes, _LANES_PER_LOADED)

    def is_worth_storing(self, lanes: int) -> bool:
        return self._is_dense(lanes, _LANES_PER_STORED)

    def _is_dense(self, lanes: int, lanes_per_vector: int) -> bool:
        most = len(self.phases) * max(lanes // lanes_per_vector, 1)
        return lanes > 1 and abs(self.stride) <= most and self._gap < lanes

    @property
    def _gap(self) -> int:
        """The elements after the last phase. Those of the last lane may lie outside the buffer."""
        return abs(self.stride) - 1 - max(self.phases)

    def load(self, first: Pointer, lanes: int, mask: Value | None) -> dict[Access, Value]:
        """`first` is the place of phase 0 in lane 0."""
        count, places = abs(self.stride), self._places(first, lanes)
        if mask is not None:
            masks = self._masks(mask.splat(lanes), range(count - self._gap))
            vectors = [place.load(lanes, on) for place, on in zip(places, masks, strict=True)]
        else:
            vectors = [place.load(lanes) for place in places[:-1]]
            last = (places[-1] + -self._gap).load(lanes)
            vectors.append(last.shuffle(range(self._gap, self._gap + lanes)) if self._gap else last)
        dealt = _deinterleaved(vectors, self.phases)
        return {access: self._upwards(dealt[phase]) for phase, access in self.phases.items()}

    def store(self, first: Pointer, values: Mapping[Access, Value], mask: Value | None) -> None:
        ordered = {phase: self._upwards(values[access]) for phase, access in self.phases.items()}
        count, lanes = abs(self.stride), ordered[0].lanes
        vectors = _interleaved([ordered.get(phase, ordered[0]) for phase in range(count)])
        if mask is None and len(ordered) < count:
            mask = first.emitter.constant(True, "bool", lanes)
        masks = [None] * count if mask is None else self._masks(mask, ordered)
        for place, vector, on in zip(self._places(first, lanes), vectors, masks, strict=True):
            place.store(vector, on)

    def _places(self, first: Pointer, lanes: int) -> list[Pointer]:
        lowest = min(self.stride * (lanes - 1), 0)
        return [first + (lowest + number * lanes) for number in range(abs(self.stride))]

    def _upwards(self, value: Value) -> Value:
        """From the order of the lanes to that of memory, or back."""
        return value.shuffle(range(value.lanes)[::-1]) if self.stride < 0 else value

    def _masks(self, mask: Value, phases: Collection[int]) -> list[Value]:
        """For each vector in memory, which elements are of these phases and of active lanes."""
        count, lanes, mask = abs(self.stride), mask.lanes, self._upwards(mask)
        places = [i // count if i % count in phases else lanes for i in range(count * lanes)]
        off = mask.emitter.constant(False, "bool", lanes)
        return [mask.shuffle(places[i : i + lanes], off) for i in range(0, len(places), lanes)]


def interleaved_groups(accesses: Iterable[Access], axis: int) -> list[Interleaved]:
    """Those of the accesses that have a small, known stride along `axis`, other than 0 and 1."""
    alike: dict[Hashable, dict[int, Access]] = defaultdict(dict)
    for access in accesses:
        buffer, address = access
        stride, shift = address.stride(axis), sz.constant_term(address.offset)
        is_regular = not any(term.axes >> axis & 1 for term in address.computed)
        is_small = isinstance(stride, int) and abs(stride) <= _WIDEST_STRIDE
        if is_regular and is_small and stride not in (0, 1):
            alike[buffer, address - shift][shift] = access
    groups = []
    for shifted in alike.values():
        while shifted:
            lowest = min(shifted)
            stride = shifted[lowest].address.stride(axis)
            assert isinstance(stride, int)
            near = [shift for shift in sorted(shifted) if shift - lowest < abs(stride)]
            groups.append(Interleaved(stride, {s - lowest: shifted.pop(s) for s in near}))
    return groups


def _least_factor(count: int) -> int:
    return next(factor for factor in range(2, count + 1) if count % factor == 0)


def _picked(vectors: Sequence[Value], places: Sequence[int]) -> Value:
    """A vector of the elements at these places among all of `vectors`, which have its lanes."""
    lanes = len(places)
    first, *others = dict.fromkeys(place // lanes for place in places)
    result, own = vectors[first], [place % lanes for place in places]
    for other in others:
        picks = [
            lanes + p % lanes if p // lanes == other else i
            for p, i in zip(places, own, strict=True)
        ]
        result, own = result.shuffle(picks, vectors[other]), list(range(lanes))
    return result if others else result.shuffle(own)


def _deinterleaved(vectors: Sequence[Value], phases: Collection[int]) -> dict[int, Value]:
    """Each phase gets every `len(vectors)`-th element. A prime factor is split off at a time."""
    if len(vectors) == 1:
        return {0: vectors[0]}
    factor, lanes = _least_factor(len(vectors)), vectors[0].lanes
    found: dict[int, Value] = {}
    for rest in sorted({phase % factor for phase in phases}):
        places = range(rest, len(vectors) * lanes, factor)
        part = [_picked(vectors, places[i : i + lanes]) for i in range(0, len(places), lanes)]
        inner = _deinterleaved(part, [p // factor for p in phases if p % factor == rest])
        found |= {factor * phase + rest: value for phase, value in inner.items()}
    return found


def _interleaved(phases: list[Value]) -> list[Value]:
    """The inverse of `_deinterleaved`."""
    if len(phases) == 1:
        return phases
    factor, lanes = _least_factor(len(phases)), phases[0].lanes
    places = [i % factor * lanes + i // factor for i in range(factor * lanes)]
    parts = [_interleaved(phases[rest::factor]) for rest in range(factor)]
    return [
        _picked(vectors, places[i : i + lanes])
        for vectors in zip(*parts, strict=True)
        for i in range(0, len(places), lanes)
    ]

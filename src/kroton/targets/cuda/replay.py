"""Run a program: replay the graphs of earlier calls that were alike, and capture the rest."""

from __future__ import annotations

import operator
import signal
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

import kroton._executor as executor
from kroton.compiler.program.instructions import Slot
from kroton.targets.cuda.compiled import Compiled
from kroton.targets.cuda.device import DeviceArray
from kroton.targets.cuda.walk import Frame, Segment, Segments, StaleError, Walk
from kroton.targets.uses import use_codes

_MOST_RECORDED = 1 << 16  # Calls in all the graphs that one function keeps.
_resident = operator.attrgetter("resident")

Slots = dict[Slot, Any]


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect after the block."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            signal.raise_signal(signal.SIGINT)


class Replayer:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled, self._device = compiled, compiled.device
        self._uses, self._storages = use_codes(compiled.program.shared), tuple(compiled.storages)
        self._replaced = [self._storages[new.shared] for new in compiled.replaced]
        self._settled: tuple[list[Any] | None, Hashable] = None, None
        self._spare: list[Frame] = []

    def run(self, values: tuple[Any, ...]) -> list[Any] | None:
        """A stale program gives None, and has changed nothing."""
        return executor.holding(self._storages, self._uses, self._run, values)

    def _run(self, values: tuple[Any, ...]) -> list[Any] | None:
        compiled = self._compiled
        residents, places = self._settle()
        slots: Slots = dict(enumerate(values))
        slots.update(zip(compiled.resident, residents, strict=True))
        for x, storage in compiled.passed.items():
            there = storage.resident
            slots[x] = there if there and there.device is self._device else storage.value
        shapes = [slots[x].shape for x in compiled.passed_tensors]
        key = (places, *shapes, *[int(slots[x]) for x in compiled.integer_arguments])
        frame = self._spare.pop() if self._spare else Frame(self._device)
        try:
            results = self._follow(frame, key, slots)
        except StaleError:
            self._spare[:] = [frame]
            return None
        self._spare[:] = [frame]  # One that has failed is dropped, with whatever fault it holds.
        return results

    def _settle(self) -> tuple[list[Any], Hashable]:
        """Move the shared variables to the device. Also give a key for where they lie."""
        storages, device = self._compiled.resident.values(), self._device
        residents, (earlier, places) = list(map(_resident, storages)), self._settled
        if residents != earlier:
            for number, storage in enumerate(storages):
                residents[number] = storage.resident
                if not residents[number] or residents[number].device is not device:
                    residents[number] = device.uploaded(storage.value, storage.mirror)
                    storage.put_mirror(residents[number])
            # A frozenset remembers its hash.
            places = frozenset((n, x.address, x.shape) for n, x in enumerate(residents))
            self._settled = residents, places
        return residents, places

    def _follow(self, frame: Frame, key: Hashable, slots: Slots) -> list[Any]:
        if frame.recorded > _MOST_RECORDED:
            frame.forget()
        known, walk, told = frame.first_segments, None, list[Any]()
        while True:
            segment = known.get(key)
            if segment is None:
                walk = walk or self._walk_to(frame, slots, told)
                segment = walk.send(key if told else None)
                segment.graph = self._device.capture(segment.calls) if segment.calls else None
                frame.recorded += 1 + len(segment.calls)
                segment.calls = []
                if frame.recorded <= _MOST_RECORDED:
                    known[key] = segment
            if segment.is_last:
                # A host step may have fetched a variable that the device is about to overwrite.
                for x in self._compiled.overwritten if told else ():
                    self._compiled.resident[x].put_mirror(slots[x])
                return self._finish(frame, segment, slots)
            told.append(key if told else None)
            known, key = segment.following, self._act(frame, segment, slots)

    def _walk_to(self, frame: Frame, slots: Slots, told: Sequence[Any]) -> Segments:
        """A walk that has passed the segments which this call has replayed."""
        walk = Walk(self._compiled, frame, slots).segments()
        for news in told:
            walk.send(news)
        return walk

    def _act(self, frame: Frame, segment: Segment, slots: Slots) -> Hashable:
        """Run a segment, and give what the walk is to be told."""
        values = self._execute(frame, segment, slots)
        if segment.action is None:
            return tuple(map(int, values))
        slots.update(zip(segment.results, segment.action(*values), strict=True))
        made = (slots[slot] for slot in segment.results)
        return tuple(x.shape if isinstance(x, np.ndarray | DeviceArray) else None for x in made)

    def _execute(self, frame: Frame, segment: Segment, slots: Slots) -> list[Any]:
        """Give the operands. All that can run out of memory comes before the launch."""
        values, copies = [], []
        for operand, make in segment.operands:
            value = operand if isinstance(operand, DeviceArray) else slots[operand]
            if make and isinstance(value, DeviceArray):
                copies.append((make(value.shape, value.dtype), value))
                value = copies[-1][0]
            values.append(value)
        if segment.traps:
            copies.append((fault := np.empty(2, "int64"), frame.fault))
        with self._device as device:
            for x, address in segment.staged:
                device.write(address, slots[x])
            if segment.graph:
                segment.graph.launch(device.stream)
            if copies or segment.staged:
                device.fetch(copies)
        if segment.traps and fault[0]:
            raise segment.traps[fault[0] - 1].error(int(fault[1]))
        return values

    def _finish(self, frame: Frame, segment: Segment, slots: Slots) -> list[Any]:
        count, written = len(self._compiled.results), self._compiled.written_arguments
        with _uninterrupted() if self._replaced or written else nullcontext():
            values = self._execute(frame, segment, slots)
            for storage, value in zip(self._replaced, values[count:], strict=False):
                if isinstance(value, DeviceArray):
                    storage.put_mirror(self._device.uploaded(value, storage.mirror))
                else:
                    storage.put(value)
            for x, value in zip(written, values[count + len(self._replaced) :], strict=True):
                slots[x.slot][...] = value
        return [x.owner if isinstance(x, DeviceArray) else x for x in values[:count]]

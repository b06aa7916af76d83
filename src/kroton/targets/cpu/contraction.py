"""What the steps of matrix products and convolutions share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from kroton.targets.cpu.emitter import Pointer, Value
from kroton.targets.cpu.gemm import PACK_AND_MULTIPLY, PACKED_BYTES, gemm_text
from kroton.targets.cpu.kernel import SCRATCH, KernelEmitter, Routine
from kroton.targets.cpu.machine import Vectors
from kroton.targets.cpu.routine_step import RoutineStep

LEAST_ROWS = 96  # Packing B costs about as much as a few rows of the product.


def channels_last(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim), 1)


def filters_last(ndim: int) -> tuple[int, ...]:
    return (*range(1, ndim), 0)


@dataclass(eq=False, kw_only=True)
class ContractionStep(RoutineStep):
    """It runs with denormals flushed."""


class Driver(KernelEmitter):
    """Writes a kernel that fills tables of offsets and calls the GEMM routine on them."""

    def __init__(
        self, dtype: str, vectors: Vectors, routine: Callable[..., str] = gemm_text
    ) -> None:
        super().__init__()
        self.dtype = dtype
        self.routine = self.argument(Routine(routine(dtype, vectors)))
        self.room = self.address(SCRATCH, "uint8")
        self._free = self.room + PACKED_BYTES

    def table(self, count: Value | int) -> Pointer:
        """Take scratch for offsets, up to the next cache line."""
        table = self._free.to("int64")
        self._free = (table + ((count + 7) & -8)).to("uint8")
        return table

    def rest_of_scratch(self) -> Pointer:
        return self._free.to(self.dtype)

    def fill(self, table: Pointer, count: Value, stride: Value) -> Pointer:
        with self.loop(0, count) as i:
            (table + i).store(i * stride)
        return table

    def gemm(
        self,
        sizes: tuple[Value, Value, Value],
        a: tuple[Pointer, Pointer, Pointer],
        b: tuple[Pointer, Value, Value | int],
        c: tuple[Pointer, Pointer],
        accumulate: Value | int,
        packed: Pointer | None = None,
        mode: Value | int = PACK_AND_MULTIPLY,
    ) -> None:
        """See `gemm.Operands`."""
        self.run_address(self.routine, [*sizes, *a, *b, *c, accumulate, packed or self.room, mode])

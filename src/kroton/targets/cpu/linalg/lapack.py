"""Call SciPy's LAPACK by pointer, with its threads kept out of the way of ours."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kroton.core import sizes as sz
from kroton.core.sizes import Size
from kroton.targets.cpu.emitter import Cell, Emitter, Pointer, Value
from kroton.targets.cpu.foreign import POOL_PARK, CFunction, OptionalSymbol
from kroton.targets.cpu.kernel import SCRATCH, KernelEmitter
from kroton.targets.cpu.linalg.steps import MatrixStep

_MODULE = "scipy.linalg.cython_lapack"
_GET_THREADS, _SET_THREADS = (
    OptionalSymbol(_MODULE, tuple(f"{p}openblas_{verb}_num_threads" for p in ("scipy_", "")))
    for verb in ("get", "set")
)
_LINE = 16  # Elements.
_FOREVER = 1 << 62
LARGEST_INT = 2**31 - 1


@functools.cache
def _limit_text() -> str:
    """It takes OpenBLAS's getter and setter, and the most threads, or 0 to give up the limit.

    That count is the whole process's. The first kernel to come sets it, and the last restores it.
    """
    e = Emitter(3)
    get, put, most = e.parameters
    e.declare("@state = internal global [3 x i64] zeroinitializer, align 64")
    lock, users, saved = (Pointer(e, "int64", "@state") + i for i in range(3))
    is_held = Cell(e.constant(True, "bool"))
    with e.loop(0, _FOREVER, only_while=is_held):
        is_held.set(e.value("int64", 1, f"atomicrmw xchg {lock}, i64 1 acquire").differs(0))
    with e.when((most > 0) & users.load().equals(0)):
        saved.store(e.value("int32", 1, f"call i32 {e.pointer(get, 'uint8').name}()").cast("int64"))
        e.run_address(put, [saved.load().minimum(most)])
    users.store(users.load() + (most > 0).select(1, -1))
    with e.when(users.load().equals(0)):
        e.run_address(put, [saved.load()])
    e.line(f"store atomic i64 0, {lock} release, align 8")
    return e.text()


@dataclass(eq=False, kw_only=True)
class LapackStep(MatrixStep):
    """LAPACK overwrites its operands, and wants them by columns, so it works on copies."""

    def workspace(self) -> dict[str, Size]:
        """The elements of each area that one matrix needs."""
        raise NotImplementedError

    def lapack_threads(self, e: KernelEmitter) -> Value:
        return e.constant(1)

    def _offsets(self) -> list[Size]:
        counts = (sz.ceiling(count, _LINE) * _LINE for count in self.workspace().values())
        itemsize = self.operands[0].buffer.itemsize
        ours = super().scratch_bytes(1)
        return list(itertools.accumulate((count * itemsize for count in counts), initial=ours))

    def scratch_bytes(self, tile: Size) -> Size:
        return self._offsets()[-1]

    def areas(self, e: KernelEmitter) -> dict[str, Pointer]:
        start = e.address(SCRATCH, "uint8")
        pairs = zip(self.workspace(), self._offsets(), strict=False)
        return {name: (start + e.argument(offset)).to(self.dtype) for name, offset in pairs}

    @contextmanager
    def around_items(self, e: KernelEmitter) -> Iterator[None]:
        functions = [e.argument(_GET_THREADS), e.argument(_SET_THREADS)]
        most = self.lapack_threads(e)
        is_openblas = functions[0].differs(0) & functions[1].differs(0)
        with e.when(most > 1):
            e.run_address(e.argument(POOL_PARK), [])
        with e.when(is_openblas):
            e.run_routine(_limit_text(), [*functions, most])
        yield
        with e.when(is_openblas):
            e.run_routine(_limit_text(), [*functions, 0])

    def lapack(self, e: KernelEmitter, name: str, *operands: str | Value | int | Pointer) -> Value:
        """Letters and integers are passed by reference. It gives the last parameter, `info`."""

        def passed(operand: str | Value | int | Pointer) -> Pointer:
            if isinstance(operand, Pointer):
                return operand
            is_letter = isinstance(operand, str)
            value = e.align(ord(operand) if isinstance(operand, str) else operand)[0]
            place = e.array("uint8" if is_letter else "int32", 1)
            place.store(value.minimum(LARGEST_INT))
            return place

        info, prefix = passed(0), "s" if self.dtype == "float32" else "d"
        function = e.argument(CFunction(_MODULE, prefix + name))
        e.run_address(function, [*map(passed, operands), info])
        return info.load()

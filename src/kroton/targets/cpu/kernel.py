"""The calling convention of kernels: `kernel(arguments, begin, end, first_tile, fault)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from kroton.compiler.plan.steps import View
from kroton.core.constraints import Failure, TrapFailure
from kroton.core.kernel.expr import Buffer
from kroton.core.sizes import Atom, Size
from kroton.targets.cpu.emitter import Emitter, Pointer, Value
from kroton.targets.cpu.foreign import Foreign


class Routine(NamedTuple):
    """As an argument: the address of another emitted function."""

    text: str


class Numbered(NamedTuple):
    """As an argument: the number by which a kernel reports a failure."""

    failure: Failure | TrapFailure


class Register(NamedTuple):
    """As an argument: the executor's register in which the kernel leaves a symbol's value."""

    symbol: Atom
    is_reported: bool = False  # The value is only for the message of an error.


class Own:
    """As an argument: something that the step itself is given."""


SCRATCH, FAILURE_NUMBER = Own(), Own()
Argument: TypeAlias = "Size | Buffer | Routine | Foreign | Numbered | Register | Own"


class Kernel(NamedTuple):
    text: str
    arguments: list[Argument]


class KernelEmitter(Emitter):
    """Writes a kernel that does rows `begin` to `end`, and lists the arguments that it asks for."""

    def __init__(self) -> None:
        super().__init__(5)
        arguments, self.begin, self.end, self.first_tile, self.fault = self.parameters
        self._array = self.assign_on_entry(f"inttoptr {arguments} to ptr")
        self._arguments: list[Argument] = []
        self._shared: dict[Argument, Value] = {}
        self._pointers: dict[Buffer, Pointer] = {}

    def argument(self, argument: Argument) -> Value:
        """A word given at run time, even if it is known now, so that the text does not vary."""
        place = self.assign_on_entry(
            f"getelementptr i64, ptr {self._array}, i64 {len(self._arguments)}"
        )
        self._arguments.append(argument)
        return Value(self, "int64", 1, self.assign_on_entry(f"load i64, ptr {place}"))

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.constant(size)
        if size not in self._shared:
            self._shared[size] = self.argument(size)
        return self._shared[size]

    def address(self, argument: Buffer | Own, dtype: str) -> Pointer:
        name = self.assign_on_entry(f"inttoptr {self.argument(argument)} to ptr")
        return Pointer(self, dtype, name)

    def buffer(self, buffer: Buffer) -> Pointer:
        if buffer not in self._pointers:
            self._pointers[buffer] = self.address(buffer, buffer.dtype)
        return self._pointers[buffer]

    def start_of(self, view: View) -> Pointer:
        return self.address(view.buffer, view.buffer.dtype) + self.argument(view.offset)

    def run_routine(self, text: str, operands: Sequence[Value | Pointer | int]) -> None:
        self.run_address(self.argument(Routine(text)), operands)

    def run_kernel(self, kernel: Kernel, begin: Value, end: Value, scratch: Pointer) -> None:
        """Have another kernel do some rows, as a tile that is not its partition's first."""
        arguments = self.array("int64", len(kernel.arguments))
        for place, argument in enumerate(kernel.arguments):
            word = self.word(scratch) if argument is SCRATCH else self.argument(argument)
            (arguments + place).store(word)
        self.run_routine(kernel.text, [arguments, begin, end, 0, self.fault])

    def finish(self) -> Kernel:
        return Kernel(self.text(), self._arguments)

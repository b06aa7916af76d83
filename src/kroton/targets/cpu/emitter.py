"""Write one LLVM function as text, with Python operators and structured control flow."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from kroton.core.dtypes import COMPLEXES, NARROW_FLOATS, SIGNED, TABLE, complex_dtype, real_dtype
from kroton.targets.cpu.narrow_floats import narrowed, widened

Operand: TypeAlias = "Value | int | float"

BITS = {name: row.bits for name, row in TABLE.items()}
_FLOATS = {"float32": "float", "float64": "double"}
_ZERO_BYTES = 1024  # More than the widest vector.


@functools.cache
def type_name(dtype: str, lanes: int = 1) -> str:
    if dtype in COMPLEXES:
        return type_name(real_dtype(dtype), 2 * lanes)
    element = _FLOATS.get(dtype) or f"i{BITS[dtype]}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _suffix(dtype: str, lanes: int) -> str:
    element = f"{'f' if dtype in _FLOATS else 'i'}{BITS[dtype]}"
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(number: int | float, dtype: str) -> str:
    if dtype == "bool":
        return "true" if number else "false"
    if dtype in NARROW_FLOATS:
        return str(np.array(number, TABLE[dtype].storage).view("int16"))
    if dtype in _FLOATS:
        if dtype == "float32":
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex().upper()
    half = 1 << (BITS[dtype] - 1)
    return str((int(number) + half) % (2 * half) - half)


@dataclass(eq=False, slots=True)
class Value:
    """A scalar (one lane) or a vector. Operators are the machine's: `//` and `%` truncate.

    A Python number or a scalar on either side takes the other side's dtype and lanes. Narrow floats
    are held as their bits, and complex numbers with their parts interleaved. Both can be moved and
    converted, and the latter added; `core/kernel/legalization.py` leaves no other work on them.
    """

    emitter: Emitter
    dtype: str
    lanes: int
    name: str
    number: int | float | None = None  # What every lane is, if this is a constant.
    parts: tuple[Value, Value] | None = None  # That a complex value was paired from.

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOATS

    @property
    def is_signed(self) -> bool:
        return self.dtype in SIGNED

    @property
    def is_ragged(self) -> bool:
        return self.lanes.bit_count() > 1

    @property
    def interleaved(self) -> Value:
        """Complex lanes, as twice as many real ones."""
        return Value(self.emitter, real_dtype(self.dtype), 2 * self.lanes, self.name)

    @property
    def as_complex(self) -> Value:
        return Value(self.emitter, complex_dtype(self.dtype), self.lanes // 2, self.name)

    @property
    def doubled(self) -> Value:
        """A mask of complex lanes, as one of their parts. One flag serves any number of lanes."""
        return self if self.lanes == 1 else self.shuffle([i // 2 for i in range(2 * self.lanes)])

    def part(self, which: int) -> Value:
        """The real parts for 0, and the imaginary ones for 1."""
        if self.parts:
            return self.parts[which]
        return self.interleaved.shuffle(range(which, 2 * self.lanes, 2))

    def paired(self, imag: Value) -> Value:
        """The complex numbers with these real parts."""
        positions = [lane + side for lane in range(self.lanes) for side in (0, self.lanes)]
        pairs = (
            self.emitter.vector([self, imag]) if self.lanes == 1 else self.shuffle(positions, imag)
        )
        return replace(pairs.as_complex, parts=(self, imag))

    def _pick(self, floating: str, signed: str, unsigned: str) -> str:
        return (
            floating
            if real_dtype(self.dtype) in _FLOATS
            else signed
            if self.is_signed
            else unsigned
        )

    def _binary(self, opcode: str, left: Operand, right: Operand, dtype: str = "") -> Value:
        e, a, b = self.emitter, left, right
        if not (isinstance(a, Value) and isinstance(b, Value) and a.lanes == b.lanes):
            a, b = e.align(a, b)
        text = f"{opcode} {type_name(a.dtype, a.lanes)} {a.name}, {b.name}"
        return Value(e, dtype or a.dtype, a.lanes, e.assign(text))

    def _compare(self, relation: str, other: Operand) -> Value:
        opcode = self._pick("fcmp o", "icmp s", "icmp u") + relation
        return self._binary(opcode, self, other, "bool")

    def __add__(self, other: Operand) -> Value:
        return self._binary(self._pick("fadd", "add", "add"), self, other)

    def __mul__(self, other: Operand) -> Value:
        return self._binary(self._pick("fmul", "mul", "mul"), self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Value:
        return self._binary(self._pick("fsub", "sub", "sub"), self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._binary(self._pick("fsub", "sub", "sub"), other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self._binary("fdiv", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._binary("fdiv", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return self._binary("sdiv" if self.is_signed else "udiv", self, other)

    def __mod__(self, other: Operand) -> Value:
        return self._binary(self._pick("frem", "srem", "urem"), self, other)

    def __and__(self, other: Operand) -> Value:
        return self._binary("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return self._binary("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return self._binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary("ashr" if self.is_signed else "lshr", self, other)

    def __neg__(self) -> Value:
        if self.is_float:
            return self.emitter.value(self.dtype, self.lanes, f"fneg {self}")
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __lt__(self, other: Operand) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare("ge", other)

    def equals(self, other: Operand) -> Value:
        return self._binary(self._pick("fcmp oeq", "icmp eq", "icmp eq"), self, other, "bool")

    def differs(self, other: Operand) -> Value:
        """True also where either side is NaN."""
        return self._binary(self._pick("fcmp une", "icmp ne", "icmp ne"), self, other, "bool")

    def minimum(self, other: Operand) -> Value:
        """One instruction; gives `other` where either side is NaN."""
        return (self < other).select(self, other)

    def maximum(self, other: Operand) -> Value:
        """One instruction; gives `other` where either side is NaN."""
        return (self > other).select(self, other)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        a, b = self.emitter.align(if_true, if_false, lanes=self.lanes)
        mask = self.doubled if a.dtype in COMPLEXES else self
        return self.emitter.value(a.dtype, a.lanes, f"select {mask}, {a}, {b}")

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, addend)

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """Call `llvm.<name>` on operands of one type: fabs, sqrt, floor, copysign and the like."""
        operands = self.emitter.align(self, *others)
        dtype, lanes = operands[0].dtype, operands[0].lanes
        return self.emitter.call(f"llvm.{name}.{_suffix(dtype, lanes)}", dtype, lanes, operands)

    def libm(self, name: str, *others: Operand) -> Value:
        """Call the C library's `name`, one lane at a time."""
        e = self.emitter
        operands = e.align(self, *others)
        symbol = name + "f" * (self.dtype == "float32")
        return e.vector(
            [
                e.call(symbol, self.dtype, 1, [operand.lane(i) for operand in operands])
                for i in range(operands[0].lanes)
            ]
        )

    def cast(self, dtype: str) -> Value:
        """Convert as C does. A float outside the integer's range gives an arbitrary integer."""
        if dtype == self.dtype:
            return self
        if self.dtype in NARROW_FLOATS:
            return widened(self).cast(dtype)
        if dtype in NARROW_FLOATS:
            return narrowed(self, dtype)
        if dtype in COMPLEXES:
            return self.interleaved.cast(real_dtype(dtype)).as_complex
        if dtype == "bool":
            return self.differs(0)
        wider = BITS[dtype] > BITS[self.dtype]
        if dtype in _FLOATS:
            opcode = self._pick("fpext" if wider else "fptrunc", "sitofp", "uitofp")
        elif self.is_float:
            opcode = "fptoui" if dtype == "uint64" else "fptosi"
        elif BITS[dtype] == BITS[self.dtype]:
            return Value(self.emitter, dtype, self.lanes, self.name)
        else:
            opcode = self._pick("", "sext", "zext") if wider else "trunc"
        if not opcode.startswith("fpto"):
            return self._convert(opcode, dtype)
        through = "int64" if dtype == "uint32" else dtype if BITS[dtype] >= 32 else "int32"
        converted = self._convert(opcode, through)
        return self.emitter.value(through, self.lanes, f"freeze {converted}").cast(dtype)

    def bitcast(self, dtype: str) -> Value:
        return self._convert("bitcast", dtype)

    def _convert(self, opcode: str, dtype: str) -> Value:
        target = type_name(dtype, self.lanes)
        return self.emitter.value(dtype, self.lanes, f"{opcode} {self} to {target}")

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        if self.dtype in COMPLEXES:
            return self.part(0).splat(lanes).paired(self.part(1).splat(lanes))
        kind, e = type_name(self.dtype, lanes), self.emitter
        first = e.value(self.dtype, lanes, f"insertelement {kind} poison, {self}, i32 0")
        return first.shuffle([0] * lanes)

    def lane(self, position: int) -> Value:
        if self.lanes == 1:
            return self
        if self.dtype in COMPLEXES:
            return self.shuffle([position])
        return self.emitter.value(self.dtype, 1, f"extractelement {self}, i32 {position}")

    def shuffle(self, positions: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes from `self` followed by `other`."""
        if self.dtype in COMPLEXES:
            both = [2 * position + side for position in positions for side in (0, 1)]
            return self.interleaved.shuffle(both, other and other.interleaved).as_complex
        if len(positions) == 1 and other is None:
            return self.lane(positions[0])
        picks = self.emitter.constants(positions, "int32")
        text = f"shufflevector {self}, {other or self}, {picks}"
        return self.emitter.value(self.dtype, len(positions), text)

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.or.{_suffix(self.dtype, self.lanes)}"
        return self.emitter.call(name, self.dtype, 1, [self])


def transposed(vectors: list[Value]) -> list[Value]:
    """The columns of a square of vectors: its off-diagonal blocks of each size are swapped."""
    lanes = len(vectors)
    block = lanes // 2
    while block:
        low = [lanes + i - block if i & block else i for i in range(lanes)]
        high = [lanes + i if i & block else i + block for i in range(lanes)]
        for i in (i for i in range(lanes) if not i & block):
            a, b = vectors[i], vectors[i + block]
            vectors[i], vectors[i + block] = a.shuffle(low, b), a.shuffle(high, b)
        block //= 2
    return vectors


@dataclass(eq=False, slots=True)
class Pointer:
    """The address of an element or, after adding a vector, one address per lane."""

    emitter: Emitter
    dtype: str
    name: str
    lanes: int = 1

    def __str__(self) -> str:
        return f"ptr {self.name}" if self.lanes == 1 else f"<{self.lanes} x ptr> {self.name}"

    @property
    def _stored(self) -> str:
        return "uint8" if self.dtype == "bool" else self.dtype

    def __add__(self, elements: Value | int) -> Pointer:
        if isinstance(elements, int) and elements == 0:
            return self
        e = self.emitter
        offset = elements if isinstance(elements, Value) else e.constant(elements)
        name = e.assign(f"getelementptr {type_name(self._stored)}, {self}, {offset}")
        return Pointer(e, self.dtype, name, max(self.lanes, offset.lanes))

    def where(self, condition: Value, otherwise: Pointer) -> Pointer:
        name = self.emitter.assign(f"select {condition}, {self}, {otherwise}")
        return Pointer(self.emitter, self.dtype, name)

    def opaque(self) -> Pointer:
        """The same address, which LLVM will not take apart in search of induction variables.

        That search is slow where a loop has many addresses, each a sum of many terms.
        """
        return Pointer(self.emitter, self.dtype, self.emitter.assign(f"freeze {self}"), self.lanes)

    def to(self, dtype: str) -> Pointer:
        return Pointer(self.emitter, dtype, self.name, self.lanes)

    def _to_parts(self) -> Pointer:
        """Where complex numbers lie, as where their parts do."""
        e, first, lanes = self.emitter, self.to(real_dtype(self.dtype)), 2 * self.lanes
        if self.lanes == 1:
            return first
        picks = e.constants([i // 2 for i in range(lanes)], "int32")
        twice = Pointer(e, first.dtype, e.assign(f"shufflevector {self}, {self}, {picks}"), lanes)
        return twice + e.constants([0, 1] * self.lanes, "int64")

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Lanes that `mask` leaves out touch no memory and read as zero."""
        e, stored, lanes = self.emitter, self._stored, max(lanes, self.lanes)
        if stored in COMPLEXES:
            return self._to_parts().load(2 * lanes, mask and mask.doubled).as_complex
        alignment = BITS[stored] // 8
        if self.lanes == 1 and (mask is None or mask.lanes == 1):
            address = self.name
            if mask is not None:
                zeros = f"@zeros = private constant [{_ZERO_BYTES} x i8] zeroinitializer, align 64"
                e.declare(zeros)
                address = e.assign(f"select {mask}, {self}, ptr @zeros")
            text = f"load {type_name(stored, lanes)}, ptr {address}, align {alignment}"
            return e.value(stored, lanes, text).cast(self.dtype)
        aligned, zero = e.constant(alignment, "int32"), e.constant(0, stored, lanes)
        name = self._masked("load", "gather", lanes)
        loaded = e.call(name, stored, lanes, [self, aligned, self._mask(mask, lanes), zero])
        return loaded.cast(self.dtype)

    def store(self, value: Value, mask: Value | None = None) -> None:
        e = self.emitter
        if self.dtype in COMPLEXES:
            self._to_parts().store(value.cast(self.dtype).interleaved, mask and mask.doubled)
            return
        value, alignment = value.cast(self._stored), BITS[self._stored] // 8
        if self.lanes == 1 and mask is None:
            e.line(f"store {value}, {self}, align {alignment}")
            return
        name = self._masked("store", "scatter", value.lanes)
        e.run(name, [value, self, e.constant(alignment, "int32"), self._mask(mask, value.lanes)])

    def _mask(self, mask: Value | None, lanes: int) -> Value:
        return self.emitter.constant(1, "bool", lanes) if mask is None else mask.splat(lanes)

    def _masked(self, contiguous: str, scattered: str, lanes: int) -> str:
        kind = _suffix(self._stored, lanes)
        if self.lanes == 1:
            return f"llvm.masked.{contiguous}.{kind}.p0"
        return f"llvm.masked.{scattered}.{kind}.v{lanes}p0"

    def prefetch(self, level: int = 1, *, to_write: bool = False) -> None:
        hints = [self.emitter.constant(hint, "int32") for hint in (int(to_write), 4 - level, 1)]
        self.emitter.run("llvm.prefetch.p0", [self, *hints])

    def copy_from(self, source: Pointer, count: Value) -> None:
        self._fill("llvm.memcpy.p0.p0.i64", source, count)

    def clear(self, count: Value) -> None:
        self._fill("llvm.memset.p0.i64", self.emitter.constant(0, "uint8"), count)

    def _fill(self, name: str, source: Value | Pointer, count: Value) -> None:
        size, volatile = count * (BITS[self._stored] // 8), self.emitter.constant(0, "bool")
        self.emitter.run(name, [self, source, size, volatile])


class Cell:
    """A mutable local, which LLVM keeps in registers.

    Its lanes are padded to a power of two: LLVM carries others between blocks one at a time.
    """

    def __init__(self, initial: Value) -> None:
        self._like, self._padded = initial, 1 << (initial.lanes - 1).bit_length()
        self._type = type_name(initial.dtype, self._padded)
        self._slot = initial.emitter.allocate(self._type)
        self.set(initial)

    def get(self) -> Value:
        like = self._like
        value = like.emitter.value(like.dtype, self._padded, f"load {self._type}, ptr {self._slot}")
        return value.shuffle(range(like.lanes)) if like.is_ragged else value

    def set(self, value: Value) -> None:
        if value.is_ragged:
            nothing = Value(value.emitter, value.dtype, value.lanes, "poison")
            value = value.shuffle(range(self._padded), nothing)
        value.emitter.line(f"store {value}, ptr {self._slot}")


class Emitter:
    """One function, `void @NAME(i64, ...)`, whose parameters are integers and addresses."""

    PLACEHOLDER = "@NAME"

    def __init__(self, parameters: int) -> None:
        self.parameters = [Value(self, "int64", 1, f"%p{i}") for i in range(parameters)]
        self._declarations: dict[str, None] = {}
        self._subroutines: set[str] = set()
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def text(self) -> str:
        header = f"define void {self.PLACEHOLDER}({', '.join(map(str, self.parameters))}) #0 {{"
        footer = 'ret void\n}\nattributes #0 = { nounwind "no-builtins" }\n'
        return "\n".join([*self._declarations, header, *self._entry, *self._lines, footer])

    def named(self, words: Any, **pointers: str) -> Any:
        """The parameters as a named tuple. Those in `pointers` are addresses of these dtypes."""
        pairs = zip(words._fields, self.parameters, strict=True)
        return words(*(self.pointer(p, pointers[n]) if n in pointers else p for n, p in pairs))

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def declare(self, text: str) -> None:
        self._declarations[text] = None

    def assign(self, text: str) -> str:
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"{name} = {text}")
        return name

    def assign_on_entry(self, text: str) -> str:
        name = "%" + self._fresh()
        self._entry.append(f"{name} = {text}")
        return name

    def allocate(self, kind: str) -> str:
        return self.assign_on_entry(f"alloca {kind}, align 64")

    def word(self, x: Value | Pointer | int) -> Value:
        """An integer or an address, as emitted functions take them."""
        if isinstance(x, Pointer):
            return self.value("int64", 1, f"ptrtoint {x} to i64")
        return self.align(x)[0]

    def array(self, dtype: str, count: int) -> Pointer:
        """Uninitialised elements on the stack."""
        return Pointer(self, dtype, self.allocate(f"[{count} x {type_name(dtype)}]"))

    def value(self, dtype: str, lanes: int, text: str) -> Value:
        return Value(self, dtype, lanes, self.assign(text))

    def constant(self, number: int | float, dtype: str = "int64", lanes: int = 1) -> Value:
        if dtype in COMPLEXES:
            real, imag = (
                self.constant(n, real_dtype(dtype), lanes) for n in (number.real, number.imag)
            )
            pairs = self.constants([number.real, number.imag] * lanes, real.dtype)
            return replace(pairs.as_complex, parts=(real, imag))
        literal = _literal(number, dtype)
        name = literal if lanes == 1 else f"splat ({type_name(dtype)} {literal})"
        return Value(self, dtype, lanes, name, number)

    def constants(self, numbers: Sequence[int | float], dtype: str) -> Value:
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        items = ", ".join(f"{type_name(dtype)} {_literal(n, dtype)}" for n in numbers)
        return Value(self, dtype, len(numbers), f"<{items}>")

    def vector(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        if scalars[0].dtype in COMPLEXES:
            return self.vector([z.part(side) for z in scalars for side in (0, 1)]).as_complex
        whole = Value(self, scalars[0].dtype, len(scalars), "poison")
        for i, scalar in enumerate(scalars):
            text = f"insertelement {whole}, {scalar}, i32 {i}"
            whole = self.value(whole.dtype, whole.lanes, text)
        return whole

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the lanes below `count`, which must fit 32 bits."""
        return self.constants(range(lanes), "int32") < count.cast("int32")

    def align(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """Give operands one dtype and width. Numbers on their own are int64."""
        dtype = "int64"
        for operand in operands:
            if isinstance(operand, Value):
                dtype, lanes = operand.dtype, max(lanes, operand.lanes)
        return [
            x.splat(lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes)
            for x in operands
        ]

    def pointer(self, address: Value, dtype: str) -> Pointer:
        return Pointer(self, dtype, self.assign(f"inttoptr {address} to ptr"))

    def _call(self, name: str, result: str, operands: Sequence[Value | Pointer]) -> str:
        texts = [str(operand) for operand in operands]
        kinds = [text.removesuffix(f" {x.name}") for text, x in zip(texts, operands, strict=True)]
        self.declare(f"declare {result} @{name}({', '.join(kinds)})")
        return f"call {result} @{name}({', '.join(texts)})"

    def call(self, name: str, dtype: str, lanes: int, operands: Sequence[Value | Pointer]) -> Value:
        return self.value(dtype, lanes, self._call(name, type_name(dtype, lanes), operands))

    def run(self, name: str, operands: Sequence[Value | Pointer]) -> None:
        self.line(self._call(name, "void", operands))

    def _private_call(
        self, name: str, result: str, body: Callable[..., Any], operands: Sequence[Value | Pointer]
    ) -> str:
        """The function is emitted at its first call."""
        if name not in self._subroutines:
            inner = Emitter(0)
            inner._declarations, inner._subroutines = self._declarations, self._subroutines
            parameters = [
                type(x)(emitter=inner, dtype=x.dtype, lanes=x.lanes, name=f"%p{i}")
                for i, x in enumerate(operands)
            ]
            ending = f"ret {body(*parameters) or 'void'}\n}}"
            header = f"define private {result} @{name}({', '.join(map(str, parameters))}) #0 {{"
            self.declare("\n".join([header, *inner._entry, *inner._lines, ending]))
            self._subroutines.add(name)
        return f"call {result} @{name}({', '.join(map(str, operands))})"

    def subroutine(self, body: Callable[..., Value], operands: Sequence[Value]) -> Value:
        """`body(*operands)`, as a call of a private function. It has the last operand's type."""
        dtype, lanes = operands[-1].dtype, operands[-1].lanes
        name, result = f"{body.__name__}.{_suffix(dtype, lanes)}", type_name(dtype, lanes)
        return self.value(dtype, lanes, self._private_call(name, result, body, operands))

    def procedure(
        self, name: str, body: Callable[..., None], operands: Sequence[Value | Pointer | int]
    ) -> None:
        """As `subroutine`, for a body that gives no value."""
        given = [self.constant(x) if isinstance(x, int) else x for x in operands]
        self.line(self._private_call(name, "void", body, given))

    def run_address(self, address: Value, operands: Sequence[Value | Pointer | int]) -> None:
        """Call another emitted function through its address."""
        words = [str(self.word(x)) for x in operands]
        self.line(f"call void {self.pointer(address, 'uint8').name}({', '.join(words)})")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._fresh(), self._fresh()
        self.line(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.line(f"br label %{after}\n{after}:")

    @contextmanager
    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int = 1,
        *,
        only_while: Cell | None = None,
    ) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, with a positive step."""

        def goes_on(position: Value) -> Value:
            return position < stop if only_while is None else (position < stop) & only_while.get()

        (first,) = self.align(start)
        counter, body, after = Cell(first), self._fresh(), self._fresh()
        self.line(f"br {goes_on(first)}, label %{body}, label %{after}\n{body}:")
        position = counter.get()
        yield position
        following = self.value("int64", 1, f"add nsw {position}, {self.align(step)[0].name}")
        counter.set(following)
        self.line(f"br {goes_on(following)}, label %{body}, label %{after}\n{after}:")

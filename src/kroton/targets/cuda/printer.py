"""Print a launch as a CUDA C kernel. The functions that it calls are in `prelude.cuh`."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from kroton.core import sizes as sz
from kroton.core.dtypes import ALL_FLOATS
from kroton.core.kernel.combiners import Combiner, identity
from kroton.core.kernel.expr import Access, Buffer, Expr, Index
from kroton.core.kernel.nest import Nest, Trap
from kroton.core.sizes import Atom, Size
from kroton.targets.cuda.launches import Launch
from kroton.targets.cuda.parts import BLOCK, Part, Share, extent, has_totals, partials_of, team_of

NAME = "@"  # Stands for the kernel's name.
_LIGHT = 30  # Expressions in a loop that is worth unrolling.
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "rint"}
_ROUNDINGS |= {"round_away": "round"}
_LIBRARY = {
    **_ROUNDINGS,
    **{name: name for name in ("sqrt", "copysign", "hypot", "erf", "erfc", "exp", "exp2", "expm1")},
    **{name: name for name in ("log", "log2", "log10", "log1p")},
    **{f"{name}{h}": f"{name}{h}" for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{f"arc{name}{h}": f"a{name}{h}" for name in ("sin", "cos", "tan") for h in ("", "h")},
    "arctan2": "atan2",
    "gamma": "tgamma",
}
_FORMS = {
    "divide": "{} / {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "isnan": "{0} != {0}",
    "bitwise_xor": "{} ^ {}",
    "where": "{} ? {} : {}",
    "carry": "total0",
}

Positions = Mapping[int, str]  # Of the axes. One that is walked as part of the next has none.
Vectors = Sequence[Access]


class Kernel(NamedTuple):
    """It takes the fault record, the number of its first trap, and then the `arguments`."""

    text: str
    arguments: list[Buffer | Size]
    blocks: list[Size]
    traps: list[Trap]


@functools.cache
def prelude() -> str:
    return f"#define BLOCK {BLOCK}\n" + files(__package__).joinpath("prelude.cuh").read_text()


@functools.cache
def function_names() -> frozenset[str]:
    """The elementwise functions that a kernel can call."""
    return frozenset([*_FORMS, *_LIBRARY, *re.findall(r"\bop_(\w+)\(", prelude())])


def _literal(number: Any, dtype: str) -> str:
    if dtype in ALL_FLOATS and not math.isfinite(number):
        return f"{dtype}(__longlong_as_double({np.float64(number).view('int64')}LL))"
    if dtype in ALL_FLOATS:
        return f"{dtype}({float(number)!r})"
    return f"{dtype}({int(number) if abs(number) < 2**31 else f'{int(number) % 2**64}ULL'})"


def _converted(text: str, source: str, dtype: str) -> str:
    """A float outside a narrow integer's range wraps, as it does on the CPU."""
    if source in ALL_FLOATS and dtype in ("int8", "uint8", "int16", "uint16", "uint32"):
        text = f"int64({text})"
    return text if source == dtype else f"{dtype}({text})"


def _counters(nest: Nest, reduced: bool) -> list[tuple[int, Size]]:
    """The kept or the reduced axes. Of those that can be walked as one, the last stands for all."""
    counters: list[tuple[int, Size]] = []
    for axis, size in enumerate(nest.sizes):
        if nest.is_reduced(axis) == reduced:
            joined = axis and nest.joins_next[axis - 1]
            counters.append((axis, counters.pop()[1] * size if joined else size))
    return counters


def _needs_sound_indices(nest: Nest) -> bool:
    """Whether it may take an address from memory, which a failed check leaves unsafe."""
    loads_integers = any(load.dtype == "int64" for load in nest.loads)
    return loads_integers and any(index.computed for index in nest.indices)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.parameters: dict[Buffer | Size, str] = {}
        self.traps: list[Trap] = []
        self._depth = 1
        self._done: Atom | None = None  # The symbol that the kernel's own loop counts.
        self._values: dict[Expr, str] = {}

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def scope(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def _parameter(self, item: Buffer | Size) -> str:
        letter = "p" if isinstance(item, Buffer) else "n"
        return self.parameters.setdefault(item, f"{letter}{len(self.parameters)}")

    def size(self, size: Size) -> str:
        if isinstance(size, int):
            return f"{size}LL" if size > -(2**63) else _literal(size, "int64")
        if self._done not in size.symbols:
            return self._parameter(size)
        terms = []
        for monomial, scale in size.terms:
            factor = scale * sz.product(atom.size for atom in monomial if atom is not self._done)
            terms.append(self.size(factor) + " * done" * monomial.count(self._done))
        return f"({' + '.join(terms)})"

    def _index(self, index: Index, at: Positions) -> str:
        terms = [self.size(index.offset)] if index.offset != 0 else []
        for term, stride in index.terms:
            if value := self._values[term] if isinstance(term, Expr) else at.get(term):
                terms.append(value if stride == 1 else f"{value} * {self.size(stride)}")
        return " + ".join(terms) or "0"

    def _place(self, access: Access, at: Positions) -> str:
        return f"{self._parameter(access.buffer)}[{self._index(access.address, at)}]"

    def _expression(self, expr: Expr, at: Positions) -> str:
        args = [self._values[arg] for arg in expr.args]
        match expr.op:
            case "constant":
                return _literal(expr.number, expr.dtype)
            case "index":
                return self._index(expr.payload, at)
            case "load":
                place = self._place(expr.payload, at)
                return f"{args[0]} ? {place} : {expr.dtype}(0)" if args else place
            case "cast":
                return _converted(args[0], expr.args[0].dtype, expr.dtype)
            case name if name in _FORMS:
                return _FORMS[name].format(*args)
            case name if name in _ROUNDINGS and expr.dtype not in ALL_FLOATS:
                return args[0]
        return f"{_LIBRARY.get(expr.op, f'op_{expr.op}')}({', '.join(args)})"

    def _function(self, combiner: Combiner, dtype: str) -> str:
        if isinstance(combiner, str):
            return f"op_{combiner}"
        outer, self._values, lines = self._values, combiner.given("left", "right"), []
        for number, expr in enumerate(combiner.steps):
            lines.append(f"const {expr.dtype} c{number} = {self._expression(expr, {})};")
            self._values[expr] = f"c{number}"
        result, self._values = self._values[combiner.value], outer
        return f"[]({dtype} left, {dtype} right) {{ {' '.join(lines)} return {result}; }}"

    def _locate(self, counter: str, axes: list[tuple[int, Size]]) -> dict[int, str]:
        for axis, size in reversed(axes[1:]):
            n = self.size(size)
            self.line(
                f"const int64 q{axis} = op_quotient({counter}, {n}), "
                f"i{axis} = {counter} - q{axis} * {n};"
            )
            counter = f"q{axis}"
        return {axis: f"i{axis}" if n else counter for n, (axis, _) in enumerate(axes)}

    def _point(self, nest: Nest, at: Positions, fours: Mapping[Access, str] | None = None) -> None:
        """All is read before anything is written. `fours` names accesses held in registers."""
        values, fours = self._values, fours or {}
        for number, expr in enumerate(nest.expressions):
            held = expr.op == "load" and not expr.args and expr.payload in fours
            text = f"{fours[expr.payload]}.at[lane]" if held else self._expression(expr, at)
            values[expr] = f"v{number}"
            self.line(f"const {expr.dtype} v{number} = {text};")
        if nest.only_if:
            self.line(f"if (!{values[nest.only_if]}) continue;")
        if nest.trap:
            condition, reported = (values[expr] for expr in nest.trap[:2])
            self.line(f"if ({condition}) report(fault, trap + {len(self.traps)}, {reported});")
            self.traps.append(nest.trap)
        for number, (access, expr, combiner, accumulate, start, _) in enumerate(nest.stores):
            if combiner and not nest.ordered:
                combine = self._function(combiner, expr.dtype)
                self.line(f"total{number} = {combine}(total{number}, {values[expr]});")
                continue
            if start:
                self.line(f"total{number} = {values[expr]};")
            place = f"{fours[access]}.at[lane]" if access in fours else self._place(access, at)
            value = _converted(values[expr], expr.dtype, access.buffer.dtype)
            if nest.ordered and (combiner or accumulate == "add"):
                self.line(f"{'atomicMax' if combiner else 'atomic_add'}(&{place}, {value});")
            elif nest.ordered and accumulate:
                combine = f"[]({expr.dtype} a, {expr.dtype} b) {{ return op_{accumulate}(a, b); }}"
                self.line(f"atomic_update(&{place}, {value}, {combine});")
            else:
                value = f"op_{accumulate}({place}, {value})" if accumulate else value
                self.line(f"{place} = {value};")

    def _four_at_a_time(self, share: Share, *bounds: str) -> list[Access]:
        """The accesses that can be vectors. If any can, `in_fours` says whether they are aligned.

        Every buffer starts on a boundary of 16 bytes.
        """
        nest, totals = share.nest, has_totals(share.nest)
        if not share.in_fours or (totals and team_of(nest) != "along_rows"):
            return []
        *outer, (axis, length) = _counters(nest, False) + _counters(nest, True)

        def steps(access: Access) -> list[Size]:
            return [length, access.address.offset, *(access.address.stride(a) for a, _ in outer)]

        def fits(access: Access) -> bool:
            aligned = all(size % 4 == 0 for size in steps(access) if isinstance(size, int))
            return aligned and access.address.stride(axis) == 1 and not access.address.computed

        written = [store.access for store in nest.stores if not store.combiner]
        special = nest.trap or nest.ordered or nest.only_if
        if special or any(store.accumulate for store in nest.stores) or not all(map(fits, written)):
            return []
        read = filter(fits, (load.payload for load in nest.loads if not load.args))
        accesses = list(dict.fromkeys([*read, *written]))
        if accesses:
            sizes = dict.fromkeys(size for access in accesses for size in steps(access))
            words = [*bounds, *(self.size(size) for size in sizes if not isinstance(size, int))]
            self.line(f"const bool in_fours = (({' | '.join(words)}) & 3) == 0;")
        return accesses

    def _four_points(self, nest: Nest, at: dict[int, str], axis: int, vectors: Vectors) -> None:
        fours = {access: f"four{number}" for number, access in enumerate(vectors)}
        read = {load.payload for load in nest.loads if not load.args}
        for access, name in fours.items():
            loaded = f" = load_four(&{self._place(access, at)})" if access in read else ""
            self.line(f"Four<{access.buffer.dtype}> {name}{loaded};")
        self.line("#pragma unroll")
        with self.scope("for (int lane = 0; lane < 4; lane++)"):
            self._point(nest, at | {axis: f"({at[axis]} + lane)"}, fours)
        for access in dict.fromkeys(store.access for store in nest.stores if not store.combiner):
            self.line(f"store_four(&{self._place(access, at)}, {fours[access]});")

    def _sweep(self, nest: Nest, outer: dict[int, str], vectors: Vectors) -> None:
        """This thread's points: of the reduced axes if there are totals, or else of all."""
        totals = has_totals(nest)
        counter, axes = "r" if totals else "k", _counters(nest, totals)
        head = (
            "for (int64 r = begin + {0}team.r; r < end; r += {0}team.count)"
            if totals
            else "for (int64 k = first + {0}threadIdx.x; k < last; k += {0}BLOCK)"
        )
        if vectors:
            with self.scope("if (in_fours)"):
                self.line("#pragma unroll 1")
                with self.scope(head.format("4 * ")):
                    at = outer | self._locate(counter, axes)
                    self._four_points(nest, at, axes[-1][0], vectors)
        with self.scope("else") if vectors else nullcontext():
            if totals:
                self.line(f"#pragma unroll {4 if len(nest.expressions) <= _LIGHT else 1}")
            with self.scope(head.format("")):
                self._point(nest, outer | self._locate(counter, axes))

    def _reduce(self, share: Share) -> None:
        nest, team, terms = share.nest, team_of(share.nest), self.size(extent(share.nest, True))
        if partials_of(nest):
            run = self.size(share.terms)
            self.line(f"const int64 begin = partition * {run};")
            self.line(f"const int64 end = op_minimum(begin + {run}, {terms});")
        else:
            self.line(f"const int64 begin = 0, end = {terms};")
        vectors = self._four_at_a_time(share, "begin", "end")
        steps = "(end - begin) / (in_fours ? 4 : 1)" if vectors else "end - begin"
        sizes = "" if team == "alone" else f"last - first, {steps}"
        self.line(f"const Team team = {team}({sizes});")
        with self.scope("for (int64 base = first; base < last; base += team.width)"):
            self.line("const int64 k = base + team.k;")
            at = self._locate("k", _counters(nest, False))
            for number, (_, value, combiner, _, start, _) in enumerate(nest.stores):
                if combiner or start:
                    first = start.number if start else identity(combiner or "add", value.dtype)
                    self.line(f"{value.dtype} total{number} = {_literal(first, value.dtype)};")
            with self.scope("if (k < last)"):
                self._sweep(nest, at, vectors)
            for number, ((buffer, address), value, combiner, *_) in enumerate(nest.stores):
                if combiner is None:
                    continue
                total, kind = f"total{number}", value.dtype
                if team != "alone":
                    call = f"{self._function(combiner, kind)}(a, b)"
                    combine = f"[]({kind} a, {kind} b) {{ return {call}; }}"
                    self.line(f"{total} = team_total({total}, team, scratch, {combine});")
                index = self._index(address, at)
                if buffer.role == "partial":
                    index += f" + partition * {self.size(buffer.elements)}"
                store = (
                    f"{self._parameter(buffer)}[{index}] = {_converted(total, kind, buffer.dtype)};"
                )
                self.line(f"if (k < last && team.r == 0) {store}")

    def _share(self, share: Share) -> None:
        nest, run, number = share.nest, self.size(share.results), "block"
        if partials_of(nest):
            self.line(f"const int64 partition = op_quotient(block, {self.size(share.runs)});")
            number = f"(block - partition * {self.size(share.runs)})"
        results = self.size(extent(nest, False))
        self.line(f"const int64 first = {number} * {run};")
        self.line(f"const int64 last = op_minimum(first + {run}, {results});")
        if has_totals(nest):
            self._reduce(share)
        else:
            self._sweep(nest, {}, self._four_at_a_time(share, "first", "last"))

    def part(self, part: Part) -> None:
        loop, self._done = part.loop, part.loop.done if part.loop else None
        head = f"for (int64 done = 0; done < {self.size(loop.count)}; done++)" if loop else ""
        sound = False  # No check can have failed since the last test.
        with self.scope(head) if loop else nullcontext():
            for number, share in enumerate(part.shares):
                if not sound and (share.commits or _needs_sound_indices(share.nest)):
                    self.line("if (has_failed(fault)) return;")
                    sound = True
                elif number or loop:
                    self.line("__syncthreads();")
                sound = sound and share.nest.trap is None
                with self.scope():
                    self._share(share)


def print_kernel(launch: Launch) -> Kernel:
    printer = _Printer()
    printer.line("__shared__ uint64 scratch[BLOCK];")
    printer.line("int64 block = blockIdx.x;")
    for part in launch.parts[:-1]:
        with printer.scope(f"if (block < {printer.size(part.blocks)})"):
            printer.part(part)
            printer.line("return;")
        printer.line(f"block -= {printer.size(part.blocks)};")
    printer.part(launch.parts[-1])

    def declared(item: Buffer | Size, name: str) -> str:
        if not isinstance(item, Buffer):
            return f"int64 {name}"
        # A written buffer is never restricted: its loads could then move across barriers.
        written = item in launch.writes
        return f"{item.dtype} *{name}" if written else f"const {item.dtype} *__restrict__ {name}"

    parameters = ["int64 *fault", "int64 trap", *(declared(*p) for p in printer.parameters.items())]
    head = f'extern "C" __global__ void __launch_bounds__({BLOCK}) {NAME}({", ".join(parameters)})'
    text = "\n".join([f"{head} {{", *printer.lines, "}\n"])
    return Kernel(text, list(printer.parameters), [p.blocks for p in launch.parts], printer.traps)

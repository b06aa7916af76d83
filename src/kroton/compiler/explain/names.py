"""Short names for what an explanation mentions. They depend only on the order of mention."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kroton.compiler.pipeline import Levels
from kroton.compiler.plan.steps import Step, touched_by
from kroton.compiler.program.instructions import Bind
from kroton.core import sizes as sz
from kroton.core.kernel.expr import Buffer
from kroton.core.labels import distinct_labels, literal_text, type_text
from kroton.core.op import size_of
from kroton.core.scopes import Entry, Exit, Loop
from kroton.core.sizes import Atom, Size
from kroton.core.variable import Constant, Origin, Variable
from kroton.errors import printable

_LONGEST_INLINE_SIZE = 28  # Characters. A longer one gets a name, so that text never multiplies.
_FUNCTIONS = {"minimum": "min", "maximum": "max"}


def _is_size(x: Variable) -> bool:
    return x.owner is not None and not x.operands and size_of(x) is not sz.UNKNOWN


class Names:
    def __init__(self, levels: Levels, declared_inputs: Sequence[Variable]) -> None:
        graph, plan = self.graph, self.plan = levels.graph, levels.plan
        self.estimate = levels.estimate.unguarded
        users = {**graph.shared, **dict(zip(graph.inputs, declared_inputs, strict=True))}
        self.bodies: dict[Loop | None, list[Variable]] = defaultdict(list)
        for x in graph.live.variables:
            if not (isinstance(x, Constant) or isinstance(x.producer, Entry) or _is_size(x)):
                self.bodies[graph.scope(x).loop].append(x)
        listed = (y for x in self._in_order(None) for y in (x.owner.outputs if x.owner else [x]))
        self._labels = distinct_labels({x: users.get(x, x).name for x in listed})
        self.loops = {loop: f"loop {number}" for number, loop in enumerate(plan.loops)}
        self.regions = {region: f"region {number}" for number, region in enumerate(plan.regions)}
        steps = [step for region in plan.regions for step in region.steps]
        self.steps: dict[Step, int] = {step: number for number, step in enumerate(steps)}
        written = [buffer for step in steps for buffer in step.writes]
        made = [buffer for buffer in (*written, *touched_by(steps)) if buffer.role != "given"]
        self._scratch = {region.scratch for region in plan.regions}
        self.buffers = {buffer: f"b{number}" for number, buffer in enumerate(dict.fromkeys(made))}
        self._given = {buffer: x for x, buffer in plan.given.items()}
        self._given |= {each.source: each.shared for each in plan.prepacked.packings.values()}
        self._axes = {
            symbol: (bind.buffer, axis)
            for bind in levels.program.code
            if isinstance(bind, Bind) and bind.buffer
            for axis, symbols in enumerate(bind.axes)
            for symbol in symbols
        }
        self._atoms: dict[Atom, str] = {}
        self._definitions: dict[Atom, str | None] = {}  # None stands for a symbol.
        self._origins: dict[Origin, None] = {}

    def _in_order(self, loop: Loop | None) -> Iterator[Variable]:
        """A loop's values come together at its exit, after all that they need from outside."""
        for x in self.bodies[loop]:
            yield from self._in_order(x.producer.loop) if isinstance(x.producer, Exit) else [x]

    def value(self, x: Variable) -> str:
        if _is_size(x):
            return self.size(size_of(x))
        return literal_text(x) if isinstance(x, Constant) else self._labels.get(x, "?")

    def type(self, x: Variable) -> str:
        return type_text(x, self.size)

    def buffer(self, buffer: Buffer) -> str:
        x = self._given.get(buffer)
        if x is None:
            return self.buffers.get(buffer, "scratch" if buffer in self._scratch else "unused")
        return "constant" if isinstance(x, Constant) and not x.name else self.value(x)

    def _name(self, atom: Atom, definition: str | None) -> str:
        self._definitions[atom] = definition
        return f"n{len(self._definitions) - 1}"

    def size(self, size: Size) -> str:
        for atom in sz.atoms_in_order(size, self._atoms):
            if atom.kind == "symbol":
                self._atoms[atom] = self._name(atom, None)
                continue
            operands = list(map(self._polynomial, atom.arguments))
            text = f"{_FUNCTIONS.get(atom.kind, atom.kind)}({', '.join(operands)})"
            if atom.kind == "quotient":
                text = f"({' // '.join(f'({x})' if ' ' in x else x for x in operands)})"
            self._atoms[atom] = (
                text if len(text) <= _LONGEST_INLINE_SIZE else self._name(atom, text)
            )
        return self._polynomial(size)

    def _polynomial(self, size: Size) -> str:
        terms = []
        for monomial, coefficient in sz.terms_of(size):
            factors = sorted(self._atoms[atom] for atom in monomial)
            scale = [str(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
            terms.append(
                (not factors, factors, "-" * (coefficient < 0) + "*".join(scale + factors))
            )
        return " + ".join(text for *_, text in sorted(terms)).replace("+ -", "- ") or "0"

    def likely(self, size: Size) -> str:
        return str(size) if isinstance(size, int) else f"~{self.estimate(size)}"

    def lines(self, origins: Iterable[Origin]) -> str:
        """A comment with these lines of the user's program, if there are any."""
        known = dict.fromkeys(origin for origin in origins if origin.line)
        self._origins.update(known)
        return "  # " + " ".join(map(_short, known)) if known else ""

    def _meaning(self, symbol: Atom) -> str:
        prepacked = self.plan.prepacked
        if symbol in (prepacked.changed, prepacked.unsettled):
            since = "the last call" if symbol is prepacked.changed else "they were packed"
            return f"whether the weights may have changed since {since}"
        if missing := [b for b, packing in prepacked.packings.items() if packing.missing is symbol]:
            return f"whether {self.buffer(missing[0])} has yet to be made"
        if parts := [buffer for buffer, count in self.plan.partials.items() if count is symbol]:
            return f"the number of partial results in {', '.join(map(self.buffer, parts))}"
        if any(
            stages.advanced == symbol.size for stages in self.plan.loops.values() if stages.stop
        ):
            return "the steps that a loop's kernel has done"
        if symbol in self.plan.strides:
            argument, along = self.plan.strides[symbol]
            return f"the stride of {self.value(argument)} along axis {along}"
        if symbol in self.graph.integers:
            return f"the value of {self.value(self.graph.integers[symbol])}"
        if symbol not in self.graph.bindings:
            if symbol in self._axes:
                buffer, position = self._axes[symbol]
                return f"{self.buffer(buffer)}.shape[{position}]"
            return "a size that the program compares with another"
        x, axis = self.graph.bindings[symbol]
        if isinstance(x.producer, Entry):
            return f"the steps done in {self.loops[x.producer.loop]}"
        if isinstance(x.producer, Exit):
            return f"a size that {self.loops[x.producer.loop]} finds"
        source = (
            f"the value of {self.value(x)}" if axis is None else f"{self.value(x)}.shape[{axis}]"
        )
        return f"{source}, planned for {self.estimate(symbol.size)}"

    def size_lines(self) -> Iterator[str]:
        for atom, definition in self._definitions.items():
            yield f"{self._atoms[atom]} = {definition or self._meaning(atom)}"

    def source_lines(self) -> Iterator[str]:
        for origin in sorted(self._origins):
            source = str(origin).removeprefix(f"{origin.file}:{origin.line}")
            yield _short(origin) + printable(source)


def _short(origin: Origin) -> str:
    return printable(f"{os.path.basename(origin.file)}:{origin.line}")

"""Write a loop nest as a few lines of pseudocode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from kroton.compiler.explain.names import Names
from kroton.core.kernel.expr import Access, Expr, Index
from kroton.core.kernel.nest import Nest
from kroton.core.labels import INFIX

_LONGEST_INLINE = 48  # Characters.


class _Printer:
    def __init__(self, names: Names) -> None:
        self.names, self.texts = names, dict[Expr, str]()

    def index(self, index: Index) -> str:
        terms = []
        for term, stride in index.terms:
            factor, scale = f"i{term}" if isinstance(term, int) else self.texts[term], ""
            if stride != 1:
                scale = self.names.size(stride)
                scale = f"({scale})*" if " " in scale else f"{scale}*"
            terms.append(scale + factor)
        terms += [self.names.size(index.offset)] * (index.offset != 0 or not terms)
        return " + ".join(terms).replace("+ -", "- ")

    def access(self, access: Access) -> str:
        return f"{self.names.buffer(access.buffer)}[{self.index(access.address)}]"

    def expression(self, expr: Expr) -> str:
        operands = [self.texts[operand] for operand in expr.args]
        match expr.op:
            case "constant":
                return f"{expr.number:.7g}" if isinstance(expr.number, float) else str(expr.number)
            case "index":
                return f"({self.index(expr.payload)})"
            case "load":
                load = self.access(expr.payload)
                return f"({load} if {operands[0]})" if operands else load
            case "carry":
                return "previous"
            case "cast":
                return f"{expr.dtype}({operands[0]})"
            case name if name in INFIX:
                return f"({operands[0]} {INFIX[name]} {operands[1]})"
        return f"{expr.op}({', '.join(operands)})"


def _loop_header(nest: Nest, names: Names) -> str:
    axes = []
    for axis, size in enumerate(nest.sizes):
        notes = ["reduced"] * nest.is_reduced(axis) + ["lanes"] * (axis == nest.lane_axis)
        axes.append(f"i{axis} < {names.size(size)}" + f" ({', '.join(notes)})" * bool(notes))
    return f"for {', '.join(axes)}:" if axes else "once:"


def nest_lines(nest: Nest, names: Names) -> Iterator[str]:
    yield _loop_header(nest, names)
    printer, temporaries = _Printer(names), 0
    uses = Counter(child for expr in nest.expressions for child in expr.children)
    uses.update(store.value for store in nest.stores)
    for expr in nest.expressions:
        text = printer.expression(expr)
        if (uses[expr] > 1 and expr.op != "constant") or len(text) > _LONGEST_INLINE:
            yield f"  t{temporaries} = {text}"
            text, temporaries = f"t{temporaries}", temporaries + 1
        printer.texts[expr] = text
    if nest.trap:
        yield f"  fail if {printer.texts[nest.trap.condition]}"
    condition = f" if {printer.texts[nest.only_if]}" if nest.only_if else ""
    for store in nest.stores:
        how = str(store.accumulate or store.combiner or "")
        operator = f"{INFIX.get(how, how)}="
        yield f"  {printer.access(store.access)} {operator} {printer.texts[store.value]}{condition}"

"""Graphs as text. Each node appears once, so the text grows no faster than the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TextIO

from kroton.core.labels import INFIX, distinct_labels, literal_text, type_text
from kroton.core.shared import SharedVariable
from kroton.core.traversal import ancestors
from kroton.core.trees import flatten
from kroton.core.variable import Apply, Constant, Variable
from kroton.errors import printable
from kroton.ops.cloning import require_variables
from kroton.ops.elemwise import Elemwise
from kroton.ops.views import Dim, DimShuffle
from kroton.runtime.function import Function

_PREFIX = {"negative": "-", "invert": "~"}


def _printed_variables(thing: Any) -> tuple[list[Variable], set[Variable]]:
    """The results to print, and the roots that stand for shared variables in compiled graphs."""
    variables: list[Variable] = []
    stored: set[Variable] = set()
    for leaf in flatten(thing).leaves:
        if isinstance(leaf, Function):
            variables += [*leaf.graph.outputs, *leaf.graph.updates.values()]
            stored.update(leaf.graph.shared)
        else:
            variables += leaf.outputs if isinstance(leaf, Apply) else [leaf]
    require_variables(variables, "things to print, other than functions,")
    return variables, stored


def _listing(outputs: Sequence[Variable], stored: set[Variable]) -> Iterator[str]:
    order = ancestors(outputs)
    with_siblings = (y for x in order for y in (x.owner.outputs if x.owner else [x]))
    labels = distinct_labels({x: x.name for x in with_siblings if not isinstance(x, Constant)})
    labels.update((x, literal_text(x)) for x in order if isinstance(x, Constant))
    listed = set()
    for x in order:
        if x.owner is None and not isinstance(x, Constant):
            kind = "shared" if isinstance(x, SharedVariable) or x in stored else "input"
            yield f"{kind} {labels[x]}: {type_text(x)}"
    for x in order:
        if x.owner is not None and x.owner not in listed:
            listed.add(x.owner)
            results = ", ".join(f"{labels[y]}: {type_text(y)}" for y in x.owner.outputs)
            operands = ", ".join(labels[operand] for operand in x.operands)
            yield f"{results} = {printable(x.owner.op)}({operands})"
    yield f"return {', '.join(labels[x] for x in outputs)}".rstrip()


def debugprint(thing: Any, *, file: TextIO | Literal["str"] | None = None) -> str | None:
    """Print a variable, a node, a function or nested ones, one operation to a line.

    A function is shown as it is after rewriting, and returns its updates after its outputs.
    The text goes to `file`, or is returned if that is "str".

    >>> x = kt.vector("x")
    >>> debugprint(kt.exp(x) * 2)
    input x: float32[?]
    %0: float32[?] = exp(x)
    %1: float32[?] = multiply(%0, 2.0)
    return %1
    """
    text = "\n".join(_listing(*_printed_variables(thing))) + "\n"
    if file == "str":
        return text
    print(text, end="", file=file)
    return None


def _parts(x: Variable) -> list[Variable | str]:
    """One level of the formula of `x`."""
    op, operands = x.producer, x.operands
    name = op.scalar.name if isinstance(op, Elemwise) else None
    if name in INFIX:
        return ["(", operands[0], f" {INFIX[name]} ", operands[1], ")"]
    if name in _PREFIX:
        return [f"({_PREFIX[name]}", operands[0], ")"]
    if isinstance(op, Dim):
        return [operands[0], f".shape[{op.axis}]"]
    if isinstance(op, DimShuffle):
        rank = operands[0].ndim
        if op.order == (*[None] * (x.ndim - rank), *range(rank)):  # Broadcasting implies it.
            return [operands[0]]
    separated = [part for operand in operands for part in (", ", operand)][1:]
    which = f"[{x.index}]" if x.owner and len(x.owner.outputs) > 1 else ""
    return [f"{printable(op)}(", *separated, f"){which}"]


def _formula(x: Variable, labels: dict[Variable, str]) -> str:
    words, pending = [], _parts(x)[::-1]
    while pending:
        part = pending.pop()
        if isinstance(part, str) or part in labels:
            words.append(part if isinstance(part, str) else labels[part])
        else:
            pending += _parts(part)[::-1]
    return "".join(words)


def pprint(x: Variable) -> str:
    """The formula of `x`, in infix notation. A part that is used twice is defined underneath.

    >>> x = kt.scalar("x")
    >>> y = kt.tanh(x + 1)
    >>> print(pprint(y * y - x))
    ((%0 * %0) - x)
      where %0 = tanh((x + 1.0))
    """
    require_variables([x], "things to print")
    order = ancestors([x])
    uses = Counter(operand for y in order for operand in y.operands)
    labelled = [y for y in order if not isinstance(y, Constant) and (not y.owner or uses[y] > 1)]
    labels = distinct_labels({y: y.name for y in labelled})
    labels.update((y, literal_text(y)) for y in order if isinstance(y, Constant))
    parts = [f"  where {labels[y]} = {_formula(y, labels)}" for y in labelled if y.owner]
    return "\n".join([_formula(x, labels) if x.owner else labels[x], *parts])

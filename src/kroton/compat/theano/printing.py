"""Graphs as text and pictures, in kroton's notation."""

from __future__ import annotations

import hashlib
import itertools
import os
import shutil
import string
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from kroton import Function, Print, Variable, debug
from kroton.extend.graph import ancestors, blank_like, copy_node, flatten, require_variables

from .configdefaults import config

pydot_imported = shutil.which("dot") is not None  # Programs test it before they draw.


def _results(obj: Any) -> list[Variable]:
    """Of nested variables, nodes, graphs and functions."""
    results = []
    for leaf in flatten(obj).leaves:
        leaf = leaf.graph if isinstance(leaf, Function) else leaf
        own = [leaf] if isinstance(leaf, Variable) else getattr(leaf, "outputs", [leaf])
        results += [*own, *({} if own == [leaf] else getattr(leaf, "updates", {})).values()]
    require_variables(results, "things to print")
    return results


def _cut(outputs: list[Variable], labels: dict[Variable, str]) -> list[Variable]:
    """A copy in which the labelled variables are inputs, with their labels for names."""
    copies = {x: blank_like(x) for x in labels}
    for x, blank in copies.items():
        blank.name, blank.sizes = labels[x], x.sizes
    for x in ancestors(outputs, labels):
        if x.owner and x not in copies:
            copied = copy_node(x.owner, [copies.get(operand, operand) for operand in x.operands])
            for old, new in zip(x.owner.outputs, copied, strict=True):
                copies.setdefault(old, new)
    return [copies.get(y, y) for y in outputs]


def debugprint(
    obj: Any,
    depth: int = -1,
    print_type: bool = False,
    file: Any = None,
    ids: str = "CHAR",
    stop_on_name: bool = False,
    done: Any = None,
    print_storage: bool = False,
    print_clients: bool = False,
    used_ids: Any = None,
) -> str | None:
    """Types are always shown, and variables without names are always numbered.

    What lies `depth` operations from the results, or has a name to stop on, is shown as an input.
    """
    if depth < 0 and not stop_on_name and not hasattr(obj, "apply_nodes"):
        return debug.debugprint(obj, file=file)
    outputs = _results(obj)
    distance, ends = dict.fromkeys(outputs, 0), {}
    for x in (reached := list(distance)):
        if x.owner and (distance[x] == depth or (stop_on_name and x.name and distance[x])):
            ends[x] = x.name or "..."
            continue
        for operand in x.operands:
            if operand not in distance:
                distance[operand] = distance[x] + 1
                reached.append(operand)
    return debug.debugprint(_cut(outputs, ends), file=file)


class FunctionPrinter:
    """Prints `name(operands)`, with a name for each output."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def process(self, output: Any, pstate: Any) -> str:
        operands = (pstate.pprinter.process(x, pstate) for x in output.operands)
        return f"{self.names[output.index]}({', '.join(operands)})"


class OperatorPrinter:
    """Prints an infix or prefix operator, always within parentheses."""

    def __init__(self, operator: str, precedence: int, assoc: str = "left") -> None:
        self.operator = operator

    def process(self, output: Any, pstate: Any) -> str:
        operands = [pstate.pprinter.process(x, pstate) for x in output.operands]
        prefix = self.operator if len(operands) == 1 else ""
        return f"({prefix}{f' {self.operator} '.join(operands)})"


class PPrinter:
    """Gives a variable's formula. `assign` sets how an operation is written."""

    def __init__(self) -> None:
        self.printers: list[tuple[Callable[..., Any], Any]] = []

    def assign(self, condition: Any, printer: Any) -> None:
        """`condition` is an operation, or a function of a state and a variable."""
        is_op = hasattr(condition, "make_node")
        test = (lambda pstate, x: x.owner and x.owner.op == condition) if is_op else condition
        self.printers.insert(0, (test, printer))

    def process(self, r: Variable, pstate: Any = None) -> str:
        if not self.printers or not isinstance(r, Variable):
            return debug.pprint(r)
        state = pstate or SimpleNamespace(pprinter=self, texts={})
        for x in ancestors([r], state.texts):
            printer = next((printer for test, printer in self.printers if test(state, x)), None)
            if printer and x not in state.texts:
                state.texts[x] = printer.process(x, state)
        return debug.pprint(*_cut([r], state.texts))

    def __call__(self, r: Variable) -> str:
        return self.process(r)

    def clone(self) -> PPrinter:
        twin = PPrinter()
        twin.printers = list(self.printers)
        return twin


pp = pprint = PPrinter()


def pydotprint(
    fct: Any,
    outfile: Any = None,
    compact: bool = True,
    format: str = "png",
    *styles: Any,
    print_output_file: bool = True,
    return_image: bool = False,
    **more_styles: Any,
) -> bytes | None:
    """Draws in kroton's own style, whatever the options for colours and labels say."""
    picture = debug.draw(fct)
    if return_image:
        return picture.render(format)
    if outfile is None:
        os.makedirs(config.compiledir, exist_ok=True)
        outfile = os.path.join(config.compiledir, f"theano.pydotprint.{config.device}")
    outfile = os.fspath(outfile).removesuffix(f".{format}") + f".{format}"
    picture.save(outfile, format)
    if print_output_file:
        print("The output file is available at", outfile)
    return None


def min_informative_str(obj: Any, indent_level: int = 0) -> str:
    named = not isinstance(obj, Variable) or obj.name
    return " " * indent_level + (str(obj) if named else debug.pprint(obj))


def hex_digest(x: Any) -> str:
    array = np.asarray(x)
    if array.dtype.hasobject:  # Its bytes would be addresses.
        return f"<{type(x).__name__}>"
    return f"{hashlib.sha256(array.tobytes()).hexdigest()}|{array.dtype}{list(array.shape)}"


def var_descriptor(obj: Any) -> str:
    """A description that is the same in every run of a program."""
    if isinstance(obj, np.ndarray):
        return f"<ndarray {hex_digest(obj)}>"
    return debug.pprint(obj) if isinstance(obj, Variable) else str(obj)


class _TagGenerator:
    """Gives A, B, ... Z, BA, BB and so on: the numbers from 0, with letters for digits."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def get_tag(self) -> str:
        digits = np.base_repr(next(self._numbers), 26)
        return "".join(string.ascii_uppercase[int(digit, 26)] for digit in digits)

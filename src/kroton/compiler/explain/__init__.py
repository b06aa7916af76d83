"""Show a function at every level: its rewritten graph, its plan and its program."""

from __future__ import annotations

from collections.abc import Sequence

from kroton.compiler.explain.graph import graph_lines
from kroton.compiler.explain.names import Names
from kroton.compiler.explain.plan import buffer_lines, plan_lines
from kroton.compiler.explain.program import program_lines
from kroton.compiler.pipeline import Levels
from kroton.core.variable import Variable

__all__ = ["explanation"]


def explanation(levels: Levels, declared_inputs: Sequence[Variable]) -> str:
    names = Names(levels, declared_inputs)
    # The last two list what the others have named, so the order matters.
    sections = {
        "Graph": list(graph_lines(levels, names)),
        "Plan": list(plan_lines(levels.plan, names)),
        "Buffers": list(buffer_lines(levels, names)),
        "Program": list(program_lines(levels.program, names)),
        "Sizes": list(names.size_lines()),
        "Source": list(names.source_lines()),
    }
    shown = (
        "\n".join([title, *(f"  {line}".rstrip() for line in lines)])
        for title, lines in sections.items()
        if lines
    )
    return "\n\n".join(shown) + "\n"

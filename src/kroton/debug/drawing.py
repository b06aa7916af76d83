"""Graphs and plans as pictures, through Graphviz."""

from __future__ import annotations

import os
import subprocess
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from kroton.compiler.plan.describing import describe, lines_of
from kroton.compiler.plan.steps import Step
from kroton.core.labels import literal_text, type_text
from kroton.core.shared import SharedVariable
from kroton.core.traversal import ancestors, graph_inputs
from kroton.core.trees import flatten
from kroton.core.variable import Apply, Constant, Variable
from kroton.errors import ArgumentError, LimitError, UnsupportedError, printable
from kroton.ops.cloning import require_variables
from kroton.runtime.function import Function, function
from kroton.system.extras import import_extra
from kroton.system.files import replacing
from kroton.transforms.control.call import OpFromGraph
from kroton.transforms.control.scan_op import Scan

MOST_BOXES = 3000  # Graphviz takes minutes to lay out more.
_FORMATS = ("svg", "png", "pdf", "dot")
_LONGEST_LINE = 60
_FILLS = {
    "input": "#d5e8d4",
    "shared": "#dae8fc",
    "operation": "white",
    "host": "#f8cecc",
    "result": "#fff2cc",
}


def _quoted(*lines: object) -> str:
    """DOT reads backslashes, quotes and character entities inside a string."""
    texts = (printable(line) for line in lines if line != "")
    cut = (t if len(t) <= _LONGEST_LINE else t[: _LONGEST_LINE - 3] + "..." for t in texts)
    special = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(text.translate(special) for text in cut) + '"'


class Picture:
    """What `draw` gives. `source` is its DOT text, and a notebook shows it inline."""

    def __init__(self, source: str) -> None:
        self.source = source

    def render(self, format: str = "svg") -> bytes:
        """The contents of a file of this format: svg, png, pdf or dot."""
        if format not in _FORMATS:
            raise ArgumentError(f"a picture is one of {', '.join(_FORMATS)}, not {format!r}")
        if format == "dot":
            return self.source.encode()
        graphviz = import_extra("graphviz")
        try:
            return graphviz.pipe("dot", format, self.source.encode(), quiet=True)
        except (graphviz.ExecutableNotFound, subprocess.CalledProcessError) as error:
            raise UnsupportedError(f"pictures need Graphviz's `dot` program: {error}") from None

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write it in the format that the path's suffix names, unless one is given."""
        contents = self.render(format or Path(path).suffix.lstrip(".").lower())
        with replacing(path) as draft:
            draft.write_bytes(contents)

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()


class _Canvas:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._boxes: dict[Hashable, list[str]] = defaultdict(list)  # By group.
        self._edges: dict[str, None] = {}
        self.groups: dict[Hashable, tuple[Hashable, str]] = {}  # The one around each, and a title.

    def _name(self, key: Hashable) -> str:
        return f"n{self._numbers.setdefault(key, len(self._numbers))}"

    def box(
        self, key: Hashable, kind: str, lines: Iterable[object], group: Hashable = None
    ) -> None:
        if len(self._numbers) > MOST_BOXES:
            raise LimitError(f"a picture can have {MOST_BOXES} boxes; draw a part of the graph")
        style = f'label={_quoted(*lines)} fillcolor="{_FILLS[kind]}"'
        self._boxes[group].append(f"{self._name(key)} [{style}]")

    def edge(self, source: Hashable, target: Hashable, dashed: bool = False) -> None:
        style = " [style=dashed constraint=false]" * dashed
        self._edges[f"{self._name(source)} -> {self._name(target)}{style}"] = None

    def _group(self, group: Hashable, children: dict[Hashable, list[Hashable]]) -> Iterator[str]:
        yield from self._boxes[group]
        for child in children[group]:
            yield f"subgraph cluster_{self._name(('group', child))} {{"
            yield f"label={_quoted(self.groups[child][1])}"
            yield from self._group(child, children)
            yield "}"

    def picture(self) -> Picture:
        children = defaultdict(list)
        for group, (parent, _) in self.groups.items():
            children[parent].append(group)
        font = "fontname=Helvetica fontsize=10"
        lines = [
            f"graph [{font} color=gray style=rounded ranksep=0.3 labeljust=l]",
            f'node [{font} shape=box style="rounded,filled" height=0.3]',
            "edge [arrowsize=0.6 color=gray30]",
            *self._group(None, children),
            *self._edges,
        ]
        return Picture("\n".join(["digraph {", *lines, "}\n"]))


def _draw_root(canvas: _Canvas, key: Hashable, x: Variable, group: Hashable = None) -> None:
    kind = "shared" if isinstance(x, SharedVariable) else "input"
    canvas.box(key, kind, [x.name or kind, type_text(x)], group)


def _draw_graph(canvas: _Canvas, results: Sequence[Variable], around: Hashable = None) -> None:
    """Keys are paired with the node whose body this is, since two nodes may share one body."""
    drawn: set[Apply] = set()
    for x in ancestors(results):
        node = x.owner
        if node is None and not isinstance(x, Constant):
            _draw_root(canvas, (around, x), x, around)
        if node is None or node in drawn:
            continue
        drawn.add(node)
        key, op = (around, node), node.op
        inner = isinstance(op, Scan | OpFromGraph)
        constants = ", ".join(literal_text(y) for y in node.inputs if isinstance(y, Constant))
        made = (f"{y.name or ''} {type_text(y)}".strip() for y in node.outputs)
        canvas.box(key, "operation", [type(op).__name__ if inner else op, constants, *made], around)
        for operand in node.inputs:
            if not isinstance(operand, Constant):
                canvas.edge((around, operand.owner or operand), key)
        if inner:
            ends = [*op.body.nexts, *op.ys] if isinstance(op, Scan) else op.inner_outputs
            canvas.groups[key] = around, f"body of {type(op).__name__}"
            _draw_graph(canvas, ends, key)
            for end in (y for y in ends if not isinstance(y, Constant)):
                canvas.edge((key, end.owner or end), key)


def _as_built(outputs: Sequence[Variable], updates: Sequence[tuple[Variable, Variable]]) -> Picture:
    canvas = _Canvas()
    ends = [(f"output {i}", x) for i, x in enumerate(outputs)]
    ends += [(f"new {old.name or 'value'}", new) for old, new in updates]
    _draw_graph(canvas, [x for _, x in ends])
    for number, (label, x) in enumerate(ends):
        canvas.box(number, "result", [label, literal_text(x) if isinstance(x, Constant) else ""])
        if not isinstance(x, Constant):
            canvas.edge((None, x.owner or x), number)
    return canvas.picture()


def _step_lines(step: Step | Apply) -> list[str]:
    places = (f"{os.path.basename(file)}:{line}" for file, line in lines_of(step))
    return [describe(step), " ".join(places)]


def _as_fused(compiled: Function) -> Picture:
    graph, plan, *_ = compiled._levels()
    canvas = _Canvas()
    makers: dict[Hashable, Hashable] = {}  # Of each buffer or object, as far as the plan has come.
    declared = {**graph.shared, **dict(zip(graph.inputs, compiled.computation.inputs, strict=True))}

    def gives(maker: Hashable, x: Variable) -> None:
        makers[x] = makers[plan.given.get(x, x)] = maker

    def reads(key: Hashable, sources: Iterable[Hashable]) -> None:
        for source in sources:
            if makers.get(source, key) != key:
                canvas.edge(makers[source], key)

    for x, users in declared.items():
        _draw_root(canvas, x, users)
        gives(x, x)
    canvas.groups.update({loop: (loop.parent, "loop") for loop in plan.loops})
    for stage in plan.stages:
        for region in stage.regions:
            group = stage.loop if len(region.steps) == 1 else region
            if group is region:
                canvas.groups[region] = stage.loop, "region"
            for step in region.steps:
                canvas.box(step, "operation", _step_lines(step), group)
                reads(step, [*step.reads, *(b for b in step.writes if b.role != "given")])
                makers.update(dict.fromkeys(step.writes, step))
        for host in stage.host_steps:
            canvas.box(host.node, "host", _step_lines(host.node), stage.loop)
            reads(host.node, host.operands)
            for x in host.node.outputs:
                gives(host.node, x)
    for number, result in enumerate(plan.results):
        canvas.box(number, "result", [f"output {number}"])
        reads(number, [result])
    for x in (*plan.overwritten, *plan.replaced):
        source = plan.replaced[x] if x in plan.replaced else plan.given[x]
        if source in makers:
            canvas.edge(makers[source], x, dashed=True)
    return canvas.picture()


def draw(thing: Any, path: str | os.PathLike[str] | None = None, *, fused: bool = False) -> Picture:
    """A picture of a function, or of variables, which is saved if `path` is given.

    It shows the operations as they were built or, with `fused`, the kernels that run them.
    Sizes steer fusion, so they are those of the function's first call, or else a guess.

    >>> x = kt.vector("x")
    >>> draw(kt.exp(x) * 2, fused=True).source.count("exp, multiply")
    1
    """
    if isinstance(thing, Function):
        work = thing.computation
        picture = _as_fused(thing) if fused else _as_built(work.outputs, work.updates)
    else:
        leaves = flatten(thing).leaves
        outputs = [x for leaf in leaves for x in getattr(leaf, "outputs", [leaf])]
        require_variables(outputs, "things to draw, other than a function,")
        inputs = [x for x in graph_inputs(outputs) if not isinstance(x, Constant | SharedVariable)]
        picture = _as_fused(function(inputs, outputs)) if fused else _as_built(outputs, [])
    if path is not None:
        picture.save(path)
    return picture

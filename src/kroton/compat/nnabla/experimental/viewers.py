"""Draw a graph with Graphviz."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from typing import Any

from kroton.extend.system import import_extra

from .. import parameter
from .._io import write

__all__ = ["SimpleGraph"]

_COLOURS = {
    "Conv": "blue",
    "Affine": "red",
    "Norm": "orange",
    "ReLU": "green",
    "Pool": "lightblue2",
    **dict.fromkeys(["Add", "Sub", "Mul", "Div"], "purple"),
}


class SimpleGraph:
    """The colour maps go from the names of functions, and of variables, to Graphviz's colours."""

    def __init__(
        self,
        format: str = "png",
        verbose: bool = False,
        fname_color_map: Mapping[str, str] | None = None,
        vname_color_map: Mapping[str, str] | None = None,
    ) -> None:
        self._format, self._verbose = format, verbose
        self._function_colours, self._variable_colours = fname_color_map, vname_color_map or {}

    def _colour(self, name: str) -> str:
        if self._function_colours is not None:
            return self._function_colours.get(name, "lightgray")
        return next((colour for part, colour in _COLOURS.items() if part in name), "gray")

    def create_graphviz_digraph(
        self, vleaf: Any, params: Mapping[str, Any] | None = None, format: str | None = None
    ) -> Any:
        graphviz = import_extra("graphviz")
        graph = graphviz.Digraph(format=format or self._format, node_attr={"style": "filled"})
        params = parameter.get_parameters(grad_only=False) if params is None else params
        names = {variable: name for name, variable in params.items()}
        nodes: dict[Any, str] = {}

        def add(item: Any, lines: list[str], detail: str, **style: str) -> None:
            text = "\n".join([*filter(None, lines), *[detail] * bool(self._verbose)])
            nodes[item] = f"n{len(nodes)}"
            graph.node(nodes[item], graphviz.escape(text), **style)

        def draw(f: Any) -> None:
            scopes = [posixpath.dirname(names[x]) for x in f.inputs if x in names]
            style = {"shape": "box", "color": self._colour(f.name), "fontcolor": "white"}
            add(f, [f.name, *scopes[:1]], str(f.info.args), **style)
            for v in (*f.inputs, *f.outputs):
                if v not in nodes:
                    fill = "pink" if v in names else self._variable_colours.get(v.name, "lightgray")
                    label = posixpath.basename(names[v]) if v in names else v.name or "h"
                    detail = f"{v.shape}, need_grad={v.need_grad}"
                    add(v, [label], detail, fillcolor=fill, color="black" if v.need_grad else fill)
            graph.edges([(nodes[x], nodes[f]) for x in f.inputs])
            graph.edges([(nodes[f], nodes[y]) for y in f.outputs])

        vleaf.visit(draw)
        return graph

    def save(
        self, vleaf: Any, fpath: Any, cleanup: bool = False, format: str | None = None
    ) -> None:
        """Write `fpath` plus the format's extension, and without `cleanup` the source too."""
        graph = self.create_graphviz_digraph(vleaf, format=format)
        os.makedirs(os.path.dirname(fpath) or ".", exist_ok=True)
        if not cleanup:
            write(fpath, graph.source.encode())
        write(f"{os.fspath(fpath)}.{graph.format}", graph.pipe())

    def view(
        self,
        vleaf: Any,
        fpath: Any = None,
        cleanup: bool = True,
        format: str | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        self.create_graphviz_digraph(vleaf, params, format).view(fpath, cleanup=cleanup)

"""The linker that was Theano's default."""

from __future__ import annotations

from typing import Any

from kroton import Apply

from .link import Linker


class VM_Linker(Linker):
    """`callback(node=, thunk=, storage_map=, compute_map=)` is called after each node has run."""

    def __init__(
        self, allow_gc: Any = None, use_cloop: bool = False, callback: Any = None, **options: Any
    ) -> None:
        super().__init__(allow_gc=allow_gc, use_cloop=use_cloop, **options)
        self.callback = callback
        if callback is not None:
            self.backend, self.wrapper = "reference", self._run_and_report

    def _run_and_report(self, number: int, node: Apply, thunk: Any) -> None:
        thunk()
        cells = dict(zip(node.inputs + node.outputs, thunk.inputs + thunk.outputs, strict=True))
        computed = {x: [True] for x in cells}
        self.callback(node=node, thunk=thunk, storage_map=cells, compute_map=computed)

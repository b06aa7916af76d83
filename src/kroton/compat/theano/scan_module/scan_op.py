"""The class of a loop's operation, for code that walks graphs. Only `scan` can make one."""

from __future__ import annotations

from kroton.extend.primitives import Scan
from kroton.extend.protocol import provide_attributes

__all__ = ["Scan"]

provide_attributes(
    Scan,
    as_while=lambda op: op.body.stop is not None,
    inputs=lambda op: [*op.body.rows, *op.body.carries, *op.body.consts],
    n_seqs=lambda op: len(op.body.rows),
    outputs=lambda op: [*dict.fromkeys([*op.body.nexts, *op.ys, *[op.body.stop][: op.as_while]])],
    truncate_gradient=lambda op: -1 if op.truncate is None else op.truncate,
)

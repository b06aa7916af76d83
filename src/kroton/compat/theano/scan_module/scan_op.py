"""The class of a loop's operation, for code that walks graphs. Only `scan` can make one."""

from __future__ import annotations

from kroton.transforms.control.scan_op import Scan

from .._door import extend

__all__ = ["Scan"]

extend(
    Scan,
    as_while=property(lambda op: op.body.stop is not None),
    inputs=property(lambda op: [*op.body.rows, *op.body.carries, *op.body.consts]),
    n_seqs=property(lambda op: len(op.body.rows)),
    outputs=property(
        lambda op: [*dict.fromkeys([*op.body.nexts, *op.ys, *[op.body.stop][: op.as_while]])]
    ),
    truncate_gradient=property(lambda op: -1 if op.truncate is None else op.truncate),
)

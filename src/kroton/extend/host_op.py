"""The one primitive behind every user's `Op`. Only here does the engine call an `Op`'s methods."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kroton.core.op import Opaque, as_size
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable, warn_user
from kroton.errors import GraphTypeError, OpProtocolError, ShapeError, UnsupportedError
from kroton.extend import thunks
from kroton.ops.broadcast import filled_like
from kroton.ops.views import dims
from kroton.transforms.autodiff.absent import Derivative, DisconnectedType, zeros_for
from kroton.transforms.autodiff.forward import Tangents, own_jvp, transposed_vjp
from kroton.transforms.autodiff.tape import TapeEntry, null_at, own_vjp, returned


def is_users(item: Any) -> bool:
    """Whether a class or a function is defined outside kroton and its doors."""
    return str(getattr(item, "__module__", "")).partition(".")[0] not in ("kroton", "theano")


class HostOp(Opaque):
    """A host step that runs `op`. No node holds one: `node.op` stays the user's own object."""

    def __init__(self, op: Any) -> None:
        self.op = op

    def __str__(self) -> str:
        return str(self.op)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        if not hasattr(self.op, "connection_pattern"):
            return super().connection_pattern(node)
        pattern = [list(row) for row in self.op.connection_pattern(node)]
        if [len(row) for row in pattern] != [len(node.outputs)] * len(node.inputs):
            raise OpProtocolError(
                f"{self}.connection_pattern must give {len(node.inputs)} rows, one for each input, "
                f"of {len(node.outputs)} booleans, not {pattern}"
            )
        return pattern

    def can_fold(self, node: Apply) -> bool:
        return self.op.do_constant_folding(node)

    @property
    def may_misdeclare(self) -> bool:
        return is_users(getattr(self.op, "infer_shape", None))

    def declared_shapes(self, node: Apply) -> Sequence[Sequence[Variable] | None]:
        if not hasattr(self.op, "infer_shape"):
            return super().declared_shapes(node)
        try:
            return self._inferred_shapes(node)
        except (NotImplementedError, ShapeError):
            pass
        except Exception as error:
            warn_user(f"{self}.infer_shape failed, so it runs to tell its shapes: {error!r}")
        return super().declared_shapes(node)

    def _inferred_shapes(self, node: Apply) -> list[list[Variable] | None]:
        shapes = [tuple(dims(x)) if isinstance(x.type, TensorType) else None for x in node.inputs]
        answers = self.op.infer_shape(node, shapes)
        declared = [None if shape is None else [as_size(n) for n in shape] for shape in answers]
        ranks = [len(out.sizes) for out in node.outputs]
        pairs = zip(declared, ranks, strict=False)
        if len(declared) != len(ranks) or any(s is not None and len(s) != n for s, n in pairs):
            raise GraphTypeError(f"it must give one shape each of ranks {ranks}")
        return declared

    def run_on_host(self, node: Apply, values: Sequence[Any], impl: str | None) -> list[Any]:
        return list(self.host_function(node, impl)(*values))

    def host_function(self, node: Apply, impl: str | None = None) -> thunks.Runner:
        runners = vars(node).setdefault("_evaluators", {})  # Pickles and copies leave this out.
        if impl not in runners:
            runners[impl] = _with_private_operands(node, thunks.node_runner(node, impl))
        return runners[impl]


def _with_private_operands(node: Apply, run: thunks.Runner) -> thunks.Runner:
    """`run`, on copies of the values that the node writes to, or could keep inside an object."""
    may_keep = not all(isinstance(y.type, TensorType) for y in node.outputs)
    written = {i for positions in getattr(node.op, "destroy_map", {}).values() for i in positions}

    def private(position: int, x: Any) -> Any:
        if position in written:
            return copy.deepcopy(x)
        return np.array(x) if may_keep and isinstance(x, np.ndarray) else x

    if not (may_keep or written):
        return run
    return lambda *values: run(*itertools.starmap(private, enumerate(values)))


@own_vjp.register(HostOp)
def _by_grad(host: HostOp, entry: TapeEntry, cotangents: Sequence[Derivative]) -> list[Derivative]:
    op, node = host.op, entry.node
    method = next((name for name in ("L_op", "grad") if hasattr(op, name)), None)
    if method is None:
        return [null_at(node, f"{op} has neither a grad nor an L_op method")] * len(node.inputs)
    given = []
    for g, y in zip(cotangents, node.outputs, strict=True):
        if isinstance(g, Variable):
            given.append(g)
        else:
            is_zero = g is not None and isinstance(y.type, TensorType)
            given.append(zeros_for(y) if is_zero else DisconnectedType()())
    context = [list(node.inputs), list(node.outputs)] if method == "L_op" else [list(node.inputs)]
    try:
        terms = getattr(op, method)(*context, given)
    except UnsupportedError as error:
        return [null_at(node, error)] * len(node.inputs)
    return returned(terms, node.inputs, node, method)


@own_jvp.register(HostOp)
def _by_r_op(host: HostOp, entry: TapeEntry, tangents: Tangents) -> list[Derivative]:
    node = entry.node
    if not hasattr(host.op, "R_op"):
        return transposed_vjp(entry, tangents)
    points = [
        filled_like(x, 0) if t is None and isinstance(x.type, TensorType) else t
        for x, t in zip(node.inputs, tangents, strict=True)
    ]
    try:
        terms = host.op.R_op(list(node.inputs), points)
    except NotImplementedError:
        return transposed_vjp(entry, tangents)
    return returned(terms, node.outputs, node, "R_op")

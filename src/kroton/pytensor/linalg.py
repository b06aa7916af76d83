"""Products and factorisations, and `Blockwise`, which applies an op to a batch.

A matrix that cannot be factored gives NaN, as in PyTensor, so that a sampler can reject it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg.constructors import BlockDiagonal
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.decomposition.eigen import Eigh, Eigvalsh
from pytensor.tensor.linalg.decomposition.svd import SVD
from pytensor.tensor.linalg.inverse import MatrixInverse, MatrixPinv
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.linalg.summary import Det, SLogDet
from pytensor.tensor.math import Dot

import kroton as kt
from kroton import linalg
from kroton.errors import UnsupportedError
from kroton.extend.shapes import extent, extents
from kroton.pytensor.translation import Rule, apply_rule, cast, rule, translate_node, unbroadcast


def _solve(op: Any, a: kt.Variable, b: kt.Variable) -> kt.Variable:
    if op.assume_a == "pos":
        factor = linalg.cholesky(a, upper=not op.lower, on_error="nan")
        return linalg.cho_solve(factor, b, upper=not op.lower, on_error="nan")
    if op.assume_a in ("sym", "her"):
        a = a if op.lower else kt.matrix_transpose(a)
        mirrored = kt.matrix_transpose(kt.tril(a, -1))
        a = kt.tril(a) + (kt.conj(mirrored) if op.assume_a == "her" else mirrored)
        a = a if op.lower else kt.matrix_transpose(a)
    elif op.assume_a == "tridiagonal":
        a = kt.triu(kt.tril(a, 1), -1)
    elif op.assume_a != "gen":
        raise UnsupportedError(f"kroton has no solver for {op.assume_a!r}")
    return linalg.solve(a, b, on_error="nan")


def _eigen(op: Any, a: kt.Variable, *b: kt.Variable) -> Any:
    if b:
        raise UnsupportedError("kroton has no generalised eigenproblem")
    return (linalg.eigh if isinstance(op, Eigh) else linalg.eigvalsh)(a, "L" if op.lower else "U")


# Each takes the op and its operands, which may have leading axes for a batch.
_FUNCTIONS: dict[type, Rule] = {
    Dot: lambda op, a, b: a @ b,
    Cholesky: lambda op, a: linalg.cholesky(a, upper=not op.lower, on_error="nan"),
    Solve: _solve,
    SolveTriangular: lambda op, a, b: linalg.solve_triangular(
        a, b, lower=op.lower, unit_diagonal=op.unit_diagonal, on_error="nan"
    ),
    CholeskySolve: lambda op, a, b: linalg.cho_solve(a, b, upper=not op.lower, on_error="nan"),
    MatrixInverse: lambda op, a: linalg.inv(a, on_error="nan"),
    MatrixPinv: lambda op, a: linalg.pinv(a, rtol=1e-15),
    Det: lambda op, a: linalg.det(a, on_error="nan"),
    SLogDet: lambda op, a: linalg.slogdet(a, on_error="nan"),
    Eigh: _eigen,
    Eigvalsh: _eigen,
    SVD: lambda op, a: linalg.svd(a, op.full_matrices) if op.compute_uv else linalg.svdvals(a),
}


@rule(*_FUNCTIONS)
def _matrices(op: Any, node: Any, *operands: kt.Variable) -> Any:
    function = next(_FUNCTIONS[kind] for kind in type(op).__mro__ if kind in _FUNCTIONS)
    dtype = kt.result_type(node.outputs[0].dtype, *(x.dtype for x in operands))
    a, *others = (cast(x, dtype) for x in operands)
    if getattr(op, "b_ndim", None) == 1 and a.ndim > 2:
        return function(op, a, others[0][..., None])[..., 0]
    return function(op, a, *others)


@rule(BlockDiagonal)
def _block_diagonal(op: Any, node: Any, *blocks: kt.Variable) -> kt.Variable:
    widths = [extent(x, 1) for x in blocks]
    rows = [
        kt.pad(cast(x, node.outputs[0].dtype), [(0, 0), (sum(widths[:i]), sum(widths[i + 1 :]))])
        for i, x in enumerate(blocks)
    ]
    return kt.concatenate(rows)


def _batched(core: Any, operands: Sequence[kt.Variable], depth: int) -> list[kt.Variable]:
    """The results of the node `core`, for operands with `depth` more axes in front."""
    if not depth:
        return translate_node(core, operands)
    varying = [i for i, x in enumerate(operands) if not x.broadcastable[0]]

    def example(*rows: kt.Variable) -> list[kt.Variable]:
        given = dict(zip(varying, rows, strict=True))
        chosen = [given[i] if i in given else x[0] for i, x in enumerate(operands)]
        return _batched(core, chosen, depth - 1)

    if not varying:
        return [y[None] for y in example()]
    return kt.vmap(example)(*(operands[i] for i in varying))


@rule(Blockwise)
def _blockwise(op: Any, node: Any, *operands: kt.Variable) -> Any:
    if type(op.core_op) in _FUNCTIONS:
        return _matrices(op.core_op, node, *operands)
    depth = op.batch_ndim(node)
    if depth and apply_rule.dispatch(type(op.core_op)) is apply_rule.dispatch(object):
        raise UnsupportedError("one host step serves the whole batch")
    examples = [pt.tensor(dtype=x.dtype, shape=x.type.shape[depth:]) for x in node.inputs]
    compact = [unbroadcast(x) if x.ndim == depth else x for x in operands]
    results = _batched(op.core_op.make_node(*examples), compact, depth)
    batch = kt.broadcast_shapes(*(extents(x)[:depth] for x in operands))
    return [kt.broadcast_to(y, [*batch, *extents(y)[depth:]]) for y in results]

"""Scalar ops, on scalars or on every element of tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.traversal import toposort
from pytensor.scalar.loop import ScalarLoop
from pytensor.tensor.elemwise import Elemwise

import kroton as kt
from kroton.errors import UnsupportedError
from kroton.extend.evaluation import uniform_value
from kroton.pytensor import zeros
from kroton.pytensor.translation import Rule, cast, rule, unbroadcast


def _chained(function: Rule) -> Rule:
    return lambda *operands: functools.reduce(function, operands)


def _log1mexp(x: kt.Variable) -> kt.Variable:
    return kt.where(x < -math.log(2), kt.log1p(-kt.exp(x)), kt.log(-kt.expm1(x)))


def _switch(condition: kt.Variable, a: kt.Variable, b: kt.Variable) -> kt.Variable:
    """A known condition leaves only one side, whose zeros are then seen."""
    known = uniform_value(condition)
    if known is None:
        return kt.where(condition, a, b)
    return kt.broadcast_arrays(a if known else b, condition, a, b)[0]


_FUNCTIONS: dict[type, Rule] = {
    ps.LT: kt.less,
    ps.GT: kt.greater,
    ps.LE: kt.less_equal,
    ps.GE: kt.greater_equal,
    ps.EQ: kt.equal,
    ps.NEQ: kt.not_equal,
    ps.IsNan: kt.isnan,
    ps.IsInf: kt.isinf,
    ps.OR: _chained(kt.bitwise_or),
    ps.XOR: _chained(kt.bitwise_xor),
    ps.AND: _chained(kt.bitwise_and),
    ps.Invert: kt.invert,
    ps.Maximum: _chained(kt.maximum),
    ps.Minimum: _chained(kt.minimum),
    ps.Add: _chained(zeros.add),
    ps.Mul: _chained(zeros.multiply),
    ps.Sub: kt.subtract,
    ps.TrueDiv: functools.partial(zeros.kept_by, kt.divide),
    ps.IntDiv: kt.floor_divide,
    ps.Mod: kt.remainder,
    ps.Pow: kt.power,
    ps.Clip: lambda x, low, high: kt.where(x < low, low, kt.where(x > high, high, x)),
    ps.Identity: kt.positive,
    ps.Abs: kt.absolute,
    ps.Sign: kt.sign,
    ps.Ceil: kt.ceil,
    ps.Floor: kt.floor,
    ps.Trunc: kt.trunc,
    ps.RoundHalfToEven: kt.round,
    ps.RoundHalfAwayFromZero: functools.partial(kt.round, mode="half_away_from_zero"),
    ps.Neg: functools.partial(zeros.kept_by, kt.negative),
    ps.Reciprocal: kt.reciprocal,
    ps.Log: kt.log,
    ps.Log2: kt.log2,
    ps.Log10: kt.log10,
    ps.Log1p: kt.log1p,
    ps.Exp: kt.exp,
    ps.Exp2: kt.exp2,
    ps.Expm1: kt.expm1,
    ps.Sqr: kt.square,
    ps.Sqrt: kt.sqrt,
    ps.Cos: kt.cos,
    ps.ArcCos: kt.arccos,
    ps.Sin: kt.sin,
    ps.ArcSin: kt.arcsin,
    ps.Tan: kt.tan,
    ps.ArcTan: kt.arctan,
    ps.ArcTan2: kt.arctan2,
    ps.Cosh: kt.cosh,
    ps.ArcCosh: kt.arccosh,
    ps.Sinh: kt.sinh,
    ps.ArcSinh: kt.arcsinh,
    ps.Tanh: kt.tanh,
    ps.ArcTanh: kt.arctanh,
    ps.Real: kt.real,
    ps.Imag: kt.imag,
    ps.Conj: kt.conj,
    ps.Erf: kt.erf,
    ps.Erfc: kt.erfc,
    ps.Erfcx: kt.erfcx,
    ps.Erfinv: kt.erfinv,
    ps.Erfcinv: kt.erfcinv,
    ps.Gamma: kt.gamma,
    ps.GammaLn: kt.gammaln,
    ps.Psi: kt.digamma,
    ps.TriGamma: functools.partial(kt.polygamma, 1),
    ps.PolyGamma: kt.polygamma,
    ps.GammaInc: kt.gammainc,
    ps.GammaIncC: kt.gammaincc,
    ps.BetaInc: kt.betainc,
    ps.Jv: kt.bessel_j,
    ps.J0: functools.partial(kt.bessel_j, 0),
    ps.J1: functools.partial(kt.bessel_j, 1),
    ps.I0: functools.partial(kt.bessel_i, 0),
    ps.I1: functools.partial(kt.bessel_i, 1),
    ps.Sigmoid: kt.sigmoid,
    ps.Softplus: kt.softplus,
    ps.Log1mexp: _log1mexp,
}


def _inlined(op: Any, arguments: Sequence[kt.Variable]) -> list[kt.Variable]:
    """The results of the graph of scalars in `op`, for every element of the arguments."""
    known = dict(zip(op.inputs, arguments, strict=True))

    def counterpart(x: Any) -> kt.Variable:
        return known[x] if x in known else kt.constant(x.data, x.dtype)

    for node in toposort(op.outputs):
        results = _scalar(node.op, node, *map(counterpart, node.inputs))
        known.update(zip(node.outputs, results, strict=True))
    return [counterpart(y) for y in op.outputs]


def _loop(op: Any, operands: Sequence[kt.Variable]) -> list[kt.Variable]:
    """All the elements step together, and each keeps its state once it has ended."""
    steps, *spread = kt.broadcast_arrays(*operands)
    count = len(op.outputs) - op.is_while
    first = [cast(x, y.dtype) for x, y in zip(spread[:count], op.inputs, strict=False)]
    stopped = kt.zeros_like(steps, "bool")

    def is_running(carry: Any) -> kt.Variable:
        taken, _, stopped = carry
        return (taken < operands[0]) & ~stopped

    def step(carry: Any) -> Any:
        (taken, state, stopped), running = carry, is_running(carry)
        results = _inlined(op, [*state, *operands[1 + count :]])
        state = [kt.where(running, new, old) for new, old in zip(results, state, strict=False)]
        return taken + 1, state, stopped | (running & results[-1]) if op.is_while else stopped

    start = (kt.constant(0, "int64"), first, stopped)
    _, last, stopped = kt.while_loop(lambda carry: kt.any(is_running(carry)), step, start)
    return [*last, stopped] if op.is_while else last


@rule(ps.ScalarOp)
def _scalar(op: Any, node: Any, *operands: kt.Variable) -> list[kt.Variable]:
    dtype = node.outputs[0].dtype
    if isinstance(op, ScalarLoop):
        return _loop(op, operands)
    if isinstance(op, ps.Composite):
        return _inlined(op, operands)
    if isinstance(op, ps.Cast):
        return [cast(operands[0], dtype)]
    if isinstance(op, ps.Second):
        return [kt.broadcast_arrays(operands[0], cast(operands[1], dtype))[1]]
    if isinstance(op, ps.Switch):
        return [_switch(cast(operands[0], "bool"), *(cast(x, dtype) for x in operands[1:]))]
    if type(op) not in _FUNCTIONS:
        raise UnsupportedError(f"{op} has no counterpart in kroton")
    common = np.result_type(dtype, *(x.dtype for x in operands)).name
    return [cast(_FUNCTIONS[type(op)](*(cast(x, common) for x in operands)), dtype)]


@rule(Elemwise)
def _elementwise(op: Any, node: Any, *operands: kt.Variable) -> list[kt.Variable]:
    """Integers are broadcast afterwards, so `Blockwise` sees a size that a whole batch shares."""
    is_sizes = all(x.dtype == "int64" for x in operands)
    results = _scalar(op.scalar_op, node, *(map(unbroadcast, operands) if is_sizes else operands))
    if is_sizes or isinstance(op.scalar_op, ps.Composite):
        return [kt.broadcast_arrays(y, *operands)[0] for y in results]
    return results

"""Complex tensors, as their two parts: ONNX Runtime has no complex dtype."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kroton.core.dtypes import COMPLEXES
from kroton.core.sizes import Size
from kroton.fft import ComplexFFT, InverseRealFFT, RealFFT
from kroton.io.onnx import special
from kroton.io.onnx.graph import Builder, Value
from kroton.io.onnx.rules import Sizes, rule, rule_for, widened
from kroton.ops.contraction import MatMul
from kroton.ops.elemwise import Elemwise
from kroton.ops.promotion import Cast
from kroton.ops.slicing import Pad


def _joined(real: Value, imag: Value) -> Value:
    return replace(real, imag=imag)


def _parts(z: Value) -> tuple[Value, Value]:
    imag = z.imag or z.builder.literal(np.array(0), z.dtype).expand(z.sizes)
    return Value(z.builder, z.wire, z.sizes), Value(z.builder, imag.wire, z.sizes)


def _divided(a: Value, b: Value, c: Value, d: Value) -> tuple[Value, Value]:
    length = special.hypot(c, d)
    c, d = c / length, d / length
    return (a * c + b * d) / length, (b * c - a * d) / length


def _polar(length: Value, angle: Value) -> tuple[Value, Value]:
    return length * angle.apply("Cos"), length * angle.apply("Sin")


_FUNCTIONS: dict[str, Callable[..., Any]] = {  # Of the parts of each operand in turn.
    "real": lambda a, b: a,
    "imag": lambda a, b: b,
    "conj": lambda a, b: (a, -b),
    "negative": lambda a, b: (-a, -b),
    "absolute": special.hypot,
    "angle": lambda a, b: special.arctan2(b, a),
    "square": lambda a, b: (a * a - b * b, 2 * a * b),
    "exp": lambda a, b: _polar(special.exp(a), b),
    "log": lambda a, b: (special.log(special.hypot(a, b)), special.arctan2(b, a)),
    "sqrt": lambda a, b: _polar(special.hypot(a, b).apply("Sqrt"), special.arctan2(b, a) / 2),
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "divide": _divided,
    "equal": lambda a, b, c, d: a.equals(c) & b.equals(d),
    "not_equal": lambda a, b, c, d: ~(a.equals(c) & b.equals(d)),
}


def _elementwise(name: str, sizes: Sizes, *operands: Value) -> Value | None:
    if name == "complex":
        return _joined(operands[0].expand(sizes), operands[1].expand(sizes))
    if name == "where":
        condition, then, otherwise = operands
        return _joined(*map(condition.where, _parts(then), _parts(otherwise)))
    if name not in _FUNCTIONS:
        return None
    result = _FUNCTIONS[name](*(part for z in operands for part in _parts(z)))
    return result if isinstance(result, Value) else _joined(*result)


def write_complex(g: Builder, op: Any, sizes: Sizes, *arguments: Any) -> Value | None:
    """The rule for any primitive with a complex operand or result."""
    entry = rule_for(op)
    if entry is None:
        return None
    if isinstance(op, Elemwise):
        return _elementwise(op.scalar.name, sizes, *arguments)
    if isinstance(op, Cast):
        real, imag = _parts(arguments[0])
        if op.dtype == "bool":
            return real.cast("bool") | imag.cast("bool")
        return _joined(real, imag) if op.dtype in COMPLEXES else real
    if isinstance(op, MatMul):
        (a, b), (c, d) = map(_parts, arguments)
        ac, bd, ad, bc = (x.apply("MatMul", y) for x, y in ((a, c), (b, d), (a, d), (b, c)))
        return _joined(ac - bd, ad + bc)
    if entry.write in (_fft, _inverse_real_fft):
        return entry.write(g, op, sizes, *arguments)
    if not (op.linear or isinstance(op, Pad)):
        return None
    pairs = [_parts(x) if isinstance(x, Value) and x.imag else (x, x) for x in arguments]
    ops = [replace(op, fill=f(op.fill)) if isinstance(op, Pad) else op for f in (np.real, np.imag)]
    results: Any = [entry.write(g, ops[i], sizes, *(pair[i] for pair in pairs)) for i in (0, 1)]
    return _joined(*results)


def _transformed(z: Value, axes: tuple[int, ...], inverse: bool) -> tuple[Value, Value]:
    """Never scaled. `DFT` takes a leading batch, and the parts on a last axis."""
    g, order = z.builder, (1, 0) if inverse else (0, 1)  # Swapping the parts reverses a transform.
    parts = [_parts(z)[i].along("Unsqueeze", [0, z.ndim + 1]) for i in order]
    packed = g.op("Concat", *parts, axis=-1)
    for axis in axes:
        packed = packed.apply("DFT", axis=axis + 1)
    real, imag = (packed.along("Squeeze", [0]).apply("Gather", g.size(i), axis=-1) for i in order)
    return real, imag


@rule(ComplexFFT, RealFFT)
def _fft(g: Builder, op: ComplexFFT | RealFFT, sizes: Sizes, z: Value) -> Value:
    real, imag = _transformed(widened(z), op.axes, isinstance(op, ComplexFFT) and op.inverse)
    kept = {op.axes[-1]: (0, sizes[op.axes[-1]], 1)} if isinstance(op, RealFFT) else {}
    return _joined(real.cut(kept), imag.cut(kept))


@rule(InverseRealFFT)
def _inverse_real_fft(g: Builder, op: InverseRealFFT, sizes: Sizes, z: Value, n: Size) -> Value:
    """The real part of the transform of the half, in which a mirrored frequency counts twice."""
    last = op.axes[-1]
    frequency = g.count(z.sizes[last]).along("Unsqueeze", range(1, z.ndim - last))
    weight = 1 + ((frequency > 0) & (2 * frequency < g.size(n))).cast(z.dtype)
    margins = [(0, n - size if axis == last else 0) for axis, size in enumerate(z.sizes)]
    real, imag = ((part * weight).pad(margins) for part in _parts(z))
    return _transformed(replace(real, sizes=sizes, imag=imag), op.axes, inverse=True)[0]

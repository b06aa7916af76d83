"""Complex tensors, as their two parts: ONNX Runtime has no complex dtype."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kroton.core.dtypes import COMPLEXES
from kroton.core.kernel import complexes
from kroton.core.kernel.expr import Expr, literal
from kroton.core.sizes import Size
from kroton.fft import ComplexFFT, InverseRealFFT, RealFFT
from kroton.io.onnx.elements import write_expressions
from kroton.io.onnx.graph import Builder, Value
from kroton.io.onnx.rules import Sizes, rule, rule_for, widened
from kroton.ops.elemwise import Elemwise
from kroton.ops.promotion import Cast
from kroton.ops.slicing import Pad


def _joined(real: Value, imag: Value) -> Value:
    return replace(real, imag=imag)


def _parts(z: Value) -> tuple[Value, Value]:
    imag = z.imag or z.builder.literal(np.array(0), z.dtype).expand(z.sizes)
    return Value(z.builder, z.wire, z.sizes), Value(z.builder, imag.wire, z.sizes)


def _elementwise(name: str, sizes: Sizes, *operands: Value) -> Value | None:
    if name == "complex":
        return _joined(operands[0].expand(sizes), operands[1].expand(sizes))
    if name == "where":
        condition, then, otherwise = operands
        return _joined(*map(condition.where, _parts(then), _parts(otherwise)))
    if name not in complexes.FUNCTIONS:
        return None
    parts, leaves = [], {}
    for z in operands:
        for part, side in zip(_parts(z), ("real", "imag"), strict=True):
            if z.data is not None and z.data.size == 1 and not z.from_weights:
                parts.append(literal(getattr(z.data.item(), side), part.dtype))
            else:
                parts.append(Expr("read", part.dtype, payload=len(parts)))
                leaves[parts[-1]] = part.expand(sizes)
    g = operands[0].builder
    results = write_expressions(g, complexes.in_parts(name, *parts), sizes, lambda x, _: leaves[x])
    if results is None:
        return None
    return _joined(*results) if len(results) == 2 else results[0]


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

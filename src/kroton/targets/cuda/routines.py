"""The steps that have no kernel and that CuPy runs on the device: sorting, FFTs and LAPACK's."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton import fft
from kroton.compiler.program.host import RunNode
from kroton.core.dtypes import NARROW_FLOATS
from kroton.core.variable import Constant
from kroton.linalg import factorizations, primitives
from kroton.ops import search
from kroton.targets.cuda.device import Device, DeviceArray

Routine = Callable[..., Any]  # Of CuPy, the op, and the operands.


def _solve_triangular(xp: Any, op: Any, a: Any, b: Any) -> Any:
    solve = importlib.import_module("cupyx.scipy.linalg").solve_triangular
    return solve(a, b, lower=op.lower, unit_diagonal=op.unit)


def _complex_fft(xp: Any, op: Any, x: Any) -> Any:
    return (
        xp.fft.ifftn(x, None, op.axes, "forward") if op.inverse else xp.fft.fftn(x, None, op.axes)
    )


def _inverse_real_fft(xp: Any, op: Any, x: Any, length: Any) -> Any:
    """cuFFT's own is undefined unless `x` is Hermitian, which a gradient need not be."""
    n, last = int(length), op.axes[-1] % len(x.shape)
    twice = 2 * np.arange(x.shape[last]).reshape(-1, *[1] * (len(x.shape) - last - 1))
    counts = np.where((twice == 0) | (twice == n), 1, 2 * (twice < n)).astype(x.dtype)
    sizes = (*(x.shape[axis] for axis in op.axes[:-1]), n)
    return xp.real(xp.fft.ifftn(xp.multiply(x, xp.asarray(counts)), sizes, op.axes, "forward"))


def _eigh(xp: Any, op: Any, a: Any) -> Any:
    return (xp.linalg.eigh if op.vectors else xp.linalg.eigvalsh)(a, op.triangle)


_LINEAR_ALGEBRA: dict[type, Routine] = {
    primitives.Cholesky: lambda xp, op, a: xp.linalg.cholesky(a),
    primitives.Solve: lambda xp, op, a, b: xp.linalg.solve(a, b),
    primitives.SolveTriangular: _solve_triangular,
    primitives.Inverse: lambda xp, op, a: xp.linalg.inv(a),
    primitives.Determinant: lambda xp, op, a: xp.linalg.det(a),
    primitives.LogDeterminant: lambda xp, op, a: xp.stack(list(xp.linalg.slogdet(a)), -1),
    factorizations.Eigh: _eigh,
    factorizations.SVD: lambda xp, op, a: xp.linalg.svd(a, op.full, op.vectors),
    factorizations.QR: lambda xp, op, a: xp.linalg.qr(a, "complete" if op.complete else "reduced"),
}
ROUTINES: dict[type, Routine] = {
    **_LINEAR_ALGEBRA,
    search.ArgSort: lambda xp, op, x: xp.argsort(x, op.axis),  # It is always stable.
    search.Nonzero: lambda xp, op, x: xp.stack(list(xp.nonzero(x))),
    search.SearchSorted: lambda xp, op, ordered, x: xp.searchsorted(ordered, x, op.side),
    fft.ComplexFFT: _complex_fft,
    fft.RealFFT: lambda xp, op, x: xp.fft.rfftn(x, None, op.axes),
    fft.InverseRealFFT: _inverse_real_fft,
}


@dataclass
class RunWithCupy:
    """Whatever is empty, singular or not finite is left to `on_host`, which words the errors.

    So are 16-bit floats, which only some of CuPy's functions take.
    """

    device: Device
    on_host: RunNode

    def __call__(self, *given: Any) -> list[Any]:
        rest = iter(given)
        values = [x.data if isinstance(x, Constant) else next(rest) for x in self.on_host.operands]
        strict = importlib.import_module("cupyx").errstate(linalg="raise")
        refusals = (np.linalg.LinAlgError, ValueError, NotImplementedError)
        if all(x.nbytes and x.dtype.name not in NARROW_FLOATS for x in values):
            with self.device, strict, contextlib.suppress(*refusals):
                if results := self._results(list(map(self.device.as_cupy, values))):
                    return results
        return self.on_host(*(x.get() if isinstance(x, DeviceArray) else x for x in given))

    def _results(self, arrays: list[Any]) -> list[DeviceArray]:
        xp, node = self.device.cupy, self.on_host.node

        def finite(found: list[Any]) -> bool:
            return type(node.op) not in _LINEAR_ALGEBRA or all(xp.isfinite(x).all() for x in found)

        if not finite(arrays):
            return []
        made = ROUTINES[type(node.op)](xp, node.op, *arrays)
        pairs = zip(made if len(node.outputs) > 1 else [made], node.outputs, strict=True)
        results = [xp.array(x, out.dtype, order="C") for x, out in pairs]
        return list(map(self.device.wrapped, results)) if finite(results) else []

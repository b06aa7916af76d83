"""Which results count as right: those that rounding could have given.

Besides the plain reference, the graph is run at a higher precision, and then with a few ulps of
noise in each inexact operation and in the terms of each sum. A result must lie within a small
multiple of the spread of these runs. So it must be exact wherever they agree, and a discrete result
on a threshold is not compared.
"""

import functools
import itertools
from contextlib import suppress
from unittest import mock

import numpy as np
from scipy import special

from kroton.core.dtypes import ALL_FLOATS, COMPLEXES, DISCRETE
from kroton.core.evaluation import run_node
from kroton.core.op import Opaque
from kroton.fft import ComplexFFT, InverseRealFFT, RealFFT
from kroton.linalg import primitives as linalg
from kroton.ops.broadcast import Sum
from kroton.ops.composite import LogSoftmax, LogSumExp, Normalize, SafeSoftmax, Softmax
from kroton.ops.contraction import Contraction, Conv, MatMul
from kroton.ops.einsum import Einsum
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import add, exp, log, sigmoid, softplus, subtract
from kroton.ops.promotion import Cast
from kroton.ops.running import CumProd, CumSum, Product, Recurrence
from kroton.ops.window import Unwindow
from kroton.transforms.control.call import expansion_of

ULPS, SPREADS, RUNS = 4, 4, 96
# The screen of the filters' gradient lets patches mix in twice as much as the other two do.
WINDOW_ULPS = {"result": 40, "images": 40, "filters": 80}
CHAOTIC_RUNS = 10 * RUNS
WIDER = {"float32": np.float64, "float64": np.longdouble}
WIDER |= {"complex64": np.complex128, "complex128": np.clongdouble}
PARTS = {"real", "imag", "conj", "complex", "where", "negative"}
TRANSFORMS = (ComplexFFT, InverseRealFFT, RealFFT)
EXACT = {"where", "maximum", "minimum", "negative", "absolute", "sign", "floor", "ceil", "rint"}
SOFTMAXES = (Softmax, SafeSoftmax)
SUMS = (Sum, Contraction, Unwindow)
SOLVERS = (
    *(linalg.Cholesky, linalg.CholeskyCotangent, linalg.Inverse, linalg.LogDeterminant),
    *(linalg.Solve, linalg.SolveTransposed, linalg.SolveTriangular),
)
COMBINING = (
    *SUMS,
    Product,
    CumSum,
    CumProd,
    Recurrence,
    *SOFTMAXES,
    LogSoftmax,
    LogSumExp,
    Normalize,
    Einsum,
    *SOLVERS,
)
_expansion_of = functools.lru_cache(64)(expansion_of)


def is_float(value):
    return value.dtype.kind == "f"


class Rounding:
    """Runs nodes at a higher precision if `wide`, and with noise if given a generator."""

    def __init__(self, wide, rng):
        self.wide, self.rng = wide, rng
        self.logarithms = {}
        habits = rng.random(5) < [0.5, 0.3, 0.25, 0.3, 0.25] if rng else [False] * 5
        self.flushes, self.doubts, self.snaps, self.stabilises, self.parts_apart = habits
        # Errors that all lean one way reach results that independent ones almost never do.
        self.ulps = rng and rng.choice([(-ULPS, ULPS)] * 4 + [(-ULPS, -1), (1, ULPS)])

    def shaken(self, value, dtype, least=0, keeps_sign=True):
        limits = np.finfo(dtype)
        ulp = limits.eps * (np.abs(value) + least) + limits.smallest_subnormal * (value != 0)
        noise = np.copysign(ulp, value) * self.rng.uniform(*self.ulps, value.shape)
        moved = value + noise.astype(value.dtype)
        if self.snaps:  # Noise alone never lands on 0 or 1, or makes two values equal.
            grid = np.ldexp(np.ones_like(value), np.frexp(ULPS * ulp)[1])
            moved = np.rint(value / grid) * grid
        allowed = value * moved >= 0 if keeps_sign else True
        return np.where(np.isfinite(value) & allowed & (moved != value), moved, value)

    def flushed(self, value, dtype):
        return np.where(np.abs(value) < np.finfo(dtype).tiny, value * 0, value)

    def reordered(self, op, result, tensors, sizes, dtype):
        """Terms may be combined in any order, and then a partial result may overflow."""
        finite = [np.abs(np.where(np.isfinite(x), x, 0)).astype(dtype) for x in tensors]
        if isinstance(op, Product):
            large, small = (
                op.reference(pick(finite[0] + (finite[0] == 0), 1))
                for pick in (np.maximum, np.minimum)
            )
            risky = np.isinf(large) | (small < np.finfo(dtype).tiny)
        else:
            terms = op.reference(*finite, *sizes)
            risky = np.isinf(terms)
            if self.flushes and isinstance(op, Contraction):  # Partial sums are flushed too.
                lost = self.rng.uniform(-ULPS, ULPS, result.shape) * np.finfo(dtype).tiny
                result = np.where(terms > 0, result + lost, result)
            if self.snaps:  # Terms that cancel may leave exactly nothing.
                result = np.where(np.abs(result) < ULPS * np.finfo(dtype).eps * terms, 0, result)
        return np.where(risky, self.rng.choice([np.nan, np.inf, -np.inf, 0]), result)

    def within_windows(self, op, result, tensors, sizes, dtype):
        """A convolution's error follows what lies under its filter, and nothing else.

        Each term counts as the largest value of its pixel times the largest weight of its filter.
        """
        shared_axes = {"result": range(1, result.ndim), "images": (0, *range(2, result.ndim))}
        squares = []
        for x, axes in zip(tensors, [1, tuple(shared_axes.get(op.role, [1]))], strict=True):
            peaks = np.abs(x).max(axes, keepdims=True, initial=0, where=np.isfinite(x))
            squares.append(np.broadcast_to(peaks.astype("float64") ** 2, x.shape))
        scale = np.sqrt(op.reference(*squares, *sizes))
        return self.shaken(result, dtype, WINDOW_ULPS[op.role] / ULPS * scale, keeps_sign=False)

    def normalised(self, op, dtype, x, gain, shift, epsilon):
        """Unlike the reference, this rounds the mean, whose sum may overflow."""
        count = x.dtype.type(np.prod([x.shape[axis] for axis in op.axes]))
        centred = x - self.shaken(x.sum(op.axes, keepdims=True) / count, dtype)
        variance = np.square(centred, dtype=np.longdouble).sum(op.axes, keepdims=True) / count
        return (centred / np.sqrt(variance + epsilon)).astype(x.dtype) * gain + shift

    def stable(self, node, result, tensors):
        """The logarithm of a result that underflows or overflows is still known."""
        op, out = node.op, node.outputs[0]
        if op == exp:
            self.logarithms[out] = tensors[0]
        elif op == sigmoid:
            self.logarithms[out] = -np.logaddexp(0, -tensors[0])
        elif isinstance(op, SOFTMAXES) and result.size:
            self.logarithms[out] = special.log_softmax(tensors[0], op.axes)
        return self.logarithms.get(node.inputs[0], result) if op == log else result

    def of_complex(self, op, tensors, sizes, dtype):
        """Each part's error follows the whole number's size, or that of a sum's or a line's terms.

        Which parts become infinite and which NaN depends on the order of the work. A part may also
        keep its own digits beside a huge one, which noise of the whole size would never show.
        """
        result = self.held(op.reference(*tensors, *sizes), dtype)
        is_exact = op.only_copies or (isinstance(op, Elemwise) and op.scalar.name in PARTS)
        if self.rng is None or is_exact or dtype in DISCRETE:
            return result
        size = np.abs(result)
        if isinstance(op, TRANSFORMS):
            size = size + np.abs(tensors[0]).sum(op.axes, keepdims=True)
        elif isinstance(op, COMBINING):
            size = size + op.reference(*map(np.abs, tensors), *sizes)
        wild = ~(size < np.finfo(dtype).max / 64)
        shaken = result.copy()
        for part in [shaken.real, shaken.imag] if dtype in COMPLEXES else [shaken]:
            odd = self.rng.choice([np.nan, np.inf, -np.inf, 0])
            least = 0 if self.parts_apart else size
            moved = self.shaken(part, dtype, least, keeps_sign=False)
            # Operands that were snapped err alike in every run, and by more than this step does.
            cancels = self.snaps & (np.abs(part) < SPREADS * ULPS * np.finfo(dtype).eps * least)
            part[...] = np.where(wild, odd, np.where(cancels, 0, moved))
        return shaken

    def __call__(self, node, values, impl=None):
        op, dtype = node.op, node.outputs[0].dtype
        if node.primitive.expands_to_loops:  # It rounds as the operations of its expansion do.
            op = _expansion_of(node)
        if isinstance(op.as_primitive(), Opaque):
            cells = [[None] for _ in node.outputs]
            op.perform(node, list(values), cells)
            return [np.asarray(cell[0]) for cell in cells]
        pairs = zip(node.inputs[: op.tensors], values, strict=False)
        tensors = [self.held(value, x.dtype) for x, value in pairs]
        sizes = [int(size) for size in values[len(tensors) :]]
        if any(x.dtype in COMPLEXES for x in (*node.inputs, *node.outputs)):
            return [self.of_complex(op, tensors, sizes, dtype)]
        noisy = self.rng is not None and dtype in ALL_FLOATS
        combines = (
            isinstance(op, COMBINING) or op in (add, subtract) or getattr(op, "accumulate", False)
        )
        if self.flushes:
            operands = zip(tensors, node.inputs, strict=False)
            tensors = [self.flushed(v, x.dtype) if is_float(v) else v for v, x in operands]
        if noisy and combines:
            tensors = [self.shaken(x, dtype) if is_float(x) else x for x in tensors]
        try:
            result = op.reference(*tensors, *sizes)
        except TypeError:  # SciPy has few functions of long doubles.
            result = op.reference(*(x.astype("float64") for x in tensors), *sizes)
        if noisy and isinstance(op, Normalize):
            result = self.normalised(op, dtype, *tensors)
        if self.stabilises:
            result = self.stable(node, result, tensors)
        if self.doubts and (isinstance(op, SOFTMAXES) or op in (exp, sigmoid)):
            # Past every precision's range, a stable form may still give the right value.
            lost = np.isfinite(tensors[0]) & ((result == 0) | np.isinf(result))
            stand_in = np.nan if self.rng.random() < 0.2 else np.exp(-7 * self.rng.random())
            result = np.where(lost, np.where(np.isinf(result), stand_in**-10, stand_in), result)
        if self.snaps and op in (sigmoid, softplus):
            result = self.flushed(result, dtype)
        result = self.held(result, dtype)
        if noisy and isinstance(op, (*SUMS, Product)):
            result = self.held(self.reordered(op, result, tensors, sizes, dtype), dtype)
        if noisy and isinstance(op, Conv) and dtype == "float32":
            result = self.within_windows(op, result, tensors, sizes, dtype)
        rounds = isinstance(op, Cast) or (isinstance(op, Elemwise) and op.scalar.name not in EXACT)
        if noisy and (combines or rounds):
            result = self.shaken(result, dtype, least=isinstance(op, LogSoftmax | LogSumExp))
        return [result]

    def held(self, value, dtype):
        return np.asarray(value, WIDER.get(dtype, dtype) if self.wide else dtype)


def summing_in_order(node, values, impl=None):
    """Adds terms one by one: a sum's in float64, and a product's at its own precision.

    Where huge terms cancel, the order decides what is left, and many like ones round the same way.
    """
    if isinstance(node.op, MatMul) and is_float(values[0]) and values[0].shape[-1]:
        a, b = values
        products = (a[..., :, [k]] * b[..., [k], :] for k in range(a.shape[-1]))
        return [functools.reduce(np.add, products)]
    if not (isinstance(node.op, Sum) and is_float(values[0]) and values[0].size):
        return run_node(node, values, impl)
    axes = node.op.axes
    terms = np.moveaxis(values[0], axes, range(len(axes)))
    terms = terms.reshape(-1, *terms.shape[len(axes) :])
    return [np.asarray(terms.cumsum(0, "float64")[-1], terms.dtype)]


def other_runs(run):
    """What `run` gives at a higher precision, with many draws of noise, and summed in order."""
    rng = np.random.default_rng(0)
    draws = (Rounding(number % 2 == 0, rng if number else None) for number in range(CHAOTIC_RUNS))
    for rounding in itertools.chain(itertools.islice(draws, RUNS), [summing_in_order], draws):
        with mock.patch("kroton.core.evaluation.run_node", rounding), np.errstate(all="ignore"):
            results = None
            with suppress(IndexError, ValueError):  # Noise may lead into a branch that fails.
                results = run()
        if results is not None:
            yield results


def wrong_elements(found, runs):
    """A mask of those that lie outside what `runs` allow."""
    runs = [run for run in runs if run.shape == found.shape]
    if not runs:
        return np.array(True)
    low, high = (functools.reduce(pick, runs) for pick in (np.minimum, np.maximum))
    if not is_float(found):
        return (low == high) & (found != low)
    with np.errstate(all="ignore"):
        all_nan = functools.reduce(np.logical_and, map(np.isnan, runs))
        margin = SPREADS * (high - low) + np.finfo(found.dtype).tiny
        inside = (low - margin <= found) & (found <= high + margin)
        inside |= (found == low.astype(found.dtype)) | (found == high.astype(found.dtype))
        unsettled = ~np.isfinite(margin) & (low != high)
        return np.where(all_nan, ~np.isnan(found), ~inside & ~unsettled)


def is_chaotic(runs, places):
    """Whether the runs share no digit at these places. Then few of them show how far one can go."""
    values = np.array([run[places] for run in runs if run.shape == runs[0].shape], "float64")
    with np.errstate(all="ignore"):
        return bool((np.ptp(values, axis=0) > np.median(np.abs(values), axis=0)).all())


def assert_right(found, plain, run):
    """`plain` is what `run` gave, and `found` is to be judged. Both are lists of arrays."""
    assert [x.dtype for x in found] == [x.dtype for x in plain]
    runs, others = [[x] for x in plain], other_runs(run)
    doubted = range(len(found))
    strays = [0] * len(found)  # In a chaotic result, even late runs fall outside the earlier ones.
    while doubted := [i for i in doubted if wrong_elements(found[i], runs[i]).any()]:
        if len(runs[doubted[0]]) == RUNS + 2 and not all(
            is_chaotic(runs[i], wrong_elements(found[i], runs[i])) for i in doubted
        ):
            break
        results = next(others, None)
        if results is None:
            break
        for i in doubted:
            if RUNS // 2 < len(runs[i]) < RUNS + 2 and results[i].shape == found[i].shape:
                strays[i] += wrong_elements(results[i], runs[i]).sum()
            runs[i].append(results[i])
    for i in doubted:
        assert found[i].shape == plain[i].shape, f"result {i} has the wrong shape"
        wrong = wrong_elements(found[i], runs[i])
        assert wrong.sum() <= strays[i], (
            f"result {i} is wrong in {wrong.sum()} of {wrong.size} places, first at "
            f"{np.argwhere(wrong)[0]}: {found[i][wrong][:4]}, not {plain[i][wrong][:4]}"
        )

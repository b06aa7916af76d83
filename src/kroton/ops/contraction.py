"""Matrix products and convolutions, which every back end implements in its own way."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import COMPLEXES, DISCRETE, NARROW_FLOATS, TABLE
from kroton.core.op import Batched, Extent, Inferred, choose_by_size
from kroton.core.sizes import Size
from kroton.core.variable import Variable
from kroton.errors import GraphTypeError, ShapeError
from kroton.ops import functions
from kroton.ops.broadcast import Sum, sum_to
from kroton.ops.extents import extent, extents, product
from kroton.ops.functions import multiply
from kroton.ops.lowering import CustomCall, Lowered
from kroton.ops.promotion import Cast, cast, promote
from kroton.ops.views import (
    DimShuffle,
    Reshape,
    dims,
    moved,
    require_sizes,
    restore_axes,
    shuffle,
    stretched_sizes,
)
from kroton.ops.window import count_windows

Place = tuple[int, int]  # An axis of one example, and the number of groups that it holds.
_LONGEST_SPECIALISED, _LONGEST_SPECIALISED_IN_STACKS = 8, 16
_LARGEST_WIDENED_FIRST = 1024  # Elements of a narrow matrix. Small products fuse as float32.
_FEW_COLUMNS = 3


def resized(x: Variable, start: int, stop: int, sizes: Sequence[Extent]) -> Variable:
    """`x` with the axes from `start` up to `stop` reshaped to `sizes`."""
    old = extents(x)
    return Reshape(exact=True)(x, *old[:start], *sizes, *old[stop:])


def side_by_side(
    apply: Callable[[Variable], Variable], x: Variable, size: Extent, source: Place, target: Place
) -> Variable:
    """Put the examples side by side within each group at `source`, and part them at `target`.

    This batches a product in which only `x` is mapped, and the batch is still one product.
    """
    axis, groups = source
    each = extent(x, axis + 1)
    if groups > 1:
        each = each // groups
        x = moved(resized(x, axis + 1, axis + 2, [groups, each]), 0, axis + 1)
        y = apply(resized(x, axis, axis + 3, [product([groups, size, each])]))
    else:
        y = apply(resized(moved(x, 0, axis), axis, axis + 2, [product([size, each])]))
    axis, groups = target
    if groups == 1:
        return moved(resized(y, axis, axis + 1, [size, each]), axis, 0)
    y = moved(resized(y, axis, axis + 1, [groups, size, each]), axis + 1, 0)
    return resized(y, axis + 1, axis + 3, [groups * each])


def _parts(z: Variable) -> list[Variable]:
    """The real and the imaginary part, or only the first for a real tensor that was converted."""
    if isinstance(z.producer, Cast) and z.operands[0].dtype not in COMPLEXES:
        return [cast(z.operands[0], TABLE[z.dtype].arithmetic)]
    return [functions.real(z), functions.imag(z)]


class Contraction(Lowered):
    """A sum of products of two operands."""

    def expand(self, a: Variable, b: Variable, *sizes: Variable) -> Variable | None:
        """Narrow floats are multiplied in a wider one, and complex numbers part by part."""
        if a.dtype in NARROW_FLOATS:
            wide = TABLE[a.dtype].arithmetic
            return cast(self(cast(a, wide), cast(b, wide), *sizes), a.dtype)
        if a.dtype not in COMPLEXES:
            return None
        match [self(x, y, *sizes) for x in _parts(a) for y in _parts(b)]:
            case [reals, first, second, imaginaries]:
                return functions.complex(reals - imaginaries, first + second)
            case [reals, mixed]:
                return functions.complex(reals, mixed)
            case products:
                return cast(products[0], a.dtype)

    def jvp(self, tangents: list[Any], out: Variable, *inputs: Variable) -> Variable:
        (a, b, *sizes), (da, db) = inputs, tangents[:2]
        pairs = [(da, b), (a, db)]
        terms = [self(x, y, *sizes) for x, y in pairs if x is not None and y is not None]
        return functools.reduce(operator.add, terms)


def transposed(x: Variable) -> Variable:
    return shuffle(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def is_transposed(x: Variable) -> bool:
    return isinstance(x.producer, DimShuffle) and x.producer.order[-2:] == (x.ndim - 1, x.ndim - 2)


def _specialise_small(need: ShapeConstraints, a: Variable, b: Variable) -> None:
    """Products of small matrices are unrolled, which needs their sides.

    Where weights have fixed one side, another is likely a batch or a length, and is left to vary.
    """
    matrices = [x.sizes[-2:] for x in ((a, b) if a.ndim > 2 else (b,))]
    sides = [side for matrix in matrices for side in matrix if side != 1]
    if any(1 not in matrix for matrix in matrices) and all(map(sz.as_symbol, sides)):
        longest = _LONGEST_SPECIALISED_IN_STACKS if a.ndim > 2 else _LONGEST_SPECIALISED
        need.specialise(sum(sides), longest)


@dataclass(frozen=True)
class MatMul(Contraction):
    """The product of matrices, or of stacks of them with one rank that broadcast together."""

    @property
    def verb(self) -> str:
        return "multiply the matrices"

    def prepare(self, *operands: Any) -> list[Variable]:
        a, b = promote(operands)
        if a.ndim != b.ndim or a.ndim < 2:
            raise GraphTypeError(f"{a!r} and {b!r} are not stacks of matrices with one rank")
        return [a, b]

    def infer(self, need: ShapeConstraints, a: Variable, b: Variable) -> Inferred:
        need.equal(a.sizes[-1], b.sizes[-2], "the first has {} columns and the second has {} rows")
        if 1 not in (sides := (*a.sizes[-2:], *b.sizes[-2:])):
            need.product_sides += sides
        _specialise_small(need, a, b)
        return a.dtype, [*stretched_sizes(need, [a, b], a.ndim - 2), a.sizes[-2], b.sizes[-1]]

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def vjp(self, g: Variable, out: Variable, a: Variable, b: Variable) -> list[Variable]:
        def product(left: Variable, right: Variable, like: Variable) -> Variable:
            if not is_transposed(like):
                return sum_to(self(left, right), like)
            # The gradient of a transposed matrix is made to lie as the matrix itself does.
            return sum_to(transposed(self(transposed(right), transposed(left))), like)

        return [product(g, transposed(b), a), product(transposed(a), g, b)]

    def batch(self, size: Extent, a: Batched, b: Batched) -> Variable:
        if a.mapped and b.mapped:
            return self(a.value, b.value)
        if a.mapped:
            return self._by_rows(size, a.value, b.value)
        return transposed(self._by_rows(size, transposed(b.value), transposed(a.value)))

    def _by_rows(self, size: Extent, mapped: Variable, shared: Variable) -> Variable:
        rows = (shared.ndim - 2, 1)
        return side_by_side(lambda tall: self(tall, shared), mapped, size, rows, rows)

    def batches_steps(self, varying: Sequence[bool], a: Variable, b: Variable) -> bool:
        """The rows of all the steps make one tall product."""
        return a.ndim == 2 and not varying[1]

    def decompose(self, a: Variable, b: Variable) -> Variable | None:
        """A large matrix that was cast from a narrow float stays narrow in memory."""
        left, right = _before_widening(a), _before_widening(b)
        if left is None and right is None:
            return None
        is_exact = left is not None and right is not None and left.dtype == right.dtype
        op = WideningProduct(is_exact)
        if left is not None and _is_large(a) and choose_by_size(_are_few, b.sizes[-1]):
            return transposed(op(transposed(b), transposed(left)))
        return op(a, right) if right is not None and _is_large(b) else None

    def expand(self, a: Variable, b: Variable, *sizes: Variable) -> Variable | None:
        """With a vector on either side no element is used twice, so a fused sum is as fast."""
        has_vector = 1 in (*a.sizes[-2:], *b.sizes[-2:])
        if a.dtype in NARROW_FLOATS or not (has_vector or a.dtype in DISCRETE):
            return super().expand(a, b)
        terms = multiply(restore_axes(a, [a.ndim]), restore_axes(b, [b.ndim - 2]))
        return Sum((a.ndim - 1,))(terms)


def _before_widening(x: Variable) -> Variable | None:
    """The narrow floats that `x` holds as float32, if it is a cast of some."""
    if isinstance(op := x.producer, DimShuffle):
        narrow = _before_widening(x.operands[0])
        return None if narrow is None else op(narrow)
    is_widened = op == Cast("float32") and x.operands[0].dtype in NARROW_FLOATS
    return x.operands[0] if is_widened else None


def _is_large(x: Variable) -> bool:
    elements = sz.product(x.sizes[-2:])
    return 1 not in x.sizes[-2:] and choose_by_size(lambda n: n > _LARGEST_WIDENED_FIRST, elements)


def _are_few(columns: int) -> bool:
    return columns <= _FEW_COLUMNS


@dataclass(frozen=True)
class WideningProduct(CustomCall):
    """`MatMul` of float32 and a narrow float, which is widened only as it is multiplied."""

    both_narrow: bool  # The values of the first operand fit the dtype of the second.

    def lowers(self, dtype: str) -> bool:
        return True

    def infer(self, need: ShapeConstraints, a: Variable, b: Variable) -> Inferred:
        return MatMul().infer(need, a, b)

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b.astype(a.dtype)

    def batch(self, size: Extent, a: Batched, b: Batched) -> Variable | None:
        if b.mapped:
            return None
        rows = (b.value.ndim - 2, 1)
        return side_by_side(lambda tall: self(tall, b.value), a.value, size, rows, rows)

    def batches_steps(self, varying: Sequence[bool], a: Variable, b: Variable) -> bool:
        return MatMul().batches_steps(varying, a, b)


_PATCHES = 2**18  # The elements of its windows that the reference of a convolution copies at once.


class Geometry(NamedTuple):
    """The sizes of a convolution. The tuples have one entry for each spatial axis."""

    batch: Any
    channels: Any
    filters: Any
    image: tuple[Any, ...]
    kernel: tuple[Any, ...]
    result: tuple[Any, ...]
    before: tuple[Any, ...]
    after: tuple[Any, ...]


@dataclass(frozen=True)
class Conv(Contraction):
    """Correlation of images (batch, channels, ...) with filters (filters, channels / groups, ...).

    The role names what is computed from the other two; each is the derivative of the others.
    `padding` is all the amounts before, then all those after:

    - `Conv("result", ...)(images, filters, *padding)`
    - `Conv("images", ...)(result, filters, *padding, *image_size)`
    - `Conv("filters", ...)(images, result, *padding, *filter_size)`
    """

    role: Literal["result", "images", "filters"]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int = 1
    tensors = 2

    def __post_init__(self) -> None:
        if len(self.strides) != len(self.dilations) or not self.strides:
            raise ShapeError("a convolution needs one stride and one dilation per spatial axis")
        if min(*self.strides, *self.dilations, self.groups) < 1:
            raise ShapeError(f"strides, dilations and groups must be at least 1 in {self}")

    @property
    def verb(self) -> str:
        return "convolve" if self.role == "result" else f"find a convolution's {self.role} from"

    def prepare(self, a: Any, b: Any, *sizes: Any) -> list[Variable]:
        a, b = promote([a, b], "float")
        if not a.ndim == b.ndim == len(self.strides) + 2:
            raise GraphTypeError(
                f"a {len(self.strides)}-d convolution takes tensors with "
                f"{len(self.strides) + 2} axes, not {a!r} and {b!r}"
            )
        return super().prepare(a, b, *sizes)

    def spans(self, kernel: Sequence[Any]) -> list[Any]:
        return [(size - 1) * step + 1 for size, step in zip(kernel, self.dilations, strict=True)]

    def geometry(
        self, need: ShapeConstraints, a: Sequence[Size], b: Sequence[Size], sizes: Sequence[Size]
    ) -> Geometry:
        n, groups = len(self.strides), self.groups
        require_sizes(need, sizes)
        before, after, given = (tuple(sizes[i * n : (i + 1) * n]) for i in range(3))
        if self.role == "result":
            batch, filters, image, kernel, result = a[0], b[0], a[2:], b[2:], None
            problem = "the images have {} channels and the filters take {}"
            channels = need.equal(a[1], b[1] * groups, problem)
        elif self.role == "images":
            batch, channels, image, kernel, result = a[0], b[1] * groups, given, b[2:], a[2:]
            filters = need.equal(a[1], b[0], "there are {} channels for {} filters")
        else:
            channels, filters, image, kernel, result = a[1], b[1], a[2:], given, b[2:]
            batch = need.equal(a[0], b[0], "the batch sizes are {} and {}")
        for count in (channels, filters):
            problem = f"{{}} channels do not divide into {groups} groups"
            need.equal(sz.remainder(count, groups), 0, problem, count)
        padded = [sum(parts) for parts in zip(before, image, after, strict=True)]
        axes = zip(padded, self.spans(kernel), self.strides, strict=True)
        fitting = tuple(count_windows(need, *axis) for axis in axes)
        for found, count in zip(result or (), fitting, strict=False):
            need.equal(found, count, "the result has {} positions on an axis where {} fit")
        return Geometry(
            batch, channels, filters, tuple(image), tuple(kernel), fitting, before, after
        )

    def _shape(self, g: Geometry) -> tuple[Any, ...]:
        if self.role == "filters":
            return (g.filters, g.channels // self.groups, *g.kernel)
        if self.role == "images":
            return (g.batch, g.channels, *g.image)
        return (g.batch, g.filters, *g.result)

    def infer(self, need: ShapeConstraints, a: Variable, b: Variable, *sizes: Size) -> Inferred:
        g = self.geometry(need, a.sizes, b.sizes, sizes)
        need.product_sides.append(g.batch)
        if len(g.image) > 1:
            need.images.append(g.image)
        return a.dtype, self._shape(g)

    def _patches(self, g: Geometry, images: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
        """Parts of the result, each with its windows as (examples, groups, terms, positions)."""
        n = len(g.image)
        padded = np.pad(images, [(0, 0), (0, 0), *zip(g.before, g.after, strict=True)])
        windows: Any = sliding_window_view(padded, self.spans(g.kernel), tuple(range(-n, 0)))
        windows = windows[(..., *(slice(None, None, s) for s in self.strides + self.dilations))]
        windows = np.moveaxis(windows, range(2, 2 + n), range(-n, 0))
        terms = g.channels // self.groups * math.prod(g.kernel)
        rows = _PATCHES // (self.groups * terms * math.prod(g.result[1:]) or 1) or 1
        examples = rows // g.result[0] or 1
        for first, top in itertools.product(
            range(0, g.batch, examples), range(0, g.result[0], rows)
        ):
            band = slice(top, top + rows), *[slice(None)] * (n - 1)
            part = slice(first, first + examples), ..., *band
            seen = windows[part]
            yield part, seen.reshape(len(seen), self.groups, terms, math.prod(seen.shape[-n:]))

    def _by_group(self, maps: np.ndarray) -> np.ndarray:
        count, channels, *sides = maps.shape
        return maps.reshape(count, self.groups, channels // self.groups, math.prod(sides))

    def _images(self, g: Geometry, result: np.ndarray, filters: np.ndarray) -> np.ndarray:
        sides = map(sum, zip(g.before, g.image, g.after, strict=True))
        padded: Any = np.zeros((g.batch, g.channels, *sides), result.dtype)
        grouped = self._by_group(result)
        product = np.multiply if g.filters == self.groups else np.matmul  # It is slow for one term.
        for tap in np.ndindex(g.kernel):
            weights = self._by_group(filters[(None, ..., *tap)]).swapaxes(-1, -2).copy()
            axes = zip(tap, self.dilations, g.result, self.strides, strict=True)
            seen = padded[(..., *(slice(t * d, t * d + n * s, s) for t, d, n, s in axes))]
            seen += product(weights, grouped).reshape(seen.shape)
        return padded[(..., *(slice(p, p + n) for p, n in zip(g.before, g.image, strict=True)))]

    def reference(self, a: np.ndarray, b: np.ndarray, *sizes: int) -> np.ndarray:
        """It uses `matmul`, since `dot` takes a 1 by 1 zero times NaN to be zero."""
        if a.dtype.name in NARROW_FLOATS:
            return self.reference(a.astype("float32"), b.astype("float32"), *sizes).astype(a.dtype)
        g = self.geometry(ShapeConstraints(), a.shape, b.shape, sizes)
        if self.role == "images":
            return self._images(g, a, b)
        out = np.zeros(self._shape(g), a.dtype)
        weights = self._by_group((b if self.role == "result" else out)[None])[0]
        for part, patches in self._patches(g, a):
            if self.role == "result":
                out[part] = (weights @ patches).reshape(out[part].shape)
            else:
                weights += (self._by_group(b[part]) @ patches.swapaxes(-1, -2)).sum(0)
        return out

    def vjp(
        self, g: Variable, out: Variable, a: Variable, b: Variable, *sizes: Variable
    ) -> list[Variable]:
        padding = sizes[: 2 * len(self.strides)]

        def result(images: Variable, filters: Variable) -> Variable:
            return replace(self, role="result")(images, filters, *padding)

        def images(top: Variable, filters: Variable, like: Variable) -> Variable:
            return replace(self, role="images")(top, filters, *padding, *dims(like)[2:])

        def filters(images: Variable, top: Variable, like: Variable) -> Variable:
            return replace(self, role="filters")(images, top, *padding, *dims(like)[2:])

        if self.role == "result":
            return [images(g, b, a), filters(a, g, b)]
        if self.role == "images":
            return [result(g, b), filters(g, a, b)]
        return [images(b, g, a), result(a, g)]

    def batch(self, size: Extent, a: Batched, b: Batched, *operands: Batched) -> Variable | None:
        """With both operands mapped it is no convolution: see `control/batching/patches.py`."""
        sizes, groups = [n.value for n in operands], self.groups
        if a.mapped and b.mapped:
            return None
        if a.mapped:
            places = ((1, groups), (1, 1)) if self.role == "filters" else ((0, 1), (0, 1))
            return side_by_side(lambda x: self(x, b.value, *sizes), a.value, size, *places)
        places = {
            "result": ((0, groups), (1, groups)),
            "images": ((1, 1), (1, groups)),
            "filters": ((1, groups), (0, groups)),
        }[self.role]
        return side_by_side(lambda x: self(a.value, x, *sizes), b.value, size, *places)

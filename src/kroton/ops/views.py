"""Primitives that read sizes, or show the same elements in another arrangement."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.kernel.expr import Expr, Index, scalar
from kroton.core.op import Batched, Extent, Inferred, Primitive, size_of
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.variable import Apply, Constant, Variable, constant, type_for
from kroton.errors import ShapeError
from kroton.ops.batching import (
    always,
    over_leading_axes,
)
from kroton.ops.lowering import At, Layout, Map, Reader
from kroton.ops.pass_through import PassThrough

BROADCAST_HINT = "\nAn axis broadcasts only if it is declared with size 1."


def _product(a: Index, b: Index) -> Index:
    return Index.of(scalar("multiply", a.value, b.value))


@dataclass(frozen=True)
class SizeValue(Map):
    """A size expression as an int64 scalar. It occurs only in frozen graphs."""

    size: Size

    def infer(self, need: ShapeConstraints) -> Inferred:
        return "int64", ()

    def size_value(self) -> Size:
        return self.size

    def element(self, k: Reader, at: At, out: Variable) -> Expr:
        """A product of sizes wraps around as a number does, where a register would saturate."""
        total = Index()
        for monomial, coefficient in sz.terms_of(self.size):
            factors = [Index(offset=atom.size) for atom in monomial] or [Index(offset=1)]
            total += functools.reduce(_product, factors) * coefficient
        return total.value


@dataclass(frozen=True)
class Dim(Primitive):
    """The size of one axis."""

    axis: int

    @property
    def runs_on_host(self) -> bool:
        """It becomes a size expression when the graph is frozen."""
        return False

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        return "int64", ()

    def reference(self, x: np.ndarray) -> int:
        return x.shape[self.axis]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        return []

    def batch(self, size: Extent, x: Batched) -> Variable:
        return Dim(self.axis + 1)(x.value)

    def size_value(self, x: Variable) -> Size:
        return x.sizes[self.axis]

    def is_weak(self, inputs: Sequence[Variable]) -> bool:
        return True


def dims(x: Variable) -> list[Variable]:
    return [Dim(axis)(x) for axis in range(x.ndim)]


@dataclass(frozen=True, kw_only=True)
class Identity(PassThrough):
    """`Identity(...)(x, *others)` is `x`, as a variable of its own. Derivatives pass through it.

    Each field adds one thing, and with none there are no `others`.
    """

    # The sizes of `x`, which are checked. An axis given as None does not broadcast.
    declared: tuple[int | None, ...] | None = None
    # "sizes": the others are two sizes, which must be equal. "shape": `x` has the other's shape.
    # The error reads "cannot {action} {x}: {problem}", with `problem` a template over two sizes.
    agreeing: Literal["sizes", "shape"] | None = None
    action: str = ""
    problem: str = ""
    # The last `steps` operations on the way to `x` are one subscript, such as `a[1:, rows]`, which
    # `set_subtensor` undoes. `masked` says that the subscript is one boolean mask.
    steps: int | None = None
    masked: bool = False
    # The other is a `Trapping`. The node stays, since a plan runs only the traps that it reaches.
    after_guard: bool = False

    unhashed_fields = ("action", "problem")  # They quote the names of variables.

    def __getstate__(self) -> dict[str, Any]:
        """Fields at their defaults are left out."""
        defaults = {field.name: field.default for field in fields(Identity)}.items()
        return {name: x for name, x in vars(self).items() if (name, x) not in defaults}

    def __str__(self) -> str:
        shown = (field.name for field in fields(self) if field.name in self.__getstate__())
        return self._described([name for name in shown if name not in self.unhashed_fields])

    @property
    def tensors(self) -> int:  # type: ignore[override]
        return 2 if self.after_guard or self.agreeing == "shape" else 1

    @property
    def is_view(self) -> bool:  # type: ignore[override]
        return self.tensors == 1

    @property
    def rearranges(self) -> bool:  # type: ignore[override]
        return self.tensors == 1

    @property
    def checks_values(self) -> bool:
        return self.after_guard

    @property
    def verb(self) -> str:
        if self.declared is not None:
            return f"declare shape {self.declared} for"
        return self.action or super().verb

    def infer(self, need: ShapeConstraints, x: Variable, *others: Any) -> Inferred:
        if self.declared is not None:
            return x.dtype, [
                size if want is None else need.equal(size, want, f"axis {axis} is {{}}, not {{}}")
                for axis, (size, want) in enumerate(zip(x.sizes, self.declared, strict=True))
            ]
        if self.agreeing == "shape":
            for axis, sizes in enumerate(zip(others[0].sizes, x.sizes, strict=True)):
                need.equal(*sizes, f"axis {axis} {self.problem}")
            return x.dtype, others[0].sizes
        if self.agreeing == "sizes":
            need.equal(others[0], others[1], self.problem)
        return super().infer(need, x, *others)

    def make_node(self, *operands: Any) -> Apply:
        node = super().make_node(*operands)
        if self.declared is not None:
            (out,) = node.outputs
            pairs = zip(out.sizes, self.declared, strict=True)
            out.sizes = tuple(UNKNOWN if n == 1 and want is None else n for n, want in pairs)
            out.type = type_for(out.dtype, out.sizes)
        return node

    def jvp(self, tangents: list[Any], out: Variable, *inputs: Any) -> Variable:
        return tangents[0]

    def batch(self, size: Extent, x: Batched, *others: Batched) -> Variable:
        if self.declared is not None:
            return Identity(declared=(None, *self.declared))(x.value)
        # The steps of a subscript are no longer those that lead to `x`.
        return over_leading_axes(self, size, x, *others) if self.steps is None else x.value

    def expand(self, x: Variable, *others: Variable) -> Variable | None:
        return None if self.after_guard else x


def sizes_agree(action: str, problem: str) -> Identity:
    """`sizes_agree(action, problem)(x, a, b)` is `x`, if the sizes `a` and `b` are equal."""
    return Identity(agreeing="sizes", action=action, problem=problem)


def only_declares(op: Primitive | None) -> bool:
    return isinstance(op, Identity) and op.declared is not None


def with_pattern(x: Variable, broadcastable: Sequence[bool]) -> Variable:
    """`x`, with exactly these axes broadcasting."""
    if x.broadcastable == tuple(broadcastable):
        return x
    return Identity(declared=tuple(1 if broadcasts else None for broadcasts in broadcastable))(x)


@dataclass(frozen=True)
class DimShuffle(Map):
    """Reorder axes. None inserts an axis of size 1; an axis left out must have size 1."""

    order: tuple[int | None, ...]
    tensors = 1
    rearranges = True
    is_view = True
    linear = True
    batches_steps = always
    reorders = True

    @property
    def verb(self) -> str:
        return f"take axes {self.order} of"

    def infer(self, need: ShapeConstraints, x: Variable) -> Inferred:
        kept = [axis for axis in self.order if axis is not None]
        if len(set(kept)) < len(kept) or not all(0 <= axis < x.ndim for axis in kept):
            raise ShapeError(f"{self.order} is not an order of the {x.ndim} axes of {x!r}")
        for axis in set(range(x.ndim)).difference(kept):
            need.equal(x.sizes[axis], 1, f"axis {axis} is dropped, but its size is {{}}, not {{}}")
        return x.dtype, [1 if axis is None else x.sizes[axis] for axis in self.order]

    def reference(self, x: np.ndarray) -> np.ndarray:
        kept = [axis for axis in self.order if axis is not None]
        moved = x.transpose([*kept, *(axis for axis in range(x.ndim) if axis not in kept)])
        return moved.reshape([1 if axis is None else x.shape[axis] for axis in self.order])

    def vjp(self, g: Variable, out: Variable, x: Variable) -> list[Variable]:
        order = self.order
        return [shuffle(g, [order.index(a) if a in order else None for a in range(x.ndim)])]

    def batch(self, size: Extent, x: Batched) -> Variable:
        return shuffle(x.value, [0, *(None if axis is None else axis + 1 for axis in self.order)])

    def element(self, k: Reader, at: At, out: Variable, x: Variable) -> Expr:
        places = dict(zip(self.order, at, strict=True))
        return k.read(x, [places.get(axis, Index()) for axis in range(x.ndim)])


def shuffle(x: Variable, order: Sequence[int | None]) -> Variable:
    order = tuple(order)
    return x if order == tuple(range(x.ndim)) else DimShuffle(order)(x)


def pad_rank(x: Variable, ndim: int) -> Variable:
    """Add leading axes of size 1 until there are `ndim`."""
    if x.ndim >= ndim:
        return x
    if isinstance(x, Constant) and x.is_literal and not x.ndim:
        return constant(x.data.reshape((1,) * ndim))
    return DimShuffle((None,) * (ndim - x.ndim) + tuple(range(x.ndim)))(x)


def restore_axes(x: Variable, axes: Sequence[int]) -> Variable:
    """Insert axes of size 1 where a reduction over `axes` removed them."""
    kept = iter(range(x.ndim))
    return shuffle(x, [None if a in axes else next(kept) for a in range(x.ndim + len(axes))])


def moved(x: Variable, source: int, target: int) -> Variable:
    order = [axis for axis in range(x.ndim) if axis != source]
    return shuffle(x, [*order[:target], source, *order[target:]])


def spread(vector: Variable, ndim: int) -> Variable:
    """One number for each example, shaped to broadcast against a batch with `ndim` axes."""
    return restore_axes(vector, range(1, ndim))


def stretched_sizes(need: ShapeConstraints, operands: Sequence[Variable], axes: int) -> list[Size]:
    """The common sizes of the first `axes` axes of operands that broadcast together."""
    sizes = []
    for axis in range(axes):
        fixed = [x.sizes[axis] for x in operands if not x.broadcastable[axis]]
        size = fixed[0] if fixed else 1
        for other in fixed[1:]:
            if other != size:
                problem = f"axis {axis} is {{}} in one and {{}} in the other{BROADCAST_HINT}"
                size = need.equal(size, other, problem)
        sizes.append(size)
    return sizes


def require_fit(need: ShapeConstraints, x: Variable, sizes: Sequence[Size]) -> None:
    """Require that `x` has these sizes, or broadcasts to them."""
    if x.ndim != len(sizes):
        raise ShapeError(f"{x!r} has {x.ndim} axes, too many to fill {len(sizes)}")
    for axis, size in enumerate(sizes):
        if not x.broadcastable[axis]:
            problem = f"axis {axis} is {{}} where {{}} is needed{BROADCAST_HINT}"
            need.equal(x.sizes[axis], size, problem)


def require_sizes(need: ShapeConstraints, sizes: Sequence[Size]) -> None:
    for size in sizes:
        need.at_most(0, size, "a size cannot be {1}")


def _may_be_wildcard(size: Size) -> bool:
    """Sizes computed from other sizes are taken at their word; only a given number can be -1."""
    if isinstance(size, int):
        return size == -1
    return any(not symbol.nonnegative for symbol in size.symbols)


@dataclass(frozen=True)
class Reshape(Map):
    """`Reshape()(x, *sizes)`. One size may be -1, unless they are `exact`."""

    exact: bool = False
    tensors = 1
    rearranges = True
    is_view = True
    linear = True
    batches_steps = always
    reorders = True

    @property
    def verb(self) -> str:
        return "reshape"

    def infer(self, need: ShapeConstraints, x: Variable, *wanted: Size) -> Inferred:
        if wanted.count(-1) > 1:
            raise ShapeError(f"cannot reshape {x!r} to {wanted}: only one size can be -1")
        total, sizes = sz.product(x.sizes), list(wanted)
        problem = "the new shape (" + ", ".join(["{}"] * len(wanted)) + ") does not fit"
        for axis, size in enumerate(wanted):
            if not self.exact and _may_be_wildcard(size):
                # Sizes on both sides cancel first, so that an empty one leaves the rest as it is.
                old, new = Counter(x.sizes), Counter(wanted[:axis] + wanted[axis + 1 :])
                shared = old & new
                del shared[sz.UNKNOWN]
                left = (sz.product((side - shared).elements()) for side in (old, new))
                sizes[axis] = sz.if_negative(size, sz.quotient(*left), size)
                need.at_most(-1, size, problem, *wanted)
            need.at_most(0, sizes[axis], problem, *wanted)
        need.equal(total, sz.product(sizes), problem, *wanted)
        return x.dtype, sizes

    def reference(self, x: np.ndarray, *sizes: int) -> np.ndarray:
        if 0 not in sizes:
            return x.reshape(sizes)
        rest = math.prod(filter(None, x.shape)) // math.prod(n for n in sizes if n > 0)
        wildcard = 0 if x.shape.count(0) > sizes.count(0) else rest
        return x.reshape([wildcard if size < 0 else size for size in sizes])

    def vjp(self, g: Variable, out: Variable, x: Variable, *sizes: Variable) -> list[Variable]:
        return [Reshape()(g, *dims(x))]

    def batch(self, size: Extent, x: Batched, *sizes: Batched) -> Variable:
        wanted = [n.value for n in sizes]
        may_be_inferred = any(n is UNKNOWN or _may_be_wildcard(n) for n in map(size_of, wanted))
        return Reshape(self.exact or not may_be_inferred)(x.value, size, *wanted)

    @staticmethod
    def groups(x: Variable, out: Variable) -> list[tuple[list[int], list[int]]]:
        """Pairs of runs of old and new axes that hold the same elements."""
        old, new = ([a for a, size in enumerate(v.sizes) if size != 1] for v in (x, out))
        totals = list(itertools.accumulate((out.sizes[a] for a in new), operator.mul))
        cuts = [(0, 0)]
        for i, total in enumerate(itertools.accumulate((x.sizes[a] for a in old), operator.mul), 1):
            if i < len(old) and total in totals[cuts[-1][1] : -1]:
                cuts.append((i, totals.index(total, cuts[-1][1]) + 1))
        cuts.append((len(old), len(new)))
        return [(old[a:c], new[b:d]) for (a, b), (c, d) in itertools.pairwise(cuts)]

    def layouts(self, out: Variable, x: Variable, *sizes: Size) -> dict[int, Layout]:
        runs = tuple(tuple(old) for old, _ in self.groups(x, out) if len(old) > 1)
        return {0: Layout(runs=runs)} if runs else {}

    def element(self, k: Reader, at: At, out: Variable, x: Variable, *sizes: Size) -> Expr:
        source = [Index()] * x.ndim
        for old, new in self.groups(x, out):
            for axis in new if old else ():  # The last axis of a run addresses all of it.
                source[old[-1]] = source[old[-1]] * out.sizes[axis] + at[axis]
        return k.read(x, source)


@dataclass(frozen=True)
class Iota(Map):
    """`Iota()(n)` is the int64 vector 0, 1, ..., n - 1."""

    tensors = 0

    @property
    def verb(self) -> str:
        return "count"

    def infer(self, need: ShapeConstraints, length: Size) -> Inferred:
        require_sizes(need, [length])
        return "int64", (length,)

    def reference(self, length: int) -> np.ndarray:
        return np.arange(length)

    def vjp(self, g: Variable, out: Variable, length: Variable) -> list[Variable]:
        return []

    def element(self, k: Reader, at: At, out: Variable, length: Size) -> Expr:
        return at[0].value


def iota_along(x: Variable, axis: int) -> Variable:
    """The position along `axis`, shaped to broadcast against `x`."""
    return shuffle(Iota()(Dim(axis)(x)), [0 if a == axis else None for a in range(x.ndim)])

"""Reading shapes, declaring which axes broadcast, and rearranging tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import kroton as kt
from kroton import Variable, ifelse
from kroton.errors import ArgumentError, GraphTypeError, ShapeError
from kroton.extend.graph import flatten as flatten_tree
from kroton.extend.shapes import as_axes, as_shape, extents, pad_rank, with_pattern
from kroton.extend.types import as_tensor as _tensor

from .._door import door, only_default
from .._folding import known_value
from .._sources import derived_from
from ._composed import Composed
from ._labelled import joined, reshaped

specify_shape = door(kt.specify_shape)
transpose, roll = door(kt.transpose), door(kt.roll)


@door
def shape(x: Any) -> Variable:
    x = x if isinstance(x, Variable) else _tensor(x)
    return x.shape if x.ndim else derived_from(x.shape, x)


@door
def patternbroadcast(x: Any, broadcastable: Sequence[Any]) -> Variable:
    x, pattern = _tensor(x), [bool(broadcasts) for broadcasts in broadcastable]
    if len(pattern) > x.ndim:
        raise ShapeError(f"{x!r} has too few axes for the pattern {broadcastable}")
    return with_pattern(x, [*pattern, *x.broadcastable[len(pattern) :]])


class Rebroadcast:
    """Takes pairs of an axis and whether it broadcasts."""

    def __init__(self, *axis: tuple[int, bool]) -> None:
        self.axis = dict(axis)

    @door
    def __call__(self, x: Any) -> Variable:
        x = _tensor(x)
        changes = {as_axes(axis, x.ndim)[0]: broadcasts for axis, broadcasts in self.axis.items()}
        return patternbroadcast(x, [changes.get(*pair) for pair in enumerate(x.broadcastable)])


def addbroadcast(x: Any, *axes: int) -> Variable:
    return Rebroadcast(*((axis, True) for axis in axes))(x)


def unbroadcast(x: Any, *axes: int) -> Variable:
    return Rebroadcast(*((axis, False) for axis in axes))(x)


@door
def shape_padleft(t: Any, n_ones: int = 1) -> Variable:
    return kt.expand_dims(t, range(n_ones))


@door
def shape_padright(t: Any, n_ones: int = 1) -> Variable:
    return kt.expand_dims(t, range(-n_ones, 0))


@door
def shape_padaxis(t: Any, axis: int) -> Variable:
    if not -_tensor(t).ndim - 1 <= axis <= _tensor(t).ndim:
        raise IndexError(f"cannot add an axis at {axis} to {t!r}")
    return kt.expand_dims(t, axis)


@door
def reshape(x: Any, newshape: Any, ndim: int | None = None) -> Variable:
    return reshaped(kt.reshape(x, newshape, ndim), x)


@door
def flatten(x: Any, ndim: int | None = None, outdim: int | None = None) -> Variable:
    if ndim is not None and outdim is not None:
        raise ValueError("outdim is the old name of ndim; give only one")
    return kt.flatten(x, next((n for n in (ndim, outdim) if n is not None), 1))


@door
def swapaxes(y: Any, axis1: int, axis2: int) -> Variable:
    return kt.swapaxes(y, axis1, axis2)


def on_axis(build: Callable[[Any], Any], axis: Any, x: Any) -> Any:
    """`build(axis)`. If the axis of `x` is symbolic, each call takes the branch for its value."""
    if not isinstance(axis, Variable):
        return build(axis)
    if (value := known_value(axis)) is not None:
        return build(value)
    ndim = _tensor(x).ndim
    axis = kt.require(axis, (axis >= -ndim) & (axis < ndim), "an axis is out of range") % ndim
    branches = {}
    for fixed in range(ndim):
        with contextlib.suppress(ShapeError):  # Declared sizes can rule an axis out.
            branches[fixed] = build(fixed)
    if not branches:
        return build(0)
    last, result = branches.popitem()
    for fixed, branch in branches.items():
        result = ifelse(kt.equal(axis, fixed), branch, result)
    fits = kt.any(kt.equal(axis, [last, *branches]))
    leaves, structure = flatten_tree(result)
    problem = "the sizes do not fit along this axis"
    return structure.rebuild([kt.require(leaf, fits, problem) for leaf in leaves])


@door
def concatenate(tensor_list: Sequence[Any], axis: Any = 0) -> Variable:
    if not isinstance(axis, Variable):
        return joined(kt.concatenate(tensor_list, axis), tensor_list)
    return on_axis(lambda fixed: kt.concatenate(tensor_list, fixed), axis, tensor_list[0])


def join(axis: Any, *tensors_list: Any) -> Variable:
    return concatenate(tensors_list, axis)


def horizontal_stack(*args: Any) -> Variable:
    return concatenate(args, 1)


def vertical_stack(*args: Any) -> Variable:
    return concatenate(args, 0)


@door
def stack(*items: Any, tensors: Sequence[Any] | None = None, axis: int | None = None) -> Variable:
    """`stack([a, b], axis)`, or the older `stack(a, b)`."""
    items = items if tensors is None else (tensors, *items)
    if not items or not isinstance(items[0], list | tuple):
        items = (items,)
    if len(items) + (axis is not None) > 2:
        raise ArgumentError("stack takes one list of tensors, and one axis")
    return kt.stack(items[0], items[1] if len(items) > 1 else axis or 0)


@door
def stacklists(arg: Any) -> Any:
    return kt.stack(list(map(stacklists, arg))) if isinstance(arg, list | tuple) else arg


@door
def split(x: Any, splits_size: Any, n_splits: int, axis: Any = 0) -> Any:
    sizes = as_shape(splits_size, n_splits)
    parts = on_axis(lambda fixed: kt.split_sizes(x, sizes, fixed), axis, x)
    return parts[0] if n_splits == 1 else parts


@door
def tile(x: Any, reps: Any, ndim: int | None = None) -> Variable:
    """A vector `reps` of unknown length must have `ndim` entries."""
    x = _tensor(x)
    if ndim is not None and ndim < x.ndim:
        raise ShapeError(f"ndim={ndim} is less than the number of axes of {x!r}")
    unknown = isinstance(reps, Variable) and reps.static_shape == (None,)
    counts = as_shape(reps, ndim if unknown else None)
    if ndim is not None and len(counts) > ndim:
        raise ShapeError(f"{reps} has more than ndim={ndim} entries")
    return kt.tile(x, [1] * ((ndim or 0) - len(counts)) + counts)


@door
def tril(m: Any, k: Any = 0) -> Variable:
    return kt.tril(m, k)


@door
def triu(m: Any, k: Any = 0) -> Variable:
    return kt.triu(m, k)


@door
def diag(v: Any, k: int = 0) -> Variable:
    return kt.diagonal(v, k) if _tensor(v).ndim > 1 else kt.diag(v, k)


@door
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    return kt.diagonal(a, offset, axis1, axis2)


@door
def nonzero(a: Any, return_matrix: bool = False) -> Any:
    return kt.stack(kt.nonzero(a)) if return_matrix else kt.nonzero(a)


@door
def flatnonzero(a: Any) -> Variable:
    return kt.flatnonzero(a)


@door
def nonzero_values(a: Any) -> Variable:
    return kt.take(a, kt.flatnonzero(a))


def is_flat(var: Variable, ndim: int | None = None, outdim: int | None = None) -> bool:
    return var.ndim == (ndim or outdim or 1)


@door
def makeKeepDims(x: Any, y: Any, axis: Any) -> Variable:
    return kt.expand_dims(y, as_axes(axis, _tensor(x).ndim))


@door
def inverse_permutation(perm: Any) -> Variable:
    return kt.astype(kt.argsort(perm), _tensor(perm).dtype)


@door
def permute_row_elements(x: Any, y: Any, inverse: Any = 0) -> Variable:
    x, y = _tensor(x), kt.where(inverse, inverse_permutation(y), y)
    return kt.take_along_axis(pad_rank(x, y.ndim), pad_rank(y, x.ndim))


@door
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Variable:
    only_default("out", out)
    return kt.choose(a, choices, mode)


@dataclass(frozen=True)
class ExtractDiag(Composed):
    offset: int = 0
    axis1: int = 0
    axis2: int = 1
    view: bool = False

    def build(self, x: Any) -> Variable:
        return kt.diagonal(x, self.offset, self.axis1, self.axis2)


@dataclass(frozen=True)
class AllocDiag(Composed):
    """Puts the last axis on a diagonal of two new ones."""

    offset: int = 0
    axis1: int = 0
    axis2: int = 1

    def build(self, diag: Any) -> Variable:
        diag = _tensor(diag)
        if not diag.ndim:
            raise GraphTypeError(f"a diagonal needs an axis, and {diag!r} has none")
        at, order = kt.arange(diag.shape[-1]), diag.shape[-1] + abs(self.offset)
        blank = kt.zeros([order, order, *extents(diag)[:-1]], diag.dtype)
        line = blank[at + max(-self.offset, 0), at + max(self.offset, 0)]
        filled = kt.set_subtensor(line, kt.moveaxis(diag, -1, 0))
        return kt.moveaxis(filled, [0, 1], [self.axis1, self.axis2])

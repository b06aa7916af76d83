"""Stack examples into the arrays of a batch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kroton.core.types import host_array, refuse_mask
from kroton.errors import ArgumentError, ShapeError

_PYTHON_NUMBERS = {bool, int, float}
_FOR_PYTHON_NUMBERS = {"f": "float32", "c": "complex64"}


def _as_array(item: Any) -> np.ndarray:
    # The search for masks would take longer than converting a short list of numbers does.
    is_plain = _PYTHON_NUMBERS.issuperset(map(type, item if type(item) is list else [item]))
    array, first = np.asarray(item) if is_plain else host_array(item), item
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if hasattr(first, "dtype"):
        return array
    return array.astype(_FOR_PYTHON_NUMBERS.get(array.dtype.kind, array.dtype), copy=False)


def _common_dtype(arrays: Iterable[np.ndarray]) -> np.dtype:
    """Integers among floats take their dtype, where NumPy would widen both to float64."""
    dtypes = {x.dtype for x in arrays}
    if any(dtype.kind in "fc" for dtype in dtypes):
        dtypes = {dtype for dtype in dtypes if dtype.kind not in "biu"}
    return np.result_type(*dtypes)


def pad(sequences: Iterable[Any], value: Any = 0) -> np.ndarray:
    """Stack arrays or lists of different sizes, filling the end of each axis with `value`.

    >>> pad([[1, 2, 3], [4]], -1).tolist()
    [[1, 2, 3], [4, -1, -1]]
    """
    arrays = [_as_array(sequence) for sequence in sequences]
    refuse_mask(value)
    if not arrays:
        raise ArgumentError("there are no sequences to pad")
    telling = [x for x in arrays if x.shape != (0,)]  # An empty list has no dtype or rank.
    if len(ranks := {x.ndim for x in telling or arrays}) > 1:
        raise ShapeError(f"cannot pad arrays of the ranks {sorted(ranks)} to one shape")
    if not telling:
        return np.zeros((len(arrays), 0), _as_array(value).dtype)
    dtype = _common_dtype(telling)
    shape = tuple(map(max, zip(*(x.shape for x in telling), strict=True)))
    padded = np.empty((len(arrays), *shape), dtype)
    if any(x.shape != shape for x in arrays):
        with np.errstate(invalid="ignore"):
            if dtype.kind in "biu" and np.asarray(value).astype(dtype) != value:
                raise ArgumentError(f"cannot pad {dtype} with {value!r}, which it cannot hold")
        padded[...] = value
    for row, array in enumerate(arrays):
        if array.size:
            padded[row, ...][tuple(map(slice, array.shape))] = array
    return padded


def fields(tree: Any) -> dict[Any, Any] | None:
    """The parts of a tuple or a dict. Anything else, a list too, stands for one array."""
    if isinstance(tree, tuple):
        return dict(enumerate(tree))
    return dict(tree) if isinstance(tree, Mapping) else None


def rebuilt(like: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(like, Mapping):
        return parts
    return type(like)(*parts.values()) if hasattr(like, "_fields") else tuple(parts.values())


def padding_of(padding: Any, keys: Iterable[Any]) -> dict[Any, Any]:
    """The padding of each field, from one for all or one for each."""
    each = fields(padding)
    if each is None:
        return dict.fromkeys(keys, padding)
    if set(each) != set(keys):
        raise ArgumentError(f"pad has the fields {list(each)}, and the examples {list(keys)}")
    return each


def collate(examples: Sequence[Any], padding: Any, label: str = "examples") -> Any:
    """One array for each field of the examples, nested as they are."""
    keys = fields(examples[0])
    if keys is not None:
        rows = [fields(example) or {} for example in examples]
        if any(row.keys() != keys.keys() for row in rows):
            raise ArgumentError(f"the {label} do not all have the fields {list(keys)}")
        parts = {
            key: collate([row[key] for row in rows], value, f"{label}[{key!r}]")
            for key, value in padding_of(padding, keys).items()
        }
        return rebuilt(examples[0], {key: parts[key] for key in keys})
    if padding is not None:
        return pad(examples, padding)
    arrays = [_as_array(example) for example in examples]
    if len(shapes := sorted({x.shape for x in arrays})) > 1:
        raise ShapeError(
            f"the {label} differ in shape, such as {shapes[0]} and {shapes[-1]}; "
            "give `pad` a value to fill them with or, if they are columns, list them in a tuple"
        )
    return np.stack(arrays, dtype=_common_dtype(arrays))


def rows_of(batch: Any, rows: slice) -> Any:
    parts = fields(batch)
    if parts is None:
        return batch[rows]
    return rebuilt(batch, {key: rows_of(part, rows) for key, part in parts.items()})

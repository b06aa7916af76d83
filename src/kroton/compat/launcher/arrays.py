"""What NumPy used to accept, for the old code that `array_syntax` has rewritten.

NumPy itself is not changed, so current libraries in the same process still get its errors. Current
code is rewritten too, so a call or a subscript that works today must keep its result.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import MethodType
from typing import Any

from kroton.compat.launcher.shims import resolve

_EVERY = range(64)
_STARRED = ("Inf", "NaN", "alltrue", "cumproduct", "float_", "mat", "product", "sometrue")
_ONCE_NOT_STARRED = ("abs", "bool", "max", "min", "pow", "round")
_SIZE_KEYWORDS = {"M", "N", "newshape", "num", "repeats", "reps", "shape", "size"}
_SIZE_POSITIONS: dict[str, Iterable[int]] = {
    **dict.fromkeys(("empty", "full", "identity", "ones", "zeros"), (0,)),
    **dict.fromkeys(("random", "random_sample", "standard_normal"), (0,)),
    **dict.fromkeys(("choice", "exponential", "poisson", "repeat", "reshape", "resize"), (1,)),
    **dict.fromkeys(("array_split", "pad", "roll", "split", "tile"), (1,)),
    **dict.fromkeys(("beta", "binomial", "gamma", "laplace", "lognormal", "normal"), (2,)),
    **dict.fromkeys(("linspace", "logspace", "randint", "random_integers", "uniform"), (2,)),
    **dict.fromkeys(("rand", "randn"), _EVERY),
    "eye": (0, 1),
}
_METHOD_SIZE_POSITIONS = {"repeat": (0,), "reshape": _EVERY, "resize": _EVERY}


def _whole(value: Any) -> Any:
    """A size or an index, with its floats truncated."""
    np = sys.modules["numpy"]
    if isinstance(value, float | np.floating):
        return int(value)
    if type(value) in (list, tuple):
        return type(value)(map(_whole, value))
    if isinstance(value, slice):
        return slice(*_whole((value.start, value.stop, value.step)))
    return value


class _OldArray:
    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    @staticmethod
    def _index(index: Any) -> Any:
        """Change only what is an error now: a list of lists has another meaning today."""
        if type(index) is list:
            parts = (part is None or part is ... or isinstance(part, slice) for part in index)
            if not any(parts):
                return index
            index = tuple(index)
        if type(index) is tuple:
            return tuple(part if type(part) is list else _whole(part) for part in index)
        return _whole(index)

    # A subclass may give such an index a meaning of its own, so it is tried as it stands first.
    def __getitem__(self, index: Any) -> Any:
        try:
            return self.array[index]
        except (IndexError, TypeError):
            pass
        return self.array[self._index(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        try:
            self.array[index] = value
            return
        except (IndexError, TypeError):
            pass
        self.array[self._index(index)] = value

    def __delitem__(self, index: Any) -> None:
        del self.array[index]


class _Python2Array(_OldArray):
    """`a[[rows, columns]]` meant `a[rows, columns]`, for a list no longer than a shape could be."""

    __slots__ = ()

    @staticmethod
    def _per_axis(index: Any) -> Any:
        if type(index) is not list or len(index) >= 32:
            return index
        nested = (type(p) in (list, tuple, range) or _is_array(p) for p in index)
        return tuple(index) if any(nested) else index

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(self._per_axis(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(self._per_axis(index), value)


class _OldMethods:
    def __init__(self, array: Any) -> None:
        self.array = array

    def itemset(self, *args: Any) -> None:
        *index, value = args
        place = index[0] if len(index) == 1 else tuple(index)
        (self.array if isinstance(place, tuple) else self.array.flat)[place] = value

    def newbyteorder(self, new_order: Any = "S") -> Any:
        return self.array.view(self.array.dtype.newbyteorder(new_order))

    def ptp(self, *args: Any, **keywords: Any) -> Any:
        return sys.modules["numpy"].ptp(self.array, *args, **keywords)

    def tostring(self, order: Any = "C") -> bytes:
        return self.array.tobytes(order)


ARRAY_METHODS = frozenset(name for name in vars(_OldMethods) if name[0] != "_")


def peek(value: Any, name: str) -> Any:
    """An attribute, or None. A class's `__getattr__` does not run, since it may raise anything."""
    try:
        return object.__getattribute__(value, name)
    except AttributeError:
        return None


def _is_array(value: Any) -> bool:
    np = sys.modules.get("numpy")
    return np is not None and isinstance(value, np.ndarray)


def old_array(value: Any) -> Any:
    """`value`, with its old rules for indices if it is an array."""
    return _OldArray(value) if _is_array(value) else value


def python2_array(value: Any) -> Any:
    return _Python2Array(value) if _is_array(value) else value


def with_method(value: Any, name: str) -> Any:
    """`value`, or a stand-in if it is an array that has lost this method."""
    return _OldMethods(value) if _is_array(value) and not hasattr(value, name) else value


def import_star(names: dict[str, Any], module: str, old: bool, numpy1: bool) -> None:
    """Do `from numpy import *`. Current code keeps what it has bound, such as a `product`."""
    found: dict[str, Any] = {}
    exec(f"from {module} import *", found)
    hidden = ("__builtins__", *_ONCE_NOT_STARRED) if numpy1 else ("__builtins__",)
    names.update({name: value for name, value in found.items() if name not in hidden})
    for name in _STARRED:
        if old or name not in names:
            names[name] = getattr(sys.modules["numpy"], name)


def _sized(positions: Iterable[int], function: Any, /, *args: Any, **keywords: Any) -> Any:
    np = sys.modules["numpy"]
    if isinstance(getattr(function, "__self__", None), _generator_type()):
        # A draw that fails may have moved the generator on, so it cannot be tried first.
        sizes = {"size"}
    else:
        try:
            return function(*args, **keywords)
        except TypeError:
            sizes = _SIZE_KEYWORDS
    args = tuple(_whole(a) if i in positions else a for i, a in enumerate(args))
    keywords = {k: _whole(v) if k in sizes else v for k, v in keywords.items()}
    if function is np.reshape and "newshape" in keywords:
        args += (keywords.pop("newshape"),)
    return function(*args, **keywords)


def _generator_type() -> Any:
    return getattr(sys.modules.get("numpy.random"), "RandomState", ())


def _permuted(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A number is a length, but a sequence holds the values to shuffle."""
    return function(*(a if type(a) in (list, tuple) else _whole(a) for a in args), **keywords)


def _converted(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Ragged sequences gave arrays of objects, and `copy=False` copied if it had to."""
    if keywords.get("copy") is False:
        keywords["copy"] = None
    try:
        return function(*args, **keywords)
    except ValueError as error:
        typed = len(args) > 1 or keywords.get("dtype") is not None
        if typed or "inhomogeneous" not in str(error):
            raise
    rows = sys.modules["numpy"].empty(len(args[0]), object)
    for position, row in enumerate(args[0]):
        rows[position] = row
    return rows


def _joined(function: Any, arrays: Any = None, /, *args: Any, **keywords: Any) -> Any:
    if arrays is None:
        return function(*args, **keywords)
    return function(
        arrays if hasattr(type(arrays), "__getitem__") else list(arrays), *args, **keywords
    )


def _saved(function: Any, /, *args: Any, **keywords: Any) -> Any:
    def convert(value: Any) -> Any:
        ragged = type(value) in (list, tuple)
        return _converted(sys.modules["numpy"].asanyarray, value) if ragged else value

    return function(*map(convert, args), **{k: convert(v) for k, v in keywords.items()})


def _loaded(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return resolve(f"{__package__}.array_files:load")(function, args, keywords)


def _converting(kind: type) -> Callable[..., Any]:
    def convert(*args: Any, **keywords: Any) -> Any:
        """An array of one element converted, whatever its rank."""
        try:
            return kind(*args, **keywords)
        except TypeError:
            if len(args) != 1 or not _is_array(args[0]) or args[0].size != 1:
                raise
        return kind(args[0].flat[0], **keywords)

    return convert


_NUMBER_TYPES = {kind: _converting(kind) for kind in (complex, float, int)}


def _renamed(old: str, new: str, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return function(*args, **{new if k == old else k: v for k, v in keywords.items()})


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_sized, positions) for name, positions in _SIZE_POSITIONS.items()},
    **dict.fromkeys(("array", "asanyarray", "asarray"), _converted),
    **dict.fromkeys(("column_stack", "dstack", "hstack", "stack", "vstack"), _joined),
    **dict.fromkeys(("save", "savez", "savez_compressed"), _saved),
    **dict.fromkeys(("histogram", "histogram2d"), partial(_renamed, "normed", "density")),
    **dict.fromkeys(("percentile", "quantile"), partial(_renamed, "interpolation", "method")),
    "load": _loaded,
    "unravel_index": partial(_renamed, "dims", "shape"),
    "permutation": _permuted,
}
REPAIRED = frozenset([*_FUNCTIONS, "complex", "float", "int"])


def lenient(function: Any) -> Any:
    """`function`, taking the arguments that it used to if it is NumPy's or a type of number."""
    if function is int or function is float or function is complex:
        return _NUMBER_TYPES[function]
    np = sys.modules.get("numpy")
    owner = peek(function, "__self__")
    name = peek(function.__func__ if type(function) is MethodType else function, "__name__")
    if np is None or not isinstance(name, str) or name not in _FUNCTIONS:
        return function
    if isinstance(owner, np.ndarray) and name in _METHOD_SIZE_POSITIONS:
        return partial(_sized, _METHOD_SIZE_POSITIONS[name], function)
    if function is vars(np).get(name) or isinstance(owner, _generator_type()):
        return partial(_FUNCTIONS[name], function)
    return function


def _with_short_order(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """NumPy read only the first letter of an order in memory, such as "fortran"."""
    try:
        return function(*args, **keywords)
    except ValueError as error:
        if not str(error).startswith("order must be one of"):
            raise
    if "order" in keywords:
        return function(*args, **keywords | {"order": keywords["order"][0]})
    return function(*args[:-1], args[-1][0], **keywords)


def any_order(function: Any) -> Any:
    return partial(_with_short_order, function)


def as_a_whole(value: Any) -> Any:
    """What to compare with None. An array was simply unequal to it, not element by element."""
    return object() if _is_array(value) and value.size != 1 else value


def listed(value: Any) -> Any:
    """A range as the list that it was in Python 2. Lasagne still adds one to a list."""
    return list(value) if type(value) is range else value


HELPERS = {
    function.__name__: function
    for function in (
        any_order,
        as_a_whole,
        import_star,
        lenient,
        listed,
        old_array,
        python2_array,
        with_method,
    )
}

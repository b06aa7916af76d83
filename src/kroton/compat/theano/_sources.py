"""What a result would have been computed from in Theano, where the engine's graph is smaller.

An unused input, or a gradient for something unconnected, is an error. A program that Theano ran
must not meet one only because the shape of a scalar is a constant here, or a derivative is simpler.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from kroton import SharedVariable, Variable
from kroton.extend.graph import flatten, postorder

_T = TypeVar("_T")

_sources: WeakKeyDictionary[Variable, list[Variable]] = WeakKeyDictionary()
_originals: WeakKeyDictionary[Variable, Variable] = WeakKeyDictionary()


def variables_in(tree: Any) -> list[Variable]:
    return [leaf for leaf in flatten(tree).leaves if isinstance(leaf, Variable)]


def derived_from(results: _T, *sources: Any) -> _T:
    """`results`, each of which now counts as using all of `sources`."""
    given = variables_in(sources)
    known = set(given)
    for y in variables_in(results):
        if y not in known and not isinstance(y, SharedVariable):
            _sources.setdefault(y, []).extend(given)
    return results


def used_by(results: Iterable[Variable], inputs: Collection[Variable] = ()) -> set[Variable]:
    """All that `results` count as using, up to `inputs`."""

    def needs(x: Variable) -> Sequence[Variable]:
        return [] if x in inputs else [*x.operands, *_sources.get(x, ())]

    return set(postorder(results, needs))


def stand_for(copies: Mapping[Variable, Variable]) -> None:
    """Note an inner graph's copies of its arguments, where Theano's has the very same."""
    _originals.update((new, x) for x, new in copies.items())


def with_originals(values: Mapping[Variable, _T]) -> dict[Variable, _T]:
    """`values` for an inner graph's arguments, and for the variables that they stand for."""
    return {_originals[x]: y for x, y in values.items() if x in _originals} | dict(values)

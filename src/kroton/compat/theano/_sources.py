"""What a result would have been computed from in Theano, where the engine's graph is smaller.

An unused input, or a gradient for something unconnected, is an error. A program that Theano ran
must not meet one only because the shape of a scalar is a constant here, or a derivative is simpler.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from kroton import SharedVariable, Variable
from kroton.extend.graph import flatten, postorder

_T = TypeVar("_T")

_sources: WeakKeyDictionary[Variable, list[Variable]] = WeakKeyDictionary()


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

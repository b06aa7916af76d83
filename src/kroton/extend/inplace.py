"""Functions that write into their callers' arrays, for libraries whose arrays are live."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from kroton.config import config
from kroton.core.computation import Computation
from kroton.core.dtypes import NATIVE_DTYPES
from kroton.core.op import internal_graph
from kroton.core.traversal import toposort
from kroton.core.trees import flatten
from kroton.core.variable import Apply, Variable
from kroton.errors import ArgumentError, GraphTypeError
from kroton.extend.deferral import interpretation_cost, may_interpret, run_trusted
from kroton.ops.broadcast import broadcast_like
from kroton.ops.promotion import cast
from kroton.runtime.function import Function
from kroton.runtime.signature import make_signature
from kroton.targets import reference

_REMEMBERED = 16384
_FIRST_COMPILATION = 0.1  # Seconds, with those for loading the compiler.

T = TypeVar("T")


@contextmanager
def tracing() -> Iterator[None]:
    """A block, or a decorated function, that builds graphs which the user never sees.

    Their placeholders have no test values, so none are asked for.
    """
    with internal_graph():
        yield


def remembered(make: Callable[..., T]) -> Callable[..., T]:
    """A decorator for what compiles a function, which is then kept for its positional arguments.

    `make` runs under `tracing`, and again after a change to the settings that a function keeps.
    """

    @functools.cache
    def cache_for(settings: Hashable) -> Callable[..., T]:
        return functools.lru_cache(_REMEMBERED)(tracing()(make))

    latest: tuple[Hashable, Callable[..., T]] = None, make

    @functools.wraps(make)
    def find(*arguments: Hashable) -> T:
        nonlocal latest
        settings, known = config.compile_key(), latest
        if settings is not known[0]:  # Hashing them would take longer than a small kernel does.
            known = latest = settings, cache_for(settings)
        return known[1](*arguments)

    return find


class InPlace(Function):
    """What `in_place` gives. The executor takes every call whose arrays can be used as they are."""

    _allowance = 0.0  # The seconds that NumPy may yet spend in its place.

    def deferred(self) -> Self:
        """Have NumPy run the first calls, until that has cost as much as compiling would."""
        self._allowance = _FIRST_COMPILATION
        return self

    @functools.cached_property
    def _nodes(self) -> list[Apply]:
        return toposort(self.computation.results)

    def _run_usable(self, values: tuple[Any, ...]) -> list[Any]:
        if self._allowance > 0 and may_interpret():
            largest = max(map(np.size, values), default=1)
            self._allowance -= interpretation_cost(self._nodes, largest)
            if self._allowance > 0:
                with np.errstate(all="ignore"):
                    return reference.run(self.computation, values, run_trusted)
        return super()._run(values)

    def _run(self, values: tuple[Any, ...]) -> list[Any]:
        updated = {x for x, _ in self.computation.updates}
        written = {i: values[i] for i, x in enumerate(self.computation.inputs) if x in updated}
        for i, array in written.items():
            if not (isinstance(array, np.ndarray) and array.flags.writeable):
                label = self._signature.slots[i].label
                raise ArgumentError(f"{label} is written to, so it must be a writable array")
        for (i, a), (j, b) in itertools.combinations(written.items(), 2):
            if np.shares_memory(a, b):
                raise ArgumentError(f"arguments {i} and {j} are both written to, and overlap")
        usable = list(values)
        for i, value in enumerate(values):
            if i in written:
                usable[i] = np.require(value, requirements=["C", "A", "E"])
            elif any(np.may_share_memory(value, array) for array in written.values()):
                usable[i] = np.array(value)
        results = self._run_usable(tuple(usable))
        for i, array in written.items():
            if usable[i] is not array:
                array[...] = usable[i]
        return results


@tracing()
def in_place(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable] = (),
    writes: Mapping[Variable, Variable] | None = None,
) -> InPlace:
    """Compile a function that gives a list of fresh `outputs`, and overwrites some arguments.

    `writes` maps inputs to their new contents, which are cast and broadcast to fit. All results
    are computed from the old contents, and a call that fails writes nothing. Strided or overlapping
    arguments are right too, at the cost of copies.

    >>> x, total = kt.vector("x"), kt.vector("total")
    >>> accumulate = in_place([x, total], writes={total: total + x})
    >>> held = np.ones(2, "float32")
    >>> _ = accumulate(held[::-1], held)
    >>> held
    array([2., 2.], dtype=float32)
    """
    writes, positions = writes or {}, {x: i for i, x in enumerate(inputs)}
    for x in writes:
        if x not in positions or x.dtype not in NATIVE_DTYPES:
            raise GraphTypeError(
                f"cannot write to {x!r}: it must be a real tensor among the inputs"
            )
    contents = [broadcast_like(cast(new, x.dtype), x) for x, new in writes.items()]
    signature = make_signature(inputs, [*outputs, *contents], on_unused_input="ignore")
    whole, count = signature.computation, len(outputs)
    targets = [whole.inputs[positions[x]] for x in writes]
    updates = [*whole.updates, *zip(targets, whole.outputs[count:], strict=True)]
    computation = Computation(whole.inputs, whole.outputs[:count], updates)
    # What is written to must be the caller's own array, and no conversion of it.
    slots = [
        replace(slot, strict=x in writes) for slot, x in zip(signature.slots, inputs, strict=True)
    ]
    returns = flatten(computation.outputs).structure
    signature = replace(signature, slots=slots, returns=returns, computation=computation)
    return InPlace(signature, None, None, True)

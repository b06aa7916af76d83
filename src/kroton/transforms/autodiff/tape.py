"""The nodes that a derivative passes through, and what both directions do at each.

`active_nodes` is the activity analysis. It takes sources and sinks, and gives the nodes between
them, operands first.

    exp(x) * sin(w), from x    ->    [exp, multiply]
"""

from __future__ import annotations

import copy
import functools
import itertools
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from kroton.core.dtypes import DISCRETE
from kroton.core.op import as_tensor
from kroton.core.traversal import postorder, toposort
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Variable, attributed_to, constant, warn_user
from kroton.errors import (
    ArgumentError,
    DisconnectedInputError,
    GraphTypeError,
    OpProtocolError,
    UnsupportedError,
)
from kroton.ops.functions import conjugated
from kroton.ops.promotion import cast
from kroton.ops.views import Identity, with_pattern
from kroton.transforms.autodiff.absent import (
    ZERO,
    Derivative,
    DisconnectedType,
    NullType,
    classified,
    is_discrete,
    zeros_for,
)
from kroton.transforms.autodiff.stable import stable_forms


class TapeEntry(NamedTuple):
    """An active node. `connected[i][o]` says if a derivative passes between input and output."""

    node: Apply
    connected: list[list[bool]]


def connections(node: Apply) -> list[list[bool]]:
    """For each input and output of a node, whether a derivative can pass between them."""
    return node.primitive.connection_pattern(node)


def dependencies(roots: Sequence[Variable], outputs: Sequence[Variable]) -> list[set[int]]:
    """For each output, the positions of the roots from which a derivative can reach it."""
    bits = {x: 1 << position for position, x in enumerate(roots)}
    for node in toposort(outputs):
        if any(bits.get(x) for x in node.inputs):
            for x, row in zip(node.inputs, connections(node), strict=True):
                for y in itertools.compress(node.outputs, row):
                    bits[y] = bits.get(y, 0) | bits.get(x, 0)
    return [{i for i in range(len(roots)) if bits.get(y, 0) >> i & 1} for y in outputs]


def active_nodes(
    sources: Collection[Variable],
    sinks: Sequence[Variable],
    constants: Collection[Variable] = (),
    *,
    known: Collection[Variable] = (),
    stable: bool = True,
) -> list[TapeEntry]:
    """The nodes between `sources` and `sinks`, operands first, not looking past `constants`.

    A variable that has a stable form is reached through that form, by an `Identity`. No form
    bypasses a source, a constant, or a variable whose derivative is `known`.
    """
    forms = stable_forms(sinks, {*sources, *constants, *known}) if stable else {}
    detours: dict[Variable, Apply] = {}
    for x, form in forms.items():
        assert x.owner is not None
        detour = detours[x] = copy.copy(x.owner)
        detour.op, detour.inputs = Identity(), [form]
    patterns: dict[Apply, list[list[bool]]] = {}

    def producers(variables: Sequence[Variable]) -> list[Apply]:
        return [detours.get(x, x.owner) for x in variables if x.owner and x not in constants]

    def feeding(node: Apply) -> list[Apply]:
        pattern = patterns[node] = connections(node)
        return producers([x for x, row in zip(node.inputs, pattern, strict=True) if any(row)])

    reached, tape = set(sources), []
    for node in postorder(producers(sinks), feeding):
        open_outputs = [y not in constants for y in node.outputs]
        connected = [
            [
                x in reached and is_connected and is_open
                for is_connected, is_open in zip(row, open_outputs, strict=True)
            ]
            for x, row in zip(node.inputs, patterns[node], strict=True)
        ]
        moved = [y for o, y in enumerate(node.outputs) if any(row[o] for row in connected)]
        if moved:
            reached.update(moved)
            tape.append(TapeEntry(node, connected))
    return tape


def fitted(term: Variable, x: Variable) -> Variable:
    """A derivative of `x` with its dtype and broadcasting axes. That of an integer is a float."""
    if not isinstance(x.type, TensorType):
        return term
    if x.dtype not in DISCRETE:
        term = cast(term, x.dtype)
    elif term.dtype in DISCRETE:
        term = cast(term, x.dialect.default_float)
    return with_pattern(term, x.broadcastable)


def accepted(given: Any, x: Variable, what: str) -> Derivative:
    """A derivative of `x` that the caller supplies."""
    if isinstance(given, Variable) and not isinstance(given.type, TensorType):
        if isinstance(given.type, DisconnectedType | NullType) or given.type == x.type:
            return classified(given)
    elif isinstance(x.type, TensorType):
        plain = type(given) in (int, float) and not is_discrete(x)
        term = constant(given, x.dtype) if plain else as_tensor(given)
        if term.ndim == x.ndim:
            return fitted(term, x)
    raise GraphTypeError(f"{what} for {x!r} must have its rank and shape, and {given!r} does not")


class NotAListError(OpProtocolError, TypeError):
    """A user's method gave no list of derivatives. Theano's users catch a `TypeError`."""


def returned(terms: Any, likes: Sequence[Variable], node: Apply, method: str) -> list[Derivative]:
    """The derivatives of `likes` that a user's method gave, checked. `R_op` may give None."""
    where = f"\n  built at {node.origin}"
    if not isinstance(terms, list | tuple) or len(terms) != len(likes):
        is_list = isinstance(terms, list | tuple)
        count = len(terms) if is_list else f"a {type(terms).__name__}"
        raise (OpProtocolError if is_list else NotAListError)(
            f"{node.op}.{method} must return a list of {len(likes)}, not {count}{where}"
        )
    results: list[Derivative] = []
    for position, (term, x) in enumerate(zip(terms, likes, strict=True)):
        if term is None and method == "R_op":
            results.append(None)
            continue
        if not isinstance(term, Variable):
            raise OpProtocolError(
                f"{node.op}.{method} returned {term!r} at position {position}; return a variable, "
                f"DisconnectedType()(), grad_undefined(...) or grad_not_implemented(...){where}"
            )
        result = classified(term)
        if isinstance(result, Variable) and isinstance(x.type, TensorType):
            if not isinstance(term.type, TensorType) or term.ndim != x.ndim:
                raise OpProtocolError(
                    f"{node.op}.{method} returned {term!r} at position {position}, "
                    f"which does not have the rank of {x!r}{where}"
                )
            result = fitted(term, x)
        results.append(result)
    return results


def null_at(node: Apply, reason: object) -> NullType:
    return NullType(f"{reason}\n  built at {node.origin}")


@functools.singledispatch
def own_vjp(op: Any, entry: TapeEntry, cotangents: Sequence[Derivative]) -> list[Derivative]:
    """The cotangents of a node's inputs, by the primitive's `vjp`.

    One that holds a graph registers a rule instead, and so learns from `entry` what is wanted.
    """
    node = entry.node
    # A complex cotangent is dL/dRe + i dL/dIm, and most rules are plain transposes.
    flip: Any = (lambda x: x) if op.vjp_is_adjoint else conjugated
    terms: list[Derivative] = [None] * len(node.inputs)
    with attributed_to(node.origin):
        try:
            gs = [flip(g) if isinstance(g, Variable) else None for g in cotangents]
            given = (gs, node.outputs) if op.multiple_results else (gs[0], node.outputs[0])
            raw = op.vjp(*given, *node.inputs)
        except UnsupportedError as error:
            return [null_at(node, error)] * len(node.inputs)
        for i, term in enumerate(raw):
            if term is not None and any(entry.connected[i]):
                kind = classified(term)
                terms[i] = fitted(flip(term), node.inputs[i]) if kind is term else kind
    return terms


def node_vjp(entry: TapeEntry, cotangents: Sequence[Derivative]) -> list[Derivative]:
    """The cotangents of a node's linked inputs. Its rule is asked only if a real one arrives."""
    node, connected = entry
    arriving = [
        [g for g, is_connected in zip(cotangents, row, strict=True) if is_connected]
        for row in connected
    ]
    results = [strongest(gs) for gs in arriving]
    if not any(isinstance(result, Variable) for result in results):
        return results
    pairs = zip(own_vjp(node.primitive, entry, cotangents), node.inputs, strict=True)
    terms = [fitted(term, x) if isinstance(term, Variable) else term for term, x in pairs]
    return [t if isinstance(r, Variable) else r for t, r in zip(terms, results, strict=True)]


def strongest(terms: Sequence[Any]) -> Any:
    """The term that decides what kind their sum is: null, then real, then zero, then none."""
    best = None
    for term in terms:
        if isinstance(term, NullType):
            return term
        if term is not None and (best is None or best is ZERO):
            best = term
    return best


def added(terms: Sequence[Derivative]) -> Derivative:
    best = strongest(terms)
    if not isinstance(best, Variable):
        return best
    return functools.reduce(operator.add, [t for t in terms if isinstance(t, Variable)])


def with_type_of(term: Variable, x: Variable) -> Variable:
    """A fitted derivative, with the sizes that the type of `x` declares."""
    if not isinstance(x.type, TensorType) or term.type.shape == x.type.shape:
        return term
    declared = Identity(declared=x.type.shape)(term)
    declared.type = TensorType(term.dtype, x.type.shape)
    declared.dialect.adopt(declared)
    return declared


class Disconnection:
    """What to do about a derivative that turns out to be disconnected."""

    def __init__(self, option: str, reaction: str, stand_in: str) -> None:
        self._option, self._reaction, self._stand_in = option, reaction, str(stand_in).lower()
        if reaction not in ("raise", "warn", "ignore"):
            raise ArgumentError(f"{option} is raise, warn or ignore, not {reaction!r}")
        if self._stand_in not in ("zero", "none", "disconnected"):
            raise ArgumentError(
                f"return_disconnected is 'zero', 'None' or 'Disconnected', not {stand_in!r}"
            )

    def result(self, x: Variable, problem: str) -> Variable | None:
        message = f"{problem}; pass {self._option}='ignore' to get zeros"
        if self._reaction == "raise":
            raise DisconnectedInputError(message)
        if self._reaction == "warn":
            warn_user(message)
        if self._stand_in == "zero":
            return with_type_of(zeros_for(x), x)
        return DisconnectedType()() if self._stand_in == "disconnected" else None

"""Reverse mode.

Takes cotangents for some variables. Gives the cotangents of variables that they were computed from,
as more graph: it walks the active nodes backwards, and sums the terms that reach each variable.

    y = sin(x), with the cotangent g for y    ->    g * cos(x)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from kroton.core.dialect import NATIVE, in_dialect
from kroton.core.dtypes import COMPLEXES
from kroton.core.trees import flatten
from kroton.core.types import TensorType
from kroton.core.variable import Variable, attributed_to
from kroton.errors import ArgumentError, GraphTypeError, NullGradientError, UnsupportedError
from kroton.ops.branch import IfElse
from kroton.ops.cloning import pairs_of, require_variables
from kroton.ops.promotion import exact, weakened
from kroton.transforms.autodiff.absent import (
    ZERO,
    Derivative,
    Fill,
    NullType,
    Zero,
    is_discrete,
    zeros_for,
)
from kroton.transforms.autodiff.masks import MaskedCotangent, masked_vjp
from kroton.transforms.autodiff.sides import Side, closed, meeting
from kroton.transforms.autodiff.tape import (
    Disconnection,
    TapeEntry,
    accepted,
    active_nodes,
    added,
    fitted,
    node_vjp,
    null_at,
    strongest,
    with_type_of,
)

Cotangent = MaskedCotangent | Zero | NullType | None
Seeds = Sequence[tuple[Variable, Derivative]]


class Term(NamedTuple):
    """A cotangent, which may be computed only if its side is taken."""

    cotangent: Cotangent
    side: Side


def _with_mask(term: Derivative) -> Cotangent:
    return MaskedCotangent(term) if isinstance(term, Variable) else term


def _settled(cotangent: Cotangent) -> Derivative:
    if not isinstance(cotangent, MaskedCotangent):
        return cotangent
    return cotangent.cleaned()


def _total(terms: Sequence[Term], x: Variable, goal: Side | None = None) -> Term:
    """The sum of the cotangents of `x`, on the side `goal` or else wherever any of them exists."""
    best = strongest([cotangent for cotangent, _ in terms])
    parts = [(g, side) for g, side in terms if isinstance(g, MaskedCotangent)]
    if not isinstance(best, MaskedCotangent):
        return Term(best, terms[0].side)
    holder, taken = (goal, goal) if goal else meeting([side for _, side in parts])
    return Term(closed(parts, x, holder), taken)


def _together(terms: Sequence[Term], outputs: Sequence[Variable]) -> tuple[list[Cotangent], Side]:
    """The cotangents of a node's outputs, brought to one side."""
    sides = [side for g, side in terms if isinstance(g, MaskedCotangent)]
    if len(set(sides)) < 2:
        return [g for g, _ in terms], sides[0] if sides else terms[0].side
    holder, taken = meeting(sides)
    return [_total([x], y, holder).cotangent for x, y in zip(terms, outputs, strict=True)], taken


def _pull_branch(entry: TapeEntry, masked: MaskedCotangent, side: Side) -> list[Term]:
    *branches, condition = entry.node.inputs
    terms: list[Term] = []
    for x, part, (is_connected,) in zip(
        branches, side.split(condition), entry.connected, strict=False
    ):
        if is_connected and x.broadcastable != masked.value.broadcastable:
            terms.append(Term(MaskedCotangent(fitted(masked.cleaned(), x)), part))
        else:
            terms.append(Term(masked if is_connected else None, part))
    return [*terms, Term(None, side)]


def _pull(entry: TapeEntry, cotangents: list[Cotangent]) -> Sequence[Cotangent]:
    node, masked = entry.node, cotangents[0]
    if len(node.outputs) == 1 and isinstance(masked, MaskedCotangent):
        wanted = [row[0] for row in entry.connected]
        with attributed_to(node.origin):
            try:
                parts = masked_vjp(node, masked, wanted)
            except UnsupportedError as error:
                return [null_at(node, error) if is_connected else None for is_connected in wanted]
            if parts is not None:
                return [
                    term._replace(value=fitted(term.value, x))
                    if isinstance(term, MaskedCotangent)
                    else term
                    for term, x in zip(parts, node.inputs, strict=True)
                ]
    return [_with_mask(term) for term in node_vjp(entry, [_settled(g) for g in cotangents])]


@in_dialect(NATIVE)  # The rules of derivatives are written for it.
def backpropagate(
    seeds: Seeds,
    wrt: Sequence[Variable],
    constants: Collection[Variable] = (),
    *,
    known: Collection[Variable] = (),
    stable: bool = True,
) -> list[Derivative]:
    """The cotangents of `wrt`. Nothing is added to the seed of a variable that is `known`."""
    always = Side()
    terms: dict[Variable, list[Term]] = defaultdict(lambda: [Term(None, always)])
    for x, seed in seeds:
        terms[x].append(Term(_with_mask(seed), always))

    def arriving(y: Variable) -> Term:
        if y in constants:
            return Term(None, always)
        terms[y] = [_total(terms[y], y)]
        g, side = terms[y][0]
        return Term(ZERO if g is not None and is_discrete(y) else g, side)

    for entry in reversed(active_nodes(wrt, list(terms), constants, known=known, stable=stable)):
        node = entry.node
        with attributed_to(node.origin):
            cotangents, side = _together([arriving(y) for y in node.outputs], node.outputs)
        if isinstance(node.op, IfElse) and isinstance(cotangents[0], MaskedCotangent):
            pulled = _pull_branch(entry, cotangents[0], side)
        else:
            pulled = [Term(g, side) for g in _pull(entry, cotangents)]
        for x, term in zip(node.inputs, pulled, strict=True):
            if term.cotangent is not None and x not in known:
                terms[x].append(term)
    return [_settled(_total(terms[x], x, always).cotangent) for x in wrt]


def _variables(tree: Any, what: str) -> list[Variable]:
    leaves, _ = flatten([] if tree is None else list(tree) if isinstance(tree, set) else tree)
    require_variables(leaves, what)
    return leaves


def _cost_seed(cost: Any) -> Derivative:
    require_variables([cost], "costs")
    if isinstance(cost.type, NullType):
        raise NullGradientError(f"cannot differentiate a null gradient: {cost.type.why_null}")
    if not isinstance(cost.type, TensorType) or cost.ndim or cost.dtype in COMPLEXES:
        raise GraphTypeError(
            f"a cost must be a real scalar, and {cost!r} is not; reduce it with .sum(), or use Lop"
        )
    return ZERO if is_discrete(cost) else Fill(1, cost.dtype)(cost)


def _gradients(
    seeds: Seeds,
    wrt: Any,
    consider_constant: Any,
    disconnection: Disconnection,
    null_gradients: str = "raise",
    known: Collection[Variable] = (),
) -> Any:
    if null_gradients not in ("raise", "return"):
        raise ArgumentError(f"null_gradients is raise or return, not {null_gradients!r}")
    leaves, structure = flatten(wrt)
    require_variables(leaves, "the items of wrt")
    constants = set(map(exact, _variables(consider_constant, "the items of consider_constant")))
    costs = [x for x, _ in seeds if x not in known and isinstance(x.type, TensorType)]
    results: list[Variable | None] = []
    sources = [x if x in known else exact(x) for x in leaves]
    found = backpropagate(seeds, sources, constants, known=known)
    for x, source, g in zip(leaves, sources, found, strict=True):
        if g is None:
            results.append(disconnection.result(x, _independence(x)))
        elif not isinstance(g, NullType):
            g = with_type_of(zeros_for(source, *costs) if g is ZERO else g, source)
            results.append(g if source is x else weakened(g + 0.0))
        elif null_gradients == "return":
            results.append(g())
        else:
            raise NullGradientError(f"there is no gradient for {x!r}: {g.why_null}")
    return structure.rebuild(results)


def _independence(x: Variable) -> str:
    problem = f"the cost does not depend on {x!r}"
    if x.owner is None:
        return problem
    return (
        f"{problem} (each expression, such as x[:, 0], is a new variable, "
        "so name it once and build the cost from that name)"
    )


def grad(
    cost: Variable | None,
    wrt: Any,
    *,
    known_grads: Any = None,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
    return_disconnected: str = "zero",
    null_gradients: str = "raise",
) -> Any:
    """The gradient of a graph. `kroton.grad` describes the options."""
    disconnection = Disconnection("disconnected_inputs", disconnected_inputs, return_disconnected)
    pairs = pairs_of(known_grads, "known_grads")
    if cost is None and not pairs:
        raise ArgumentError("grad needs a cost, or known_grads")
    require_variables((x for x, _ in pairs), "the keys of known_grads")
    seeds = [(x, accepted(g, x, "the known gradient")) for x, g in pairs]
    known = {x for x, _ in pairs}
    if cost is not None:
        seed = _cost_seed(cost)
        seeds += [] if cost in known else [(cost, seed)]
    return _gradients(seeds, wrt, consider_constant, disconnection, null_gradients, known)


def Lop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    *,
    consider_constant: Any = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The product of `eval_points`, which are nested like `f`, with the Jacobian of `f`.

    This is the gradient of `sum(f * eval_points)`, with the points held constant.
    """
    outputs, structure = flatten(f)
    require_variables(outputs, "the items of f")
    points = zip(outputs, structure.leaves_of(eval_points, "eval_points"), strict=True)
    seeds = [(y, accepted(point, y, "the point")) for y, point in points]
    disconnection = Disconnection("disconnected_inputs", disconnected_inputs, "zero")
    return _gradients(seeds, wrt, consider_constant, disconnection)


def subgraph_grad(
    wrt: Sequence[Variable],
    end: Sequence[Variable],
    start: Any = None,
    cost: Variable | None = None,
    details: bool = False,
) -> tuple[Any, ...]:
    """Backpropagate from `cost` and the known gradients `start`, only as far as `end`.

    Returns the gradients of `wrt` and of `end`; the latter can be the `start` of the next part.
    With `details`, the parts due to `start` and to `cost` follow, each for `wrt` and then `end`.
    """
    if cost is None and not start:
        raise ArgumentError("subgraph_grad needs a cost, or gradients to start from")
    wrt, end = _variables(wrt, "the items of wrt"), _variables(end, "the items of end")
    options: dict[str, Any] = {"consider_constant": end, "disconnected_inputs": "ignore"}
    from_start = grad(None, wrt + end, known_grads=start, **options) if start else None
    from_cost = None if cost is None else grad(cost, wrt + end, **options)
    parts = [part for part in (from_start, from_cost) if part is not None]
    totals = [added(terms) for terms in zip(*parts, strict=True)]
    split = (totals[: len(wrt)], totals[len(wrt) :])
    return (*split, from_start, from_cost) if details else split

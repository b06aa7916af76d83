"""A graph wrapped up as one operation, whose derivatives may be overridden."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kroton.core.evaluation import evaluate
from kroton.core.op import Opaque, Operation, internal_graph
from kroton.core.shared import SharedVariable
from kroton.core.sizes import UNKNOWN
from kroton.core.traversal import graph_inputs
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable, attributed_to, new_tensor
from kroton.errors import ArgumentError, GraphTypeError, MissingInputError, OpProtocolError
from kroton.ops.cloning import Cloner, blank_like, conform, require_variables
from kroton.ops.views import with_pattern
from kroton.transforms.autodiff.absent import (
    ZERO,
    Derivative,
    DisconnectedType,
    NullType,
    zeros_for,
)
from kroton.transforms.autodiff.forward import Tangents, own_jvp, push_forward
from kroton.transforms.autodiff.reverse import backpropagate
from kroton.transforms.autodiff.tape import TapeEntry, dependencies, null_at, own_vjp, returned
from kroton.transforms.control.nesting import depth_around
from kroton.transforms.control.state import Move, Moves, Tracking, tracked
from kroton.transforms.control.tracing import placeholder_like

_DEFAULT = "default"


def _is_default(override: Any) -> bool:
    return isinstance(override, str) and override == _DEFAULT


def _checked(overrides: Any, option: str, *counts: int) -> Any:
    listed = isinstance(overrides, list | tuple)
    if listed and len(overrides) not in counts:
        raise OpProtocolError(f"{option} needs {counts[0]} entries, not {len(overrides)}")
    for item in overrides if listed else [overrides]:
        marks = isinstance(item, Variable) and isinstance(item.type, DisconnectedType | NullType)
        if not (marks or _is_default(item) or callable(item)):
            raise GraphTypeError(
                f"{option} takes 'default', a function, an OpFromGraph, DisconnectedType()() or "
                f"NullType()(), or a list of them, not {item!r}"
            )
    return list(overrides) if listed else overrides


def _output_like(y: Variable) -> Variable:
    if not isinstance(y.type, TensorType):
        return y.type()
    return new_tensor(y.dtype, [1 if broadcasts else UNKNOWN for broadcasts in y.broadcastable])


class OpFromGraph(Opaque):
    """The graph from `inputs` to `outputs` as an operation, to apply to other variables.

    It is inlined when a function is compiled, so it costs nothing. Shared variables that the graph
    reads count as further inputs, which are passed without being listed.

    `grad_overrides(inputs, output_grads)` or `lop_overrides(inputs, outputs, output_grads)` gives
    the gradients of the inputs, and `rop_overrides(inputs, tangents)` the tangents of the outputs.
    Each may be a function of those lists, an `OpFromGraph` of their items, `DisconnectedType()()`,
    `NullType()()`, or a list that has one such rule (or "default") for each result.
    `connection_pattern[i][o]` says whether any derivative passes between an input and an output.

    >>> x = kt.vector("x")
    >>> rounded = kt.OpFromGraph([x], [kt.round(x)], grad_overrides=lambda inputs, grads: grads)
    >>> v = kt.vector("v")
    >>> kt.grad((rounded(v) ** 2).sum(), v).eval({v: [0.9, 2.2]})
    array([2., 4.], dtype=float32)
    """

    # What one call does to the state of the layers that it holds, over `inner_inputs`.
    _moves: Moves | None = None
    _by_batch = False

    unhashed_fields = ("name",)

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        *,
        lop_overrides: Any = _DEFAULT,
        grad_overrides: Any = _DEFAULT,
        rop_overrides: Any = _DEFAULT,
        connection_pattern: Sequence[Sequence[bool]] | None = None,
        name: str | None = None,
    ) -> None:
        for what, given in (("inputs", inputs), ("outputs", outputs)):
            if not isinstance(given, list | tuple):
                raise GraphTypeError(f"the {what} of an OpFromGraph must be a list, not {given!r}")
            require_variables(given, f"the {what} of an OpFromGraph")
        for x in inputs:
            if isinstance(x, SharedVariable | Constant):
                raise GraphTypeError(f"{x!r} is read without being listed; it cannot be an input")
        listed = set(inputs)
        if len(listed) < len(inputs):
            raise ArgumentError("an input of an OpFromGraph is listed twice")
        self.name, self.nesting = name, depth_around(outputs, listed)
        tracking = Tracking(outputs, blockers=listed)
        outputs, moves = tracking.taken_out()
        self.shared_inputs: list[Variable] = []
        for x in graph_inputs(outputs, listed):
            if isinstance(x, SharedVariable):
                self.shared_inputs.append(x)
            elif x not in listed and not isinstance(x, Constant):
                raise MissingInputError(f"{x!r} is needed, but is not among the inputs of {self}")
        cloner, roots = Cloner(), [*inputs, *self.shared_inputs]
        for x in roots:
            cloner.replace(x, blank_like(x))
        with internal_graph():
            self.inner_inputs, self.inner_outputs = cloner.copy(roots), cloner.copy(outputs)
            self._moves = {state: Move(*cloner.copy(move)) for state, move in moves.items()}
            self._by_batch = bool(tracking.by_batch())

        self._sees_outputs = not _is_default(lop_overrides)
        if self._sees_outputs and not _is_default(grad_overrides):
            raise OpProtocolError("give lop_overrides or grad_overrides, not both")
        self._option = "lop_overrides" if self._sees_outputs else "grad_overrides"
        reverse = lop_overrides if self._sees_outputs else grad_overrides
        self._reverse = _checked(reverse, self._option, len(inputs), len(roots))
        self._forward = _checked(rop_overrides, "rop_overrides", len(outputs))
        self._pattern = self._connections(connection_pattern)

    def _connections(self, given: Sequence[Sequence[bool]] | None) -> list[list[bool]]:
        count, width = len(self.inner_inputs), len(self.inner_outputs)
        sources = dependencies(self.inner_inputs, self.inner_outputs)
        reverse, forward = _spread(self._reverse, count), _spread(self._forward, width)
        pattern = [
            [i in sources[o] or callable(reverse[i]) or callable(forward[o]) for o in range(width)]
            for i in range(count)
        ]
        if given is None:
            return pattern
        counts = (count - len(self.shared_inputs), count)
        if len(given) not in counts or any(len(row) != width for row in given):
            raise OpProtocolError(
                f"connection_pattern needs {counts[0]} rows, one for each input, "
                f"of {width} booleans, not {given}"
            )
        return [
            *([bool(is_connected) for is_connected in row] for row in given),
            *pattern[len(given) :],
        ]

    @property
    def has_own_derivatives(self) -> bool:
        """Whether they may differ from those of the graph that it holds."""
        rules = [*_spread(self._reverse, 1), *_spread(self._forward, 1)]
        return not all(map(_is_default, rules)) or self._pattern != self._connections(None)

    def __str__(self) -> str:
        return self.name or "OpFromGraph"

    def make_node(self, *inputs: Any) -> Apply:
        listed = len(self.inner_inputs) - len(self.shared_inputs)
        if len(inputs) not in (listed, len(self.inner_inputs)):
            raise GraphTypeError(f"{self} takes {listed} inputs, not {len(inputs)}")
        pairs = zip([*inputs, *self.shared_inputs], self.inner_inputs, strict=False)
        operands = [conform(x, inner, f"operand of {self}") for x, inner in pairs]
        return Apply(self, operands, [_output_like(y) for y in self.inner_outputs])

    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        results = super().__call__(*inputs, return_list=return_list, **options)
        if not self._moves:
            return results
        outputs = results if isinstance(results, list) else [results]
        roots = self.inner_inputs, outputs[0].operands
        moves = {x: Move(*_outside(move, *roots)) for x, move in self._moves.items()}  # type: ignore[arg-type]
        outputs = tracked(outputs, moves, self._by_batch)
        return outputs if isinstance(results, list) else outputs[0]

    def reference(self, *values: Any) -> list[Any]:
        return evaluate(self.inner_outputs, dict(zip(self.inner_inputs, values, strict=True)))

    def can_fold(self, node: Apply) -> bool:
        """It may be long, and runs faster compiled."""
        return False

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return self._pattern


def expansion_of(node: Apply) -> OpFromGraph:
    """The expansion of a node's primitive, as an operation that takes the same operands."""
    op = node.primitive
    with internal_graph(), attributed_to(node.origin):
        roots = list(map(placeholder_like, node.inputs))
        pairs = zip(op.listed(op.expand(*roots)), node.outputs, strict=True)
        return OpFromGraph(roots, [with_pattern(new, old.broadcastable) for new, old in pairs])


def _spread(overrides: Any, count: int) -> list[Any]:
    if isinstance(overrides, list):
        return overrides + [_DEFAULT] * (count - len(overrides))
    return [overrides] * count


def _ask(rule: Callable[..., Any], arguments: list[list[Variable]]) -> Any:
    if isinstance(rule, Operation):
        return rule(*(x for group in arguments for x in group), return_list=True)
    return rule(*(list(group) for group in arguments))


def _overridden(
    node: Apply, option: str, overrides: Any, arguments: list[list[Variable]], likes: list[Variable]
) -> dict[int, Derivative]:
    """The derivatives, by their position among `likes`, for which the user gave a rule."""
    if callable(overrides):
        terms = _ask(overrides, arguments)
        unlisted = 0 if option == "rop_overrides" else len(node.op.shared_inputs)
        if isinstance(terms, list | tuple) and len(terms) == len(likes) - unlisted:
            likes = likes[: len(terms)]
        return dict(enumerate(returned(terms, likes, node, option)))
    found: dict[int, Derivative] = {}
    for position, rule in enumerate(_spread(overrides, len(likes))):
        if isinstance(rule, Variable):
            is_null = isinstance(rule.type, NullType)
            found[position] = null_at(node, f"{option}: {rule.type.why_null}") if is_null else None
        elif callable(rule):
            term = _ask(rule, arguments)
            terms = term if isinstance(rule, Operation) else [term]
            (found[position],) = returned(terms, [likes[position]], node, option)
    return found


def _stand_ins(terms: Sequence[Derivative]) -> list[Derivative]:
    return [placeholder_like(term) if isinstance(term, Variable) else term for term in terms]


def _dense(terms: Sequence[Derivative], likes: Sequence[Variable]) -> list[Variable]:
    """Derivatives as a user's rule takes them: zeros where there are none."""
    dense = []
    for term, x in zip(terms, likes, strict=True):
        if not isinstance(term, Variable):
            term = zeros_for(x) if isinstance(x.type, TensorType) else DisconnectedType()()
        dense.append(term)
    return dense


def _outside(
    terms: Sequence[Derivative], inner: Sequence[Any], outer: Sequence[Any]
) -> list[Derivative]:
    """Terms over the roots `inner`, moved to the values that those stand for."""
    cloner = Cloner()
    for old, new in zip(inner, outer, strict=True):
        if isinstance(old, Variable):
            cloner.replace(old, new)
    return [cloner.copy([term])[0] if isinstance(term, Variable) else term for term in terms]


@own_vjp.register(OpFromGraph)
def call_vjp(
    op: OpFromGraph,
    entry: TapeEntry,
    cotangents: Sequence[Derivative],
    operands: Sequence[Variable] | None = None,
) -> list[Derivative]:
    """`operands` stand in for the node's own."""
    inputs, outputs, grads = op.inner_inputs, op.inner_outputs, _stand_ins(cotangents)
    with internal_graph():
        arguments = [inputs, *([outputs] if op._sees_outputs else []), _dense(grads, outputs)]
        terms = _overridden(entry.node, op._option, op._reverse, arguments, inputs)
        rest = [i for i, row in enumerate(entry.connected) if any(row) and i not in terms]
        seeds = [(y, g) for y, g in zip(outputs, grads, strict=True) if g is not None]
        terms.update(zip(rest, backpropagate(seeds, [inputs[i] for i in rest]), strict=True))
    outer = [*(operands or entry.node.inputs), *cotangents]
    return _outside([terms.get(i) for i in range(len(inputs))], [*inputs, *grads], outer)


@own_jvp.register(OpFromGraph)
def _call_jvp(op: OpFromGraph, entry: TapeEntry, tangents: Tangents) -> list[Derivative]:
    inputs, outputs, points = op.inner_inputs, op.inner_outputs, _stand_ins(tangents)
    with internal_graph():
        arguments = [inputs, _dense(points, inputs)]
        given = _overridden(entry.node, "rop_overrides", op._forward, arguments, outputs)
        terms: dict[int, Derivative] = {
            o: ZERO if term is None else term for o, term in given.items()
        }
        rest = [o for o in range(len(outputs)) if o not in terms]
        moving = {x: t for x, t in zip(inputs, points, strict=True) if t is not None}
        terms.update(zip(rest, push_forward(moving, [outputs[o] for o in rest]), strict=True))
    outer = [*entry.node.inputs, *tangents]
    return _outside([terms[o] for o in range(len(outputs))], [*inputs, *points], outer)

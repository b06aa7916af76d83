"""Builds a frozen graph. Each node is merged, folded and rewritten as it is made.

Takes an operation and its frozen operands. Gives the results of an equal node that is already there
(common subexpression elimination), or a folded constant, or what a rule offers, or else those of a
new node.

    exp(x) + exp(x * 1)    ->    t = exp(x); t + t
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kroton.compiler.estimate import Estimate
from kroton.compiler.rewrite.folding import folded
from kroton.compiler.rewrite.frozen_ops import broadcast, size_variable, with_sizes
from kroton.compiler.rewrite.loops import LoopRewriter
from kroton.compiler.rewrite.numbering import constant_key
from kroton.compiler.rewrite.sizing import is_modest
from kroton.core.constraints import ShapeConstraints
from kroton.core.frozen import sizes_used
from kroton.core.op import Operation, Primitive, active_builder
from kroton.core.patterns import Rules, uniform_value
from kroton.core.scopes import TOP, Loop, Scope, innermost
from kroton.core.sizes import UNKNOWN, Atom, Size, symbols_of
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Origin, Variable, constant, new_tensor, type_for
from kroton.ops.broadcast import Broadcast
from kroton.ops.elemwise import Elemwise
from kroton.ops.views import Identity, SizeValue

NOWHERE = Origin("<kroton>", 0)


class Builder:
    """While it is `active`, calling a primitive adds to this graph instead of a user's."""

    def __init__(
        self,
        rules: Rules | None,
        numbers: Mapping[Size, int],
        estimate: Estimate,
        decompose: bool = False,
    ) -> None:
        self.origin = NOWHERE
        self.estimate = estimate  # For an expansion that depends on sizes.
        self._rules, self._numbers, self._decompose = rules, numbers, decompose
        self._known: dict[Hashable, Any] = {}
        self.predicate: Size = 1  # Of the nodes that are being made.
        self.enclosing: dict[Size, Size] = {}  # The predicate around each other one.
        self.scopes: dict[Variable, Scope] = {}
        self.symbol_loops: dict[Atom, Loop | None] = {}
        self.read_again: set[Variable] = set()  # By more than one of the user's operations.
        self.loops = LoopRewriter(self, rules is not None)

    def scope(self, x: Variable) -> Scope:
        return self.scopes.get(x, TOP)

    def loop_of(self, sizes: Iterable[Size]) -> Loop | None:
        return innermost(map(self.symbol_loops.get, symbols_of(sizes)))

    @contextmanager
    def predicated_as(self, scope: Loop | Scope) -> Iterator[None]:
        previous, self.predicate = self.predicate, scope.predicate
        yield
        self.predicate = previous

    @contextmanager
    def active(self) -> Iterator[None]:
        token = active_builder.set(self)
        try:
            yield
        finally:
            active_builder.reset(token)

    def intern(self, x: Variable) -> Variable:
        if not isinstance(x, Constant) or not isinstance(x.type, TensorType):
            return x
        data, key = x.data, constant_key(x)
        if key not in self._known:
            value = uniform_value(x) if data.size > 1 else None
            if value is not None:
                with self.predicated_as(TOP):
                    self._known[key] = broadcast(constant(value), data.shape)
            else:
                stored = np.require(data, requirements=["C", "A"])
                frozen = Constant(type_for(x.dtype, data.shape), stored, x.name)
                self._known[key] = self._known[frozen] = frozen
        return self._known[key]

    def find(self, op: Any, inputs: Sequence[Variable | None]) -> Any:
        """The results of this operation under the current predicate or a weaker one, or None."""
        key = (
            op if isinstance(op, Hashable) else id(op),
            *(None if x is None else self.intern(x) for x in inputs),
        )
        predicate: Size | None = self.predicate
        while predicate is not None and (predicate, key) not in self._known:
            predicate = self.enclosing.get(predicate)
        return self._known.get((predicate, key))

    def _place(self, node: Apply, scope: Scope | None = None) -> None:
        if scope is None and (self.symbol_loops or self.predicate != 1):
            sizes = [self.predicate, *(size for out in node.outputs for size in sizes_used(out))]
            loops = [self.loop_of(sizes), *(self.scope(x).loop for x in node.inputs)]
            scope = Scope(innermost(loops), self.predicate)
        if scope is not None:
            self.scopes.update(dict.fromkeys(node.outputs, scope))

    def apply(self, op: Primitive, inputs: Sequence[Variable]) -> list[Variable]:
        inputs = [self.intern(x) for x in inputs]
        results = self.find(op, inputs)
        if results is None:
            results = outputs = [
                new_tensor(dtype, [self._numbers.get(size, size) for size in sizes])
                for dtype, sizes in op.listed(op.infer(ShapeConstraints(), *op.arguments(inputs)))
            ]
            self._place(Apply(op, inputs, outputs, self.origin))
            if better := self._replacements(op, outputs, inputs):
                pairs = zip(better, outputs, strict=True)
                results = [with_sizes(self.intern(new), old.sizes) for new, old in pairs]
            self._known[self.predicate, (op, *inputs)] = results
        return results

    def add(
        self,
        op: Operation,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        scope: Scope | None = None,
    ) -> list[Variable]:
        """Add an operation that no rule looks into, with outputs whose sizes are already given."""
        inputs = [self.intern(x) for x in inputs]
        with self.predicated_as(scope or Scope(predicate=self.predicate)):
            found = self.find(op, inputs)
            if found is None:
                node = Apply(op, inputs, outputs, self.origin)
                self._place(node, scope)
                key = (op if isinstance(op, Hashable) else id(op), *inputs)
                found = self._known[self.predicate, key] = node.outputs
        return found

    def _replacements(
        self, op: Primitive, outputs: list[Variable], inputs: list[Variable]
    ) -> list[Variable] | None:
        """Rules match one result, so none applies to a node with several."""
        if op.multiple_results:
            constants = None if self._rules is None else folded(op, outputs, inputs)
            better = constants or self._simpler(op, inputs)
        else:
            better = [self._improved(op, outputs[0], inputs)]
        if (better is None or better[0] is None) and self.symbol_loops:
            better = list(map(self.loops.improved, outputs))
        return None if better is None or any(x is None for x in better) else better

    def _simpler(self, op: Primitive, inputs: list[Variable]) -> Any:
        decomposed = op.decompose(*inputs) if self._decompose else None
        return op.expand(*inputs) if decomposed is None and not op.expands_to_loops else decomposed

    def _improved(self, op: Primitive, out: Variable, inputs: list[Variable]) -> Variable | None:
        if isinstance(op, SizeValue):
            return None
        size = UNKNOWN if out.ndim else op.size_value(*inputs)
        if size is not UNKNOWN and (is_modest(size) or not isinstance(op, Elemwise)):
            return size_variable(size)
        if 0 in out.sizes and not op.checks_values and not isinstance(op, Broadcast | Identity):
            return constant(np.zeros((1,) * out.ndim, out.dtype))
        if self._rules is not None:
            constants = folded(op, [out], inputs)
            better = constants[0] if constants else next(self._rules.replacements(out), None)
            if better is not None:
                return better
        return self._simpler(op, inputs)

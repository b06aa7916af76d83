"""Keep a loop that takes no step from raising what its step would.

Takes a traced loop, and gives its results.

    for t < n: h = h + x[i]    ->    ifelse(n > 0, (for t < n: h = h + x[i]), h)

Work that is the same at every step is done once, before the loop. If some of it can fail, the loop
and its derivatives go on one side of a branch. Other loops are left as they are, and pay nothing.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from kroton.core.constraints import ShapeConstraints
from kroton.core.op import Opaque, Primitive, as_tensor, size_of
from kroton.core.shared import SharedVariable
from kroton.core.sizes import UNKNOWN, Atom, Size, new_symbol, symbols_of
from kroton.core.traversal import are_same, postorder
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable, constant, new_tensor, recording_nodes
from kroton.ops.branch import IfElse
from kroton.ops.cloning import conform, copy_node
from kroton.ops.elemwise import SIZE_ARITHMETIC, Elemwise
from kroton.ops.functions import not_equal, where
from kroton.ops.gather import Gather, Require
from kroton.ops.loop import Skipped
from kroton.ops.views import Dim
from kroton.transforms.control.call import OpFromGraph
from kroton.transforms.control.scan_op import Scan
from kroton.transforms.control.state import bookkeeping
from kroton.transforms.control.tracing import LoopResults, Trace


class _Known(NamedTuple):
    """What can be told of a variable of the step without running it."""

    varies: bool  # Between steps.
    from_values: bool  # It comes from the elements of a variable, and not only from sizes.
    sizes: tuple[Size, ...]
    value: Size | None = None  # Of an integer scalar.


def _is_lookup(node: Apply) -> bool:
    """Whether it picks from a shared table in which position 0 is in range."""
    table = node.inputs[0] if isinstance(node.op, Gather) else None
    return isinstance(table, SharedVariable) and table.get_value(borrow=True).size > 0


def _nodes(results: Iterable[Variable], built: Container[Apply] | None) -> list[Apply]:
    def is_own(x: Variable) -> bool:
        return x.owner is not None and (built is None or x.owner in built)

    variables = postorder(results, lambda x: x.operands if is_own(x) else ())
    return list(dict.fromkeys(x.owner for x in variables if x.owner and is_own(x)))


class _Hoisting:
    """Finds whether any check that a step makes would be made before the first step.

    Checks that only compare the shapes of carries and rows do not count: every loop has them.
    """

    def __init__(self) -> None:
        self.can_fail = False
        self.lookups: list[Apply] = []  # The invariant ones, which `can_fail` leaves out.
        self.known: dict[Variable, _Known] = {}
        self._from_values: set[Atom] = set()  # The symbols of invariant scalars.

    def fresh(self, x: Variable, varies: bool, sizes: Sequence[Size] | None = None) -> _Known:
        sizes = x.sizes if sizes is None else sizes
        named = tuple(new_symbol().size if size is UNKNOWN else size for size in sizes)
        return _Known(varies, not isinstance(x, Constant), named)

    def _of(self, x: Variable) -> _Known:
        if x not in self.known:
            self.known[x] = self.fresh(x, varies=False)
        return self.known[x]

    def _value(self, x: Variable) -> Size:
        known = self._of(x)
        if known.value is not None:
            return known.value
        value = size_of(x)
        if value is UNKNOWN:
            symbol = new_symbol(nonnegative=isinstance(x.producer, Dim))
            if known.from_values and not known.varies and not isinstance(x.producer, Dim):
                self._from_values.add(symbol)
            value = symbol.size
        self.known[x] = known._replace(value=value)
        return value

    def visit(self, results: Iterable[Variable], built: Container[Apply] | None = None) -> None:
        for node in _nodes(results, built):
            op, operands = node.primitive, list(map(self._of, node.inputs))
            varies = any(x.varies for x in operands)
            if not isinstance(op, Opaque):
                self._visit_primitive(op, node)
                if built is not None and not varies and _is_lookup(node):
                    self.lookups.append(node)
                else:
                    self.can_fail |= self._checks_values_early(op, node, varies)
                continue
            if isinstance(op, OpFromGraph):
                self.known.update(zip(op.inner_inputs, operands, strict=True))
                self.visit(op.inner_outputs)
            elif isinstance(op, Scan) and varies:
                self._visit_loop(op, operands)
            else:
                self.can_fail |= not varies
            self.known.update({y: self.fresh(y, varies) for y in node.outputs})

    def _visit_loop(self, op: Scan, operands: list[_Known]) -> None:
        body, (_, _, xs, consts) = op.body, op.split_inputs(operands)
        self.known.update({x: self.fresh(x, varies=True) for x in body.carries})
        rows = [x._replace(sizes=x.sizes[1:]) for x in xs]
        self.known.update(zip([*body.rows, *body.consts], [*rows, *consts], strict=True))
        self.visit([*body.nexts, *op.ys, *([] if body.stop is None else [body.stop])])

    def _checks_values_early(self, op: Primitive, node: Apply, varies: bool) -> bool:
        if isinstance(op, Require):
            return not self._of(node.inputs[1]).varies
        indices = list(map(self._of, op.indices(node.inputs)))
        if varies:
            return any(index.from_values and not index.varies for index in indices)
        return bool(indices) or op.runs_on_host

    def _visit_primitive(self, op: Primitive, node: Apply) -> None:
        out, operands = node.outputs[0], list(map(self._of, node.inputs))
        if isinstance(op, Dim):
            self.known[out] = _Known(False, False, (), operands[0].sizes[op.axis])
            return
        tensors = [new_tensor(x.dtype, self._of(x).sizes) for x in node.inputs[: op.tensors]]
        need, varies = ShapeConstraints(), any(x.varies for x in operands)
        inferred = op.infer(need, *tensors, *map(self._value, node.inputs[len(tensors) :]))
        checked = symbols_of(size for each in need.constraints for size in each[:2])
        self.can_fail |= bool(checked & self._from_values if varies else need.constraints)
        value = None
        is_size = isinstance(op, Elemwise) and out.dtype == "int64" and not out.ndim
        if is_size and str(op) in SIZE_ARITHMETIC:
            value = SIZE_ARITHMETIC[str(op)](*map(self._value, node.inputs))
        from_values = any(x.from_values for x in operands)
        for y, (_, sizes) in zip(node.outputs, op.listed(inferred), strict=True):
            known = self.fresh(y, varies, sizes)
            self.known[y] = known._replace(from_values=from_values, value=value)


class Skipping:
    """What a traced step needs, so that its loop raises nothing if `n` is 0.

    `results` are all that the step gives, and `updated` the shared variables that it changes.
    """

    def __init__(
        self, trace: Trace, n: Any, results: Sequence[Any], updated: Iterable[Variable] = ()
    ) -> None:
        self._trace, self._n, self._hoisting = trace, as_tensor(n), _Hoisting()
        self._given = list(results)  # A next value may be a number, and the stop may be None.
        self._results = [x for x in results if isinstance(x, Variable)]
        count = size_of(self._n)
        if count is UNKNOWN or count == 0:
            draws = trace.default_updates(self._results, made_inside=True)
            for x in (*trace.carries, *trace.rows, *draws, *updated):
                self._hoisting.known[x] = self._hoisting.fresh(x, varies=True)
            self._hoisting.visit(self._results, trace.built)

    @functools.cached_property
    def _runs(self) -> Variable:
        """It reads the length of each sequence, so that those are still checked to agree."""
        counts = [self._n, *map(Dim(0), self._trace.rows.values())]
        return functools.reduce(operator.or_, [not_equal(count, 0) for count in counts])

    def with_safe_lookups(self) -> list[Any]:
        """The step's results, with invariant lookups that read row 0 if no step runs.

        A branch would do too, but it would hide from optimisers which rows have a gradient.
        """
        lookups, built = set(self._hoisting.lookups), self._trace.built
        if not lookups:
            return self._given
        copies: dict[Variable, Variable] = {}
        with bookkeeping():
            runs = self._runs  # It is made outside the step.
            with recording_nodes(built):
                for node in _nodes(self._results, built):
                    inputs = [copies.get(x, x) for x in node.inputs]
                    if node in lookups:
                        inputs[1:] = [where(runs, x, constant(0, x.dtype)) for x in inputs[1:]]
                    if not are_same(inputs, node.inputs):
                        copies.update(zip(node.outputs, copy_node(node, inputs), strict=True))
        return [copies.get(x, x) if isinstance(x, Variable) else x for x in self._given]

    def if_any_step(self, loop: LoopResults) -> LoopResults:
        """The loop's results, which are computed only if it takes a step, if that is needed."""
        if not self._hoisting.can_fail:
            return loop

        def final(last: Variable, init: Variable) -> Variable:
            if not isinstance(last.type, TensorType):
                return last
            return IfElse()(last, conform(init, last, "first value"), self._runs)

        with bookkeeping():
            finals = list(map(final, loop.finals, self._trace.carries.values()))
            stacks = [IfElse()(x, Skipped()(x, self._runs), self._runs) for x in loop.stacks]
            updates = {x: final(last, x) for x, last in loop.updates.items()}
        return loop._replace(finals=finals, stacks=stacks, updates=updates)

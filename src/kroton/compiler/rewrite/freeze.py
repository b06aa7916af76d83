"""Copy a computation into a frozen graph.

Takes a computation, and examples of its arguments. Gives a graph whose sizes are expressions, with
the checks that they need. It opens loops and calls, simplifies branches, puts in stable forms,
infers the sizes, and then makes each node again through the builder.

    log(1 + x).sum() / x.shape[0]    ->    sum(log1p(x[n])) / n
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kroton.compiler.estimate import Estimate
from kroton.compiler.rewrite.branches import with_merged_conditions, without_decided_choices
from kroton.compiler.rewrite.builder import NOWHERE, Builder
from kroton.compiler.rewrite.dimensions import estimate_for
from kroton.compiler.rewrite.frozen_ops import broadcast, like, size_variable, with_sizes
from kroton.compiler.rewrite.measuring import with_sizes_measured
from kroton.compiler.rewrite.nan_guard import nan_test_for
from kroton.compiler.rewrite.opening import Begin, Carried, End, open_bodies
from kroton.compiler.rewrite.rules import RULES
from kroton.compiler.rewrite.sizing import Sizing
from kroton.core.computation import Computation
from kroton.core.dialect import Dialect, dialect_of
from kroton.core.dtypes import TABLE
from kroton.core.frozen import Binding, FrozenGraph
from kroton.core.op import Opaque, internal_graph
from kroton.core.scopes import Carry, Loop
from kroton.core.shared import SharedVariable
from kroton.core.sizes import Atom, Size, symbols_of
from kroton.core.variable import Apply, Constant, Variable, constant
from kroton.ops.functions import minimum
from kroton.ops.loop import Skipped
from kroton.ops.promotion import cast
from kroton.transforms.autodiff.stable import stabilize


def _as_int64(x: Variable) -> Variable:
    return cast(minimum(x, constant(2**63 - 1, "uint64")) if x.dtype == "uint64" else x, "int64")


class _Freezer:
    def __init__(self, sizing: Sizing, builder: Builder, faults: tuple[str, ...]) -> None:
        self.sizing, self.builder = sizing, builder
        self.builder.enclosing = sizing.enclosing
        self.copies: dict[Variable, Variable] = {}
        self.roots: dict[Variable, Variable] = {}  # Their copies, before any test of their values.
        self.faults = faults
        # A frozen graph is native, but a user's op expects the kind of node that it built.
        self._users_nodes: dict[Apply, Dialect] = {}
        self.bindings: dict[Atom, Binding] = {}
        self._bound_to: dict[Variable, list[tuple[Atom, int | None]]] = defaultdict(list)
        for symbol, (x, axis) in sizing.bindings.items():
            self._bound_to[x].append((symbol, axis))

    def run(self, results: Sequence[Variable]) -> None:
        builder = self.builder
        readers = Counter([*results, *(y for x in self.sizing.variables for y in x.operands)])
        with builder.active():
            for x in self.sizing.variables:
                node = x.owner
                builder.predicate = self.sizing.predicates[node] if node else 1
                if node is None:
                    builder.origin = NOWHERE
                    self.roots[x] = builder.intern(x) if isinstance(x, Constant) else self._like(x)
                    self._keep(x, self.roots[x])
                elif x not in self.copies:
                    builder.origin = node.origin
                    for old, new in zip(node.outputs, self._copy(node), strict=True):
                        self._keep(old, new)
                        if readers[old] > 1:
                            builder.read_again.add(new)
        for node, dialect in self._users_nodes.items():
            for item in (node, *node.inputs, *node.outputs):
                dialect.adopt(item)

    def _keep(self, old: Variable, new: Variable) -> None:
        test = nan_test_for(old, self.faults) if self.faults else None
        self.copies[old] = self.builder.apply(test, [new])[0] if test else new
        for symbol, axis in self._bound_to.get(old, ()):
            self._bind(symbol, self.builder.intern(_as_int64(new)) if axis is None else new, axis)

    def _bind(self, symbol: Atom, x: Variable, axis: int | None) -> None:
        self.bindings[symbol] = Binding(x, axis)
        if loop := self.builder.scope(x).loop:
            self.builder.symbol_loops[symbol] = loop

    def _like(self, x: Variable) -> Variable:
        return like(x, [self.sizing.canonical(size) for size in self.sizing.sizes[x]])

    def _size(self, x: Variable) -> Variable:
        return self.builder.intern(size_variable(self.sizing.canonical(self.sizing.value(x))))

    def _copy(self, node: Apply) -> list[Variable]:
        op, builder = node.op, self.builder
        if isinstance(op, Begin):
            self._begin(op.loop)
            return [self._size(node.outputs[0])]
        if isinstance(op, Carried):
            return [builder.loops.current(op.loop, op.number, self._sized(node.inputs[1]))]
        if isinstance(op, End):
            return self._end(op, node)
        if isinstance(op, Skipped):
            (out,) = node.outputs
            return [broadcast(constant(0, out.dtype), self._like(out).sizes)]
        if isinstance(node.primitive, Opaque):
            inputs = [self.copies[x] for x in node.inputs]
        elif self.sizing.is_size(node.outputs[0]):
            return [self._size(node.outputs[0])]
        else:
            copy = self._sized if node in self.sizing.asking else self.copies.__getitem__
            tensors = list(map(copy, node.inputs[: op.tensors]))
            inputs = [*tensors, *map(self._size, node.inputs[len(tensors) :])]
            if self.sizing.measured.isdisjoint(node.outputs):
                return builder.apply(op, inputs)
        copies = builder.add(op, inputs, [self._like(x) for x in node.outputs])
        if node.primitive is not op and (copied := copies[0].owner):
            self._users_nodes[copied] = dialect_of(node.outputs)
            for old, new in zip(node.outputs, copies, strict=True):
                new.type = new.type if old.sizes else old.type  # C code may write a plain number.
        return copies

    def _sized(self, x: Variable) -> Variable:
        """The copy of `x`, with the very sizes that sizing found for it."""
        return with_sizes(self.copies[x], self._like(x).sizes)

    def _begin(self, loop: Loop) -> None:
        canonical, loops = self.sizing.canonical, self.builder.loops
        loop.count, loop.steps = canonical(loop.count), canonical(loop.steps)
        self._bind(loop.done, loops.entry(loop), 0)
        after = [*loop.settled.values(), *(symbols_of([loop.steps]) if loop.stops else ())]
        for symbol in after:
            self._bind(symbol, loops.exit(loop), 0)

    def _settled(self, loop: Loop) -> dict[Size, Atom]:
        """Sizes that turn out to be equal keep separate keys, since each symbol must be bound."""
        canonical = self.sizing.canonical
        settled = {size: after for size, after in loop.settled.items() if canonical(size) == size}
        for size, after in loop.settled.items():
            settled[size if canonical(size) in settled else canonical(size)] = after
        return settled

    def _end(self, op: End, node: Apply) -> list[Variable]:
        loop, loops = op.loop, self.builder.loops
        currents, nexts, stop, ys = op.parts(node.inputs)
        loop.settled = self._settled(loop)
        for x, following in zip(currents, nexts, strict=True):
            current = self.copies[x]
            loop.carries.append(Carry(current.operands[1], current, self.copies[following]))
        if stop:
            loop.stop = self.builder.intern(_as_int64(self.copies[stop[0]]))
        finals = [loops.final(loop, number) for number in range(op.carries)]
        stacks = [loops.stack(loop, self._sized(y)) for y in ys]
        return [*finals, self._size(node.outputs[op.carries]), *stacks]


@internal_graph()
def freeze(
    computation: Computation,
    values: Mapping[Variable, Any],
    fixed: Mapping[Variable, Sequence[int]],
    *,
    rewrite: bool,
    faults: tuple[str, ...] = (),
    decompose: bool = False,
    dtypes: Collection[str] = TABLE,
    threads: int = 1,
) -> tuple[FrozenGraph, Estimate]:
    """The frozen graph, and its likely sizes in calls like `values`. See `Sizing`."""
    targets = [target for target, _ in computation.updates]
    results = without_decided_choices(
        with_merged_conditions(open_bodies(computation.results, dtypes, expand=not decompose))
    )
    results = stabilize(results) if rewrite else results
    results = with_sizes_measured(results) if decompose else results
    sizing = Sizing([*computation.inputs, *targets], results, values, fixed)
    estimate = estimate_for(sizing, threads)
    builder = Builder(RULES if rewrite else None, sizing.numbers, estimate, decompose)
    freezer = _Freezer(sizing, builder, faults)
    freezer.run(results)
    copies, roots, count = freezer.copies, freezer.roots, len(computation.outputs)
    graph = FrozenGraph(
        inputs=[roots[x] for x in computation.inputs],
        outputs=[copies[x] for x in results[:count]],
        shared={roots[x]: x for x in sizing.variables if isinstance(x, SharedVariable)},
        updates={roots[x]: copies[new] for x, new in zip(targets, results[count:], strict=True)},
        checks=sizing.checks,
        bindings=freezer.bindings,
        scopes=freezer.builder.scopes,
        guards=sizing.guards,
        integers={symbol: roots[x] for symbol, x in sizing.integers.items()},
    )
    return graph, estimate

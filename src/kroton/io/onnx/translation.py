"""The walk that turns variables into ONNX values, knowing what it can of sizes and contents."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kroton.core import sizes as sz
from kroton.core.constraints import ShapeConstraints
from kroton.core.dtypes import COMPLEXES, INTEGERS
from kroton.core.op import Opaque, Primitive, run_node
from kroton.core.shared import SharedVariable
from kroton.core.sizes import UNKNOWN, Size
from kroton.core.traversal import ancestors
from kroton.core.types import TensorType
from kroton.core.variable import Apply, Constant, Variable, attributed_to
from kroton.debug.watch import Print
from kroton.errors import KrotonError, UnsupportedError
from kroton.io.onnx import convolution, elementwise, linalg, reductions, structure  # noqa: F401
from kroton.io.onnx.complexes import write_complex
from kroton.io.onnx.control import Step, branch, loop
from kroton.io.onnx.elements import write_elements
from kroton.io.onnx.graph import Builder, Source, Value
from kroton.io.onnx.rules import Sizes, rule_for, widened
from kroton.ops.branch import IfElse
from kroton.ops.elemwise import SIZE_ARITHMETIC, Elemwise
from kroton.ops.functions import philox
from kroton.ops.lowering import Map
from kroton.ops.promotion import Cast
from kroton.ops.views import Dim
from kroton.transforms.autodiff.stable import stabilize
from kroton.transforms.control.call import OpFromGraph
from kroton.transforms.control.scan_op import Scan

_SMALL = 64  # A constant of up to this many elements is stored, however few it was made from.
_RANDOM_STATES = (np.random.RandomState, np.random.Generator)


def _is_tensor(x: Variable) -> bool:
    return isinstance(x.type, TensorType)


def _is_complex(x: Variable) -> bool:
    return _is_tensor(x) and x.dtype in COMPLEXES


def _refusal(node: Apply) -> UnsupportedError:
    if _draws(node):
        cause = "it draws random numbers"
        remedy = "Build the graph for inference, or make the noise one of its inputs."
    else:
        of_complex = any(map(_is_complex, [*node.inputs, *node.outputs]))
        cause = "ONNX has nothing that computes it" + " for complex numbers" * of_complex
        remedy = "Compose it from other operations, or make its result one of the inputs."
    lines = [f"cannot export {node.op}: {cause}.", f"built at {node.origin}", remedy]
    return UnsupportedError("\n  ".join(lines))


def _draws(node: Apply) -> bool:
    kinds = [getattr(x.type, "holds", None) for x in node.inputs]
    return node.op == philox or any(kind in _RANDOM_STATES for kind in kinds)


def _always_needed(order: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """Those in `order` that `outputs` need whichever side each branch takes."""
    if not any(isinstance(x.producer, IfElse) for x in order):
        return list(order)
    needs: dict[Variable, int] = {}  # Sets of positions in `order`, as bits.
    for position, x in enumerate(order):
        found = [needs.get(operand, 0) for operand in x.operands]
        if isinstance(x.producer, IfElse):
            found = [found[0] & found[1], found[2]]
        needs[x] = functools.reduce(operator.or_, found, 1 << position)
    needed = functools.reduce(operator.or_, (needs.get(y, 0) for y in outputs))
    return [x for position, x in enumerate(order) if needed >> position & 1]


class Translation:
    """Translates the variables of one graph, given the values of its inputs."""

    def __init__(self, builder: Builder, known: dict[Variable, Value] | ChainMap) -> None:
        self.g = builder
        self.known = known if isinstance(known, ChainMap) else ChainMap(known)

    def values(self, outputs: Sequence[Variable]) -> list[Value]:
        known = self.known
        order = _always_needed([x for x in ancestors(outputs, known) if x not in known], outputs)
        for position, x in enumerate(order):
            if x in known:
                continue
            if x.owner is None:
                known[x] = self._root(x)
            elif isinstance(x.producer, IfElse):
                self._choose(x, order[position:])
            else:
                results = self._node(x.owner, [known[operand] for operand in x.operands])
                for y, value in zip(x.owner.outputs, results, strict=True):
                    known.setdefault(y, value)
            if (wire := known[x].wire).literal is None:
                wire.name = wire.name or x.name
        return [known[y] for y in outputs]

    def _root(self, x: Variable) -> Value:
        if not _is_tensor(x):
            return self.g.value("int64")  # Whatever reads it is refused.
        if isinstance(x, Constant):
            return replace(self._literal(x.data, x, x.name), from_weights=bool(x.name))
        assert isinstance(x, SharedVariable)
        if x not in self.g.weights:
            stored = self._literal(x.get_value(borrow=True), x, x.name or "weight")
            self.g.weights[x] = replace(stored, from_weights=True)
        return self.g.weights[x]

    def _literal(self, data: np.ndarray, x: Variable, name: str | None = None) -> Value:
        dtype = self.g.stored(x.dtype)
        imag = self.g.literal(data.imag, dtype, name) if _is_complex(x) else None
        size = int(data) if not data.ndim and x.dtype in INTEGERS else None
        real = self.g.literal(data.real, dtype, name)
        return replace(real, sizes=data.shape, data=data, size=size, imag=imag)

    def described(self, value: Value, x: Variable, sizes: Sequence[Size] | None = None) -> Value:
        """`value` as it stands for `x`: in its dtype, and with a symbol for each unknown size."""
        if not _is_tensor(x):
            return value
        g, dtype = self.g, self.g.stored(x.dtype)
        imag, value = value.imag and value.imag.cast(dtype), Value(g, value.cast(dtype).wire)
        given = enumerate(x.sizes if sizes is None else sizes)
        named = tuple(g.symbol(value, axis) if size is UNKNOWN else size for axis, size in given)
        size = g.symbol(value) if not named and dtype in INTEGERS else None
        return replace(value, sizes=named, size=size, imag=imag)

    def _failed(self, y: Variable, error: KrotonError, operands: Sequence[Value]) -> Value:
        value = self.g.failure(
            self.g.stored(y.dtype) if _is_tensor(y) else "int64", error, operands
        )
        return replace(value, imag=value) if _is_complex(y) else value

    def _node(self, node: Apply, operands: list[Value]) -> list[Value]:
        op = node.op
        if not isinstance(node.primitive, Opaque):
            if not op.multiple_results:
                return [self._primitive(node, operands)]
            with attributed_to(node.origin):  # An export rule gives one value.
                simpler = op.expand(*node.inputs)
            if simpler is not None:
                return self.values(simpler)
        if isinstance(op, Scan):
            return self._scan(node, operands)
        if isinstance(op, OpFromGraph):
            inner = Translation(self.g, dict(zip(op.inner_inputs, operands, strict=True)))
            return inner.values(stabilize(op.inner_outputs))
        if type(op) is Print:
            return operands
        if contents := self._contents(node, operands):
            return list(map(self._literal, contents, node.outputs))
        return [self.described(self._failed(y, _refusal(node), operands), y) for y in node.outputs]

    def _contents(self, node: Apply, operands: Sequence[Value]) -> list[np.ndarray]:
        """The results of a node whose operands are known; none, if they cannot be had now."""
        op = node.op
        foldable = op != philox and node.primitive.can_fold(node)
        tensors = all(map(_is_tensor, node.outputs))
        if foldable and operands and tensors and all(x.data is not None for x in operands):
            with contextlib.suppress(Exception):  # It may lie in a branch that is never taken.
                return run_node(node, [x.data for x in operands], "py")
        return []

    def _primitive(self, node: Apply, operands: list[Value]) -> Value:
        op, (y,) = node.op, node.outputs
        tensors = operands[: op.tensors]
        given = [self._size(x) for x in operands[len(tensors) :]]
        stand_ins = [Variable(x.type) for x in node.inputs[: len(tensors)]]
        for stand_in, x in zip(stand_ins, tensors, strict=True):
            stand_in.sizes = x.sizes
        need = ShapeConstraints()
        sizes = tuple(op.infer(need, *stand_ins, *given)[1])
        if broken := next((each for each in need.constraints if each.is_broken), None):
            shapes = [(x, value.sizes) for x, value in zip(node.inputs, tensors, strict=False)]
            error = broken.failure(op.verb, shapes, node.origin).error()
            return self.described(self._failed(y, error, operands), y)

        self.g.require(need)

        size = _size_value(op, y, operands)
        if isinstance(size, int) and abs(size) < 2**63:
            return self._literal(np.array(size), y)
        data = next(iter(self._contents(node, operands)), None)
        # Weights are stored once, under their names; a runtime folds what follows from them.
        from_weights = any(x.from_weights for x in tensors)
        stored = sum(x.data.size for x in operands if x.data is not None)
        if data is not None and not from_weights and data.size <= max(stored, _SMALL):
            return self._literal(data, y)
        value = self._by_rule(node, sizes, [*tensors, *given])
        if value is None:
            with attributed_to(node.origin):
                simpler = op.expand(*node.inputs)
            if simpler is not None:
                return replace(self.values([simpler])[0], **_narrowed(sizes))
            if data is not None:
                return self._literal(data, y)
            value = self._by_elements(node, sizes, [*tensors, *given])
        if value is None:
            value = self._failed(y, _refusal(node), operands)
        value = self.described(value, y, sizes)
        if data is not None and value.size is not None:
            size = int(data)
        source = Source(op, [*tensors, *given])
        size = value.size if size is None else size
        return replace(value, data=data, size=size, from_weights=from_weights, source=source)

    def _size(self, x: Value) -> Size:
        return self.g.symbol(x) if x.size is None else x.size

    def _by_rule(self, node: Apply, sizes: Sequence[Size], arguments: list[Any]) -> Value | None:
        op, entry = node.op, rule_for(node.op)
        if entry is None:
            return None
        if any(map(_is_complex, [*node.inputs, *node.outputs])) and not isinstance(op, Dim):
            return write_complex(self.g, op, sizes, *arguments)  # type: ignore[arg-type]
        if entry.widens:
            arguments = [widened(x) if isinstance(x, Value) else x for x in arguments]
        return entry.write(self.g, op, sizes, *arguments)

    def _by_elements(self, node: Apply, sizes: Sizes, arguments: list[Any]) -> Value | None:
        op, (y,) = node.op, node.outputs
        is_real = not any(map(_is_complex, [*node.inputs, y]))
        if isinstance(op, Map) and is_real and not op.checks_values:
            return write_elements(self.g, op, y, sizes, *arguments)
        return None

    def _real(self, node: Apply, value: Value) -> Value:
        """What a loop carries or stacks, or a branch gives, must be one tensor."""
        if value.imag is None:
            return value
        return replace(self.g.failure(value.dtype, _refusal(node)), sizes=value.sizes)

    def _choose(self, first: Variable, pending: Sequence[Variable]) -> None:
        """One `If` gives all that have the condition of `first` and wait for nothing outside."""
        known, condition = self.known, first.operands[2]
        if known[condition].uniform is not None:
            (known[first],) = self.values([first.operands[0 if known[condition].uniform else 1]])
            return
        waiting, blocked = {x for x in pending if x not in known}, set[Variable]()
        for x in ancestors([x for x in pending if x.operands[2:] == [condition]], known):
            if x not in known and any(y in waiting or y in blocked for y in x.operands):
                blocked.add(x)
        group = [
            x
            for x in pending
            if isinstance(x.producer, IfElse) and x.operands[2] is condition
            if x in waiting and x not in blocked
        ]
        sides = []

        def side(taken: bool) -> list[Value]:
            decided = {condition: self._literal(np.array(taken), condition)}
            inner = Translation(self.g, known.new_child(decided))
            sides.append(inner.values([x.operands[0 if taken else 1] for x in group]))
            return [self._real(x.owner, y) for x, y in zip(group, sides[-1], strict=True)]  # type: ignore[arg-type]

        results = branch(self.g, known[condition], side)
        for x, result, a, b in zip(group, results, *sides, strict=True):
            pairs = zip(a.sizes, b.sizes, strict=True)
            sizes = [n if n == m and self.g.can_compute(n) else UNKNOWN for n, m in pairs]
            known[x] = self.described(replace(result, imag=a.imag and result), x, sizes)

    def _scan(self, node: Apply, operands: list[Value]) -> list[Value]:
        g, op = self.g, node.op
        body, (n, inits, xs, consts) = op.body, op.split_inputs(operands)
        count, carries = self._size(n), len(inits)
        wanted = stabilize([*body.nexts, *op.ys, *([] if body.stop is None else [body.stop])])
        rows: list[Value] = []
        need = ShapeConstraints()
        need.at_most(0, count, "the number of steps is {1}")
        g.require(need)

        def step(number: Value, *states: Value) -> Step:
            position = g.size(count - 1) - number if op.reverse else number
            known = dict(zip(body.consts, consts, strict=True))
            for carry, state, init in zip(body.carries, states, inits, strict=True):
                known[carry] = replace(state, imag=init.imag and state)
            for row, x in zip(body.rows, xs, strict=True):
                imag = x.imag and x.imag.apply("Gather", position)
                picked = replace(x.apply("Gather", position), imag=imag)
                known[row] = self.described(picked, row, x.sizes[1:])
            results = [self._real(node, y) for y in Translation(g, known).values(wanted)]
            steady = ShapeConstraints()
            for init, following in zip(inits, results, strict=False):
                for sizes in zip(init.sizes, following.sizes, strict=True):
                    steady.equal(*sizes, "a state changes its size from {} to {}")
            g.require(steady)
            rows.extend(results[carries : carries + len(op.ys)])
            return Step(results[:carries], rows, None if body.stop is None else results[-1])

        finals, stacks, steps = loop(g, count, inits, step)
        if op.reverse:
            stacks = [stack.cut({0: (-1, -(2**63), -1)}) for stack in stacks]
        sizes = [
            *(x.sizes for x in inits),
            *([steps, *(n if g.can_compute(n) else UNKNOWN for n in y.sizes)] for y in rows),
        ]
        pairs = zip([*finals, *stacks], node.outputs, strict=False)
        results = [replace(value, imag=value) if _is_complex(y) else value for value, y in pairs]
        described = map(self.described, results, node.outputs, sizes)
        return [*described, replace(g.size(steps), data=None, size=steps)]


def _narrowed(sizes: Sequence[Size]) -> dict[str, Any]:
    return {} if UNKNOWN in sizes else {"sizes": sizes}


def _size_value(op: Primitive, y: Variable, operands: Sequence[Value]) -> Size | None:
    """The value of an int64 scalar that is arithmetic on sizes."""
    if isinstance(op, Dim):
        return operands[0].sizes[op.axis]
    sizes: list[Any] = [x.size for x in operands]
    if y.dtype != "int64" or y.ndim or None in sizes:
        return None
    if isinstance(op, Cast):
        return sizes[0]
    name = op.scalar.name if isinstance(op, Elemwise) and rule_for(op) else None
    if name in ("floor_divide", "remainder") and not (isinstance(sizes[1], int) and sizes[1]):
        return None
    # A long chain of products would grow without bound as a polynomial.
    if name not in SIZE_ARITHMETIC or max(len(sz.terms_of(size)) for size in sizes) > 8:
        return None
    return SIZE_ARITHMETIC[name](*sizes)

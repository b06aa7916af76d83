"""Builds a frozen graph. Each node is merged, folded and rewritten as it is made."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kroton.config import config
from kroton.errors import KrotonError
from kroton.graph.dialect import building_in
from kroton.graph.op import Op, Primitive, active_builder
from kroton.graph.patterns import Rules, uniform_value
from kroton.graph.requirements import Needs
from kroton.graph.sizes import UNKNOWN, Size, product
from kroton.graph.types import TensorType
from kroton.graph.variable import Apply, Constant, Origin, Variable, constant, new_tensor, type_for
from kroton.ops.broadcast import Broadcast
from kroton.ops.lowering import Guard
from kroton.ops.slicing import spans
from kroton.ops.views import SizeValue

_LARGEST_MERGED_CONSTANT = 1 << 16


def size_variable(size: Size) -> Variable:
    return constant(size, "int64") if isinstance(size, int) else SizeValue(size)()


def stretched(x: Variable, sizes: Sequence[Size]) -> Variable:
    return Broadcast()(x, *map(size_variable, sizes))


def _with_sizes(x: Variable, sizes: Sequence[Size]) -> Variable:
    """`x` under the sizes of what it replaces, which checks have shown to be equal or stretch."""
    renamed = {
        axis: (0, size_variable(size))
        for axis, (found, size) in enumerate(zip(x.sizes, sizes, strict=True))
        if found not in (size, 1)
    }
    x = spans(x, renamed) if renamed else x
    return x if x.sizes == tuple(sizes) else stretched(x, sizes)


def like(x: Variable, sizes: Sequence[Size]) -> Variable:
    """A new frozen variable of the kind of `x`."""
    if isinstance(x.type, TensorType):
        return new_tensor(x.dtype, sizes, x.name)
    return Variable(x.type, name=x.name)


class Builder:
    """While it is `active`, calling a primitive adds to this graph instead of a user's."""

    def __init__(self, rules: Rules | None, numbers: Mapping[Size, int]) -> None:
        self.origin = Origin("<kroton>", 0)
        self._rules, self._numbers = rules, numbers
        self._known: dict[Hashable, Any] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = active_builder.set(self)
        try:
            with building_in("native"), config.change(test_values="off"):
                yield
        finally:
            active_builder.reset(token)

    def intern(self, x: Variable) -> Variable:
        if not isinstance(x, Constant) or not isinstance(x.type, TensorType):
            return x
        data = x.data
        # Keyed by bytes, not by value: 0.0 == -0.0 would merge two constants whose reciprocals
        # differ, and nan != nan would keep two identical ones apart.
        small = data.size <= _LARGEST_MERGED_CONSTANT
        key = (x.dtype, data.shape, data.tobytes()) if small else x
        if key not in self._known:
            value = uniform_value(x) if data.size > 1 else None
            if value is not None:
                self._known[key] = stretched(constant(value), data.shape)
            else:
                stored = np.require(data, requirements="CA")
                frozen = Constant(type_for(x.dtype, data.shape), stored, x.name)
                self._known[key] = self._known[frozen] = frozen
        return self._known[key]

    def apply(self, op: Primitive, inputs: Sequence[Variable]) -> Variable:
        inputs = [self.intern(x) for x in inputs]
        key = (op, *inputs)
        if key not in self._known:
            dtype, sizes = op.infer(Needs(), *op.arguments(inputs))
            out = new_tensor(dtype, [self._numbers.get(size, size) for size in sizes])
            Apply(op, inputs, [out], self.origin)
            better = self._improved(op, out, inputs)
            self._known[key] = (
                out if better is None else _with_sizes(self.intern(better), out.sizes)
            )
        return self._known[key]

    def apply_on_host(
        self, op: Op, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> list[Variable]:
        """Add an operation that is opaque, or whose sizes only running it can tell."""
        inputs = [self.intern(x) for x in inputs]
        key = (op if isinstance(op, Hashable) else id(op), *inputs)
        if key not in self._known:
            self._known[key] = Apply(op, inputs, outputs, self.origin).outputs
        return self._known[key]

    def _improved(self, op: Primitive, out: Variable, inputs: list[Variable]) -> Variable | None:
        if isinstance(op, SizeValue):
            return None
        if out.ndim == 0 and (size := op.size_value(*inputs)) is not UNKNOWN:
            if not isinstance(size, int) or -(2**63) <= size < 2**63:
                return size_variable(size)
        if 0 in out.sizes and not isinstance(op, Broadcast | Guard):
            return constant(np.zeros((1,) * out.ndim, out.dtype))
        if self._rules is not None:
            folded = _folded(op, out, inputs)
            better = folded if folded is not None else next(self._rules.replacements(out), None)
            if better is not None:
                return better
        return op.expand(*inputs)


def _folded(op: Primitive, out: Variable, inputs: list[Variable]) -> Variable | None:
    """The value of an operation on constants, unless it is larger than they are, or fails."""
    constants = [x for x in inputs if isinstance(x, Constant)]
    if len(constants) < len(inputs) or op.tensors == 0 or isinstance(op, Broadcast):
        return None
    elements = product(out.sizes)
    if not isinstance(elements, int) or elements > sum(x.data.size for x in constants):
        return None
    tensors = [x.data for x in constants[: op.tensors]]
    try:
        with np.errstate(all="ignore"):
            value = op.reference(*tensors, *op.arguments(inputs)[len(tensors) :])
    except (KrotonError, IndexError, ValueError):
        return None
    return constant(value, out.dtype)

"""A primitive, as code that is written for `kt.Op` sees it.

Such code walks a graph and calls `node.op.perform` or `node.op.grad`, or subclasses a primitive to
give it another `grad`. The primitives know none of that, and refer it to `Primitive.op_protocol`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from kroton.core.op import Opaque, OpProtocol, Primitive
from kroton.core.variable import Apply, Variable
from kroton.extend.host_op import is_users
from kroton.extend.op import Op, OpDefaults
from kroton.extend.overrides import Redefined, gradients, tangents

DERIVATIVES = frozenset(["grad", "L_op", "R_op"])
_RUNNING = frozenset(["perform", "make_thunk", "c_code", "infer_shape", "do_constant_folding"])
_MISSING = object()
_provided: dict[str, dict[type, Callable[[Any], Any]]] = {}


def provide_attributes(kind: type[Primitive], **getters: Callable[[Any], Any]) -> None:
    """Let code that walks graphs read the primitives of this class by another library's names.

    A getter is asked only for a name that the primitive lacks, and the class does not change.
    """
    for name, getter in getters.items():
        _provided.setdefault(name, {})[kind] = getter


def _plain(op: Any) -> Primitive:
    """`op` without the methods that a user has given it."""
    kinds = (kind for kind in type(op).__mro__ if issubclass(kind, Primitive))
    plain = object.__new__(next(kind for kind in kinds if not is_users(kind)))
    vars(plain).update({name: x for name, x in vars(op).items() if name not in DERIVATIVES})
    return plain


def _builder(op: Any) -> Any:
    """Applies `op` with the derivatives that it has as a primitive."""
    if isinstance(op, Opaque):
        return _plain(op)
    return lambda *operands: Primitive.__call__(op, *operands)


class PrimitiveAsOp(OpDefaults):
    """The methods of an `Op`, in terms of the rules of the primitive that is their `self`."""

    def perform(self: Any, node: Apply, inputs: Any, output_storage: Any) -> None:
        for cell, value in zip(output_storage, self.run_on_host(node, inputs, "py"), strict=True):
            cell[0] = value

    def grad(self, inputs: Any, output_grads: Any) -> list[Variable]:
        return gradients(_builder(self), inputs, output_grads)

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Variable]:
        return self.grad(inputs, output_grads)

    def R_op(self, inputs: Any, eval_points: Any) -> list[Any]:
        return tangents(_builder(self), inputs, eval_points)

    def do_constant_folding(self: Any, node: Apply) -> bool:
        return self.can_fold(node)

    def _runs_in_python(self) -> bool:
        return True


def _call_redefined(op: Primitive, *inputs: Any) -> Variable:
    operands = op.prepare(*inputs)
    return Redefined(op)(_builder(op)(*operands), *operands)


class _Protocol(OpProtocol):
    _members: ClassVar = {
        name: inspect.getattr_static(PrimitiveAsOp, name)
        for name in dir(PrimitiveAsOp)
        if not name.startswith("__") or name == "__props__"
    }

    def member(self, op: Primitive, name: str) -> Any:
        for kind, getter in _provided.get(name, {}).items():
            if isinstance(op, kind):
                return getter(op)
        found: Any = self._members.get(name, _MISSING)
        if found is _MISSING:
            return super().member(op, name)
        return found.__get__(op) if hasattr(found, "__get__") else found

    def subclassed(self, kind: Any) -> None:
        """A class outside the engine inherits the methods, and the engine heeds a user's own."""
        if kind.__module__.startswith("kroton."):
            return
        if not issubclass(kind, PrimitiveAsOp):
            kind.__bases__ += (PrimitiveAsOp,)
        own = {name for base in kind.__mro__ if is_users(base) for name in vars(base)}
        if issubclass(kind, Opaque):
            if own & (DERIVATIVES | _RUNNING):
                kind.as_primitive = Op.as_primitive
        elif own & DERIVATIVES and "__call__" not in own:
            kind.__call__ = _call_redefined


Primitive.op_protocol = _Protocol()

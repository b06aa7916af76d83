"""Functions whose backward pass computes their inner values again, so that they need not be kept.

Takes a function. Gives one that builds the same graph as one node, whose VJP starts from barriers.

    y = f(x); grad(y, x)    ->    y = f(x); again = Barrier(x, dy); grad(f(again), again)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from kroton.core.shared import SharedVariable
from kroton.core.traversal import postorder
from kroton.core.trees import flatten
from kroton.core.variable import Apply, Constant, Variable, recording_nodes
from kroton.errors import ArgumentError
from kroton.ops.barrier import Barrier
from kroton.ops.views import Identity
from kroton.transforms.autodiff.absent import Derivative
from kroton.transforms.autodiff.tape import TapeEntry, own_vjp
from kroton.transforms.control.call import OpFromGraph, call_vjp
from kroton.transforms.control.replay import is_tensor

_F = TypeVar("_F", bound=Callable[..., Any])


class Checkpoint(OpFromGraph):
    """What depends on its first `copied` operands, or on a random state, is computed again."""

    def __init__(
        self, arguments: Sequence[Variable], others: Sequence[Variable], outputs: Sequence[Variable]
    ) -> None:
        super().__init__([*arguments, *others], outputs, name="checkpoint")
        self.copied = len(arguments)

    @property
    def has_own_derivatives(self) -> bool:
        return True


def _is_key(x: Variable) -> bool:
    """A random state, also as a loop carries it. Masks would be kept if it were not copied."""
    return is_tensor(x) and x.dtype == "uint64" and x.static_shape == (2,)


def _tensors(terms: Sequence[Derivative]) -> list[Variable]:
    return [term for term in terms if isinstance(term, Variable) and is_tensor(term)]


@own_vjp.register(Checkpoint)
def _recomputing_vjp(
    op: Checkpoint, entry: TapeEntry, cotangents: Sequence[Derivative]
) -> list[Derivative]:
    awaited, count = _tensors(cotangents), op.copied
    operands = [
        Barrier()(x, *awaited) if position < count or _is_key(x) else x
        for position, x in enumerate(entry.node.inputs)
    ]
    terms = call_vjp(op, entry, cotangents, operands)
    # A weight's gradient would otherwise wait for its update, and keep what it is computed from.
    if of_weights := _tensors(terms[count:]):
        terms[:count] = [Barrier()(g, *of_weights) if _tensors([g]) else g for g in terms[:count]]
    return terms


def _is_argument(leaf: Any) -> bool:
    """Weights are left alone: they are kept in any case, and a copy could not be prepacked."""
    is_computed = isinstance(leaf, Variable) and not isinstance(leaf, SharedVariable | Constant)
    return is_computed and is_tensor(leaf)


def _with_static_shape(x: Variable, like: Variable) -> Variable:
    return x if x.static_shape == like.static_shape else Identity(declared=like.static_shape)(x)


def checkpoint(function: _F) -> _F:
    """`function`, with gradients that take less memory and more time.

    What it computes from its arguments is not kept for the backward pass, but computed again
    there, with the same random draws. It may be a module, or the step of a `scan`.

    >>> x = kt.vector("x")
    >>> block = kt.checkpoint(lambda x: kt.exp(2 * x))
    >>> kt.grad(block(x).sum(), x).eval({x: [0]})
    array([2.], dtype=float32)
    """
    if not callable(function):
        raise ArgumentError(f"checkpoint takes a function or a module, not {function!r}")

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        marks = {x: Identity()(x) for x in leaves if _is_argument(x)}
        args, kwargs = structure.rebuild([marks[x] if _is_argument(x) else x for x in leaves])
        built: set[Apply] = set()
        with recording_nodes(built):
            results, returns = flatten(function(*args, **kwargs))

        def is_inner(x: Any) -> bool:
            return isinstance(x, Variable) and x.owner in built

        outputs = list(dict.fromkeys(x for x in results if is_inner(x) and is_tensor(x)))
        if not outputs:
            return returns.rebuild(results)
        reached = postorder(outputs, lambda x: x.operands if is_inner(x) else ())
        outer = [x for x in reached if not (is_inner(x) or isinstance(x, Constant))]
        marked = set(marks.values())
        arguments = [x for x in outer if x in marked]
        others = [x for x in outer if not (x in marked or isinstance(x, SharedVariable))]
        made = Checkpoint(arguments, others, outputs)(*arguments, *others, return_list=True)
        new = dict(zip(outputs, map(_with_static_shape, made, outputs), strict=True))
        return returns.rebuild([new.get(x, x) if is_inner(x) else x for x in results])

    return cast("_F", checkpointed)

"""A value whose gradient follows a rule of the caller's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kroton.core.op import as_tensor
from kroton.core.serial import registered
from kroton.core.trees import Structure, flatten
from kroton.core.variable import Variable
from kroton.errors import ArgumentError, GraphTypeError, OpProtocolError
from kroton.ops.extents import extents
from kroton.ops.with_gradient import Rule, WithGradient
from kroton.tensor.shapes import specify_shape
from kroton.transforms.autodiff.markers import disconnected_grad


def with_gradient(value: Any, inputs: Sequence[Any], rule: Rule) -> Variable:
    """Return `value`, but send its gradient `g` to `inputs` as `rule(g, result, *inputs)` says.

    The rule gives a gradient, or None, for each input. Higher derivatives are those of the rule.

    >>> x = kt.scalar("x")
    >>> rounded = with_gradient(kt.floor(x), [x], lambda g, y, x: [g])
    >>> float(kt.grad(rounded**2, x).eval({x: 3.5}))
    6.0
    """
    return WithGradient(rule)(value, *inputs)


@registered("CustomRule")
@dataclass(frozen=True, eq=False)
class _CustomRule:
    """A user's rule for one call, as a rule for the function's value and its variables."""

    vjp: Callable[..., Any]
    structure: Structure  # Of the positional arguments.
    plain: dict[int, Any]  # Their leaves that are no variables, by position.
    options: dict[str, Any]
    omitted: int  # How many parameters were left at their defaults.

    def __call__(
        self, g: Variable, out: Variable, value: Variable, *variables: Variable
    ) -> list[Variable | None]:
        given, count = iter(variables), len(variables) + len(self.plain)
        leaves = [self.plain[i] if i in self.plain else next(given) for i in range(count)]
        arguments = self.structure.rebuild(leaves)
        terms = self.vjp(g, out, *arguments, **self.options)
        if not isinstance(terms, list | tuple):
            terms = [terms]
        if not 0 <= len(terms) - len(arguments) <= self.omitted:
            raise OpProtocolError(
                f"a custom_vjp's rule must give a gradient, or None, for each of {len(arguments)} "
                f"arguments, but gave {len(terms)}"
            )
        found: list[Any] = []
        for i, (part, term) in enumerate(zip(self.structure.children, terms, strict=False)):
            absent = [None] * len(part.paths())
            found += absent if term is None else part.leaves_of(term, f"gradient {i}")
        # The value's own graph reaches only what the function closes over.
        return [g, *(_shaped(found[i], x) for i, x in enumerate(leaves) if i not in self.plain)]


def _shaped(term: Any, x: Variable) -> Variable | None:
    if term is None:
        return None
    if (term := as_tensor(term)).ndim != x.ndim:
        raise OpProtocolError(
            f"a custom_vjp's rule gave {term!r} as the gradient of {x!r}; give one of that shape"
        )
    return specify_shape(term, extents(x))


def custom_vjp(function: Callable[..., Any], vjp: Callable[..., Any]) -> Callable[..., Variable]:
    """`function`, which gives one tensor, with the derivative `vjp(g, result, *arguments)`.

    `g` is the gradient of the result. `vjp` gives a gradient, or None, for each argument, nested
    as that is. Keyword-only arguments are passed to both functions, and hold no variables. What
    `function` closes over keeps its usual gradient. `Rop` and higher derivatives follow `vjp`.

    >>> straight_through = kt.custom_vjp(kt.floor, lambda g, result, x: g)
    >>> x = kt.scalar("x")
    >>> float(kt.grad(straight_through(x) ** 2, x).eval({x: 3.5}))
    6.0
    """
    if not (callable(function) and callable(vjp)):
        raise ArgumentError("custom_vjp takes two functions: one for the value, and its rule")
    signature = inspect.signature(function)

    @functools.wraps(function, updated=())
    def with_rule(*args: Any, **kwargs: Any) -> Variable:
        bound = signature.bind(*args, **kwargs)
        for name, option in bound.kwargs.items():
            if any(isinstance(leaf, Variable) for leaf in flatten(option).leaves):
                raise ArgumentError(f"{name} holds a variable, so it must be passed by position")
        leaves, structure = flatten(bound.args)
        plain = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, Variable)}
        cut = [x if i in plain else disconnected_grad(x) for i, x in enumerate(leaves)]
        value = function(*structure.rebuild(cut), **bound.kwargs)
        if isinstance(value, list | tuple | dict):
            raise GraphTypeError(
                f"a custom_vjp's function must give one tensor, not a {type(value).__name__}; "
                "stack the results, or use OpFromGraph with lop_overrides"
            )
        omitted = max(len(signature.parameters) - len(bound.args), 0)
        rule = _CustomRule(vjp, structure, plain, bound.kwargs, omitted)
        value, variables = as_tensor(value), [x for x in leaves if isinstance(x, Variable)]
        return with_gradient(value, [value, *variables], rule)

    return with_rule

"""The registry from which `nn.grad` takes the gradient graph of each type of function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from . import functions as F
from ._compiled import Compiled
from ._declare import DECLARED
from ._errors import NNablaError
from ._function import Function
from ._modes import modes
from ._storage import Buffer
from ._variable import Variable

__all__ = ["register", "registry", "show_registry"]

Gradients = list[Variable | None]

_differentiating: ContextVar[Function | None] = ContextVar("differentiating", default=None)


def _derived(
    function: Compiled,
    wanted: Sequence[bool],
    seeds: Sequence[Variable],
    outputs: Sequence[Variable],
    name: str | None = None,
) -> Gradients:
    """One new function for all the gradients that are wanted, made of the engine's derivative."""
    gradients: Gradients = [None] * len(wanted)
    template, order, moved = function._template.derivative.template(tuple(wanted), function.name)
    if moved:
        offered = [*function._inputs, *function._held, *outputs, *seeds]
        buffers = function._offered()

        def trace(shapes: Any, count: int) -> Any:
            if list(shapes) != [x.sizes for x in template.inputs[: template.count]]:
                raise NNablaError(f"the gradient of {function.name} was built for other shapes")
            return template

        held: list[Buffer] = [buffers[i] for i in order[template.count :]]
        made = Compiled(name or f"{function.name}Backward", function.args, trace, held)
        found = made(
            *(offered[i] for i in order[: template.count]), auto_forward=modes.auto_forward
        )
        for i, gradient in zip(moved, found if len(moved) > 1 else [found], strict=True):
            gradients[i] = gradient
    return gradients


@dataclass(frozen=True)
class BuiltIn:
    """The engine's gradient of one type of function, in the signature of a backward function."""

    type_name: str

    @property
    def __name__(self) -> str:
        public = DECLARED.get(self.type_name)
        return f"{public.__name__ if public else self.type_name}_backward"

    def __call__(
        self,
        grad_inputs: Sequence[Variable],
        inputs: Sequence[Variable | None],
        input_shapes: Sequence[Any],
        outputs: Any,
        output_shapes: Any,
        **args: Any,
    ) -> Gradients:
        pairs = zip(inputs, input_shapes, strict=True)
        given = [x or F.constant(0, shape) for x, shape in pairs]
        # Only the function itself knows its random draw, and which optional inputs it lacks.
        function: Any = _differentiating.get() or (outputs and outputs[0] and outputs[0].parent)
        if not (function and function.name == self.type_name and function._inputs == given):
            function = DECLARED[self.type_name].declared.with_defaults(args)
            function(*given, n_outputs=len(grad_inputs), auto_forward=modes.auto_forward)
        return _derived(function, [True] * len(given), grad_inputs, function.outputs)


registry: dict[str, Callable[..., Any]] = {
    name: BuiltIn(name) for name, public in DECLARED.items() if hasattr(public, "declared")
}


def register(func_name: str, func: Callable[..., Any]) -> None:
    """Have `nn.grad` call `func` for the functions of this type, in either of two signatures.

    Today's is `(grad_inputs, inputs, input_shapes, outputs, output_shapes, **args)`. In the older
    `(inputs, **args)`, the list holds the gradients of the outputs and then the function's inputs.
    """
    registry[func_name] = func


def show_registry() -> None:
    for name, func in registry.items():
        print(name, func)


def _takes_one_list(func: Callable[..., Any]) -> bool:
    parameters = inspect.signature(func).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    return len(needed) < 5 and all(p.kind is not p.VAR_POSITIONAL for p in needed)


def input_gradients(
    function: Function, seeds: list[Variable], wanted: Sequence[bool]
) -> Sequence[Variable | None]:
    """The gradients of a function's inputs, given those of its outputs."""
    func, args = registry.get(function.name), function.args
    if isinstance(function, Compiled) and func in (None, BuiltIn(function.name)):
        return _derived(function, wanted, seeds, function.outputs)
    if func is None:
        raise ValueError(f"{function.name} is not in the backward function registry")
    inputs, outputs = function.inputs, function.outputs
    token = _differentiating.set(function)
    try:
        if _takes_one_list(func):
            found = func([*seeds, *inputs], **args)
        else:
            shapes = [x.shape for x in inputs], [y.shape for y in outputs]
            found = func(seeds, inputs, shapes[0], outputs, shapes[1], **args)
    finally:
        _differentiating.reset(token)
    return list(found) if isinstance(found, list | tuple) else [found]

"""How layers get their scopes and their parameters."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..functions._common import listed
from ..initializer import ConstantInitializer, UniformInitializer, calc_uniform_lim_glorot
from ..parameter import get_parameter_or_create, parameter_scope

Ints = Sequence[int]


def parametric_function_api(scope_name: Any = None, param_desc: Any = None) -> Callable[..., Any]:
    """A decorator that runs a layer in the scope `scope_name`, inside that of any `name=`."""

    def decorate(layer: Callable[..., Any]) -> Any:
        signature, scope = inspect.signature(layer), scope_name or layer.__name__
        if "fix_parameters" not in signature.parameters:
            raise AssertionError(f"the layer {layer.__name__} must take `fix_parameters`")
        own = list(signature.parameters.values())
        plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in own)

        @functools.wraps(layer)
        def scoped(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
            if plain and len(args) == len(own) + 1:
                args, name = args[:-1], args[-1]
            with parameter_scope(scope if name is None else f"{name}/{scope}"):
                return layer(*args, **kwargs)

        kind = own[0].kind if plain else inspect.Parameter.KEYWORD_ONLY
        extended = [*own, inspect.Parameter("name", kind, default=None)]
        vars(scoped).update(
            __signature__=signature.replace(parameters=sorted(extended, key=lambda p: p.kind)),
            __parametric_function_api_base__=layer,
            __scope_name__=scope,
        )
        return scoped

    return decorate


def glorot(inmaps: int, outmaps: int, rng: Any, kernel: Ints = ()) -> UniformInitializer:
    return UniformInitializer(calc_uniform_lim_glorot(inmaps, outmaps, kernel), rng)


def or_constant(init: Any, value: float) -> Any:
    return ConstantInitializer(value) if init is None else init


def learned(name: str, shape: Ints, init: Any, fixed: bool, value: float = 0) -> Any:
    """A parameter that solvers update, unless this use is `fixed`. `value` is its default."""
    return get_parameter_or_create(name, shape, or_constant(init, value), True, not fixed)


def state(name: str, shape: Ints, init: Any = None, value: float = 0) -> Any:
    """A parameter that gets no gradient."""
    return get_parameter_or_create(name, shape, or_constant(init, value), False)


class Layout(NamedTuple):
    """The shapes of a layer's weight and bias, and how its weight starts by default."""

    weight: Ints
    bias: Ints
    default: Any

    def init(self, given: Any) -> Any:
        return self.default if given is None else given

    def w(self, init: Any, fixed: bool, apply: Any = None) -> Any:
        w = learned("W", self.weight, self.init(init), fixed)
        return w if apply is None else apply(w)

    def b(self, init: Any, fixed: bool, wanted: bool, apply: Any = None) -> Any:
        if not wanted:
            return None
        b = learned("b", self.bias, init, fixed)
        return b if apply is None else apply(b)

    def quantized(
        self, w_init: Any, b_init: Any, fixed: bool, with_bias: bool, on_w: Any, on_b: Any
    ) -> tuple[Any, Any]:
        """The weight and the bias, each through any rule, which writes into a second parameter."""
        w = self.w(w_init, fixed, _recorded(on_w, "W_q", self.init(w_init)))
        return w, self.b(b_init, fixed, with_bias, _recorded(on_b, "b_q", b_init))


def _recorded(rule: Any, name: str, init: Any) -> Any:
    def apply(x: Any) -> Any:
        return rule(x, outputs=[state(name, x.shape, init).data]).apply(persistent=True)

    return None if rule is None else apply


def affine_layout(inp: Any, n_outmaps: Any, base_axis: int, rng: Any) -> Layout:
    inmaps, units = math.prod(inp.shape[base_axis:]), [int(n) for n in listed(n_outmaps)]
    return Layout((inmaps, *units), units, glorot(inmaps, math.prod(units), rng))


def filters_shape(count: int, depth: int, kernel: Ints, channel_last: bool) -> Ints:
    return (count, *kernel, depth) if channel_last else (count, depth, *kernel)


def convolution_layout(
    inp: Any,
    outmaps: int,
    kernel: Ints,
    group: int,
    base_axis: int,
    rng: Any,
    channel_last: bool = False,
) -> Layout:
    channels = inp.shape[-1 if channel_last else base_axis]
    shape = filters_shape(outmaps, channels // group, kernel, channel_last)
    return Layout(shape, (outmaps,), glorot(channels, outmaps, rng, kernel))

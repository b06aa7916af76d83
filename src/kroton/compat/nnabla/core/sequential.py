"""Modules applied one after another."""

from __future__ import annotations

from typing import Any

from kroton.errors import ArgumentError

from .module import Module

__all__ = ["Sequential"]


class Sequential(Module):
    """Each layer is a module, or a pair of a name and a module."""

    def __init__(self, *layers: Any) -> None:
        for i, layer in enumerate(layers):
            name, module = layer if isinstance(layer, tuple) else (None, layer)
            if not isinstance(module, Module):
                raise ArgumentError(f"layer {i} of {self.name} must be a Module, not {module!r}")
            self.submodules[name or f"{module.name}_{i}"] = module

    def call(self, *args: Any, **kwargs: Any) -> Any:
        result = args[0] if len(args) == 1 else args
        for module in self.submodules.values():
            result = module(*args, **kwargs)
            args = result if isinstance(result, tuple) else (result,)
        return result

"""Layers as objects, each with a parameter scope of its own."""

from __future__ import annotations

import functools
import inspect
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from kroton.errors import DataError

from .. import parameter
from ..parameter import load_parameters, save_parameters

__all__ = ["Module"]


def _in_own_scope(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
        with parameter.parameter_scope("", self.parameter_scope):
            return method(self, *args, **kwargs)

    return scoped


class Module:
    """A subclass defines `call`, and need not call this class's constructor.

    All its methods run in its scope. A submodule's parameters are named `@attribute/name`.
    """

    training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method):
                setattr(cls, name, _in_own_scope(method))

    @property
    def parameter_scope(self) -> dict[str, Any]:
        return vars(self).setdefault("_parameter_scope", OrderedDict())

    @property
    def submodules(self) -> dict[str, Module]:
        return vars(self).setdefault("_submodules", OrderedDict())

    @property
    def name(self) -> str:
        return vars(self).get("_name") or re.sub(r"\B(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def parent(self) -> Module | None:
        return vars(self).get("_parent")

    def is_root(self) -> bool:
        return self.parent is None

    def get_path_name(self) -> str:
        return ("" if self.parent is None else self.parent.get_path_name() + "/") + f"@{self.name}"

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module):
            vars(self).pop(name, None)
            self.submodules[name] = value
            vars(value).update(_name=name, _parent=self)
            return
        self.submodules.pop(name, None)
        vars(self)[name] = value
        if name == "training":
            for module in self.submodules.values():
                module.training = value

    def __getattr__(self, name: str) -> Any:
        if name not in self.submodules:
            raise AttributeError(f"{self!r} has no attribute or submodule {name!r}")
        return self.submodules[name]

    def __len__(self) -> int:
        return len(self.submodules)

    def __repr__(self) -> str:
        return type(self).__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self!r} must define call")

    def get_parameters(
        self, recursive: bool = True, grad_only: bool = False, memo: set[int] | None = None
    ) -> dict[str, Any]:
        """Each parameter once, under the first of its names."""
        found: dict[str, Any] = OrderedDict()
        memo = set() if memo is None else memo
        for name, module in self.submodules.items() if recursive else ():
            inner = module.get_parameters(recursive=True, grad_only=grad_only, memo=memo)
            found.update((f"@{name}/{key}", value) for key, value in inner.items())
        with parameter.parameter_scope("", self.parameter_scope):
            for key, value in parameter.get_parameters(grad_only=grad_only).items():
                if id(value) not in memo:
                    memo.add(id(value))
                    found[key] = value
        return found

    def _home(self, key: str, raise_if_missing: bool) -> tuple[Module, str] | None:
        """The module that a key leads to, and the rest of the key."""
        if not key.startswith("@"):
            return self, key
        name, _, rest = key[1:].partition("/")
        if not rest:
            raise DataError(f"the key {key!r} names a module, and no parameter in it")
        if name in self.submodules:
            return self.submodules[name]._home(rest, raise_if_missing)
        if raise_if_missing:
            raise DataError(f"{self!r} has no submodule {name!r}; raise_if_missing=False skips it")
        return None

    def set_parameter(self, key: str, param: Any, raise_if_missing: bool = False) -> None:
        self.set_parameters({key: param}, raise_if_missing)

    def set_parameters(self, params: Mapping[str, Any], raise_if_missing: bool = False) -> None:
        homes = [(self._home(key, raise_if_missing), value) for key, value in params.items()]
        for home, value in homes:
            if home:
                with parameter.parameter_scope("", home[0].parameter_scope):
                    parameter.set_parameter(home[1], value)

    def load_parameters(
        self, path: Any, extension: str = ".h5", raise_if_missing: bool = True
    ) -> None:
        """Replace the parameters. Graphs that were built before keep the old ones."""
        with parameter.parameter_scope("", OrderedDict()):
            load_parameters(path, extension=extension)
            loaded = parameter.get_parameters(grad_only=False)
        self.set_parameters(loaded, raise_if_missing)

    def save_parameters(self, path: Any, extension: str = ".h5") -> None:
        save_parameters(path, self.get_parameters(), extension)

    def zero_grad(self) -> None:
        for value in self.get_parameters().values():
            value.grad.zero()

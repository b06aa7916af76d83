"""Named parameters, in nested scopes."""

from __future__ import annotations

import importlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from ._modes import modes, switched
from ._variable import Variable

Scope = dict[str, Any]

root_scope: Scope = OrderedDict()
current_scope = root_scope


def get_current_parameter_scope() -> Scope:
    return current_scope


def no_grad(no_grad_: bool = True) -> AbstractContextManager[None]:
    """Within this scope parameters need no gradient, and auto-forward mode keeps no graph."""
    return switched("no_grad", no_grad_)


def _descend(scope: Scope, names: list[str]) -> Scope:
    for name in filter(None, names):
        if name not in scope:
            scope[name] = OrderedDict()
        scope = scope[name]
        if not isinstance(scope, dict):
            raise AssertionError(f"{name!r} is the name of a parameter, so it cannot be a scope")
    return scope


@contextmanager
def parameter_scope(name: str, scope: Scope | None = None) -> Iterator[Scope]:
    """Look names up under `name`, which lies in `scope` or else in the current scope."""
    global current_scope
    if not (scope is None or isinstance(scope, dict)):
        raise ValueError(f"a scope must be a dictionary, not a {type(scope).__name__}")
    before = current_scope
    current_scope = _descend(before if scope is None else scope, name.split("/"))
    try:
        yield current_scope
    finally:
        current_scope = before


def _locate(key: str) -> tuple[Scope, str]:
    *path, name = key.split("/")
    return _descend(current_scope, path) if path else current_scope, name


def get_parameter(key: str) -> Variable | None:
    scope, name = _locate(key)
    found = scope.get(name)
    if isinstance(found, dict):
        raise AssertionError(f"{key!r} is the name of a scope, not of a parameter")
    return found


def pop_parameter(key: str) -> Variable | None:
    scope, name = _locate(key)
    return scope.pop(name, None)


def set_parameter(key: str, param: Variable) -> None:
    scope, name = _locate(key)
    scope[name] = param


def _initialized(name: str, shape: Any, initializer: Any) -> Variable:
    if isinstance(initializer, np.ndarray):
        if shape is not None and tuple(shape) != initializer.shape:
            raise AssertionError(f"{name!r} is {tuple(shape)}, but its values {initializer.shape}")
        return Variable.from_numpy_array(initializer)
    if not (initializer is None or callable(initializer)):
        raise ValueError(f"the initializer of {name!r} must be an array, a callable or None")
    if shape is None:
        raise AssertionError(f"the new parameter {name!r} needs a shape")
    if initializer is not None:
        return Variable.from_numpy_array(initializer(shape=[int(size) for size in shape]))
    return Variable(shape).apply(d=0)


def get_parameter_or_create(
    name: str,
    shape: Any = None,
    initializer: Any = None,
    need_grad: bool = True,
    as_need_grad: bool | None = None,
) -> Variable:
    """An unlinked variable of the parameter, whose own flag is `as_need_grad` if that is given."""
    param = get_parameter(name)
    if param is None:
        param = _initialized(name, shape, initializer)
        param.info = SimpleNamespace(initializer=initializer)
        set_parameter(name, param)
    elif shape is not None and param.shape != tuple(shape):
        raise ValueError(
            f"the parameter {name!r} exists with the shape {param.shape}, not {tuple(shape)}; "
            "use another name, or call nn.clear_parameters()"
        )
    param.need_grad = need_grad
    wanted = need_grad if as_need_grad is None else as_need_grad
    twin = param.get_unlinked_variable(bool(wanted) and not modes.no_grad)
    twin.name = name.rpartition("/")[2]
    return twin


def _walk(scope: Scope, path: str) -> Iterator[tuple[str, Variable]]:
    for name, item in scope.items():
        full = f"{path}/{name}" if path else name
        yield from _walk(item, full) if isinstance(item, dict) else [(full, item)]


def get_parameters(params: Any = None, path: str = "", grad_only: bool = True) -> Any:
    """The parameters under the current scope, by their names relative to it."""
    params = OrderedDict() if params is None else params
    params.update((k, v) for k, v in _walk(current_scope, path) if v.need_grad or not grad_only)
    return params


def clear_parameters() -> None:
    current_scope.clear()


def __getattr__(name: str) -> Any:
    if name == "current_no_grad":
        return modes.no_grad
    if name in ("load_parameters", "save_parameters"):
        return getattr(importlib.import_module("nnabla.utils._parameters"), name)
    raise AttributeError(f"kroton does not provide nnabla.parameter.{name}")

"""Named parameters, in nested scopes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from kroton.errors import DataError, ShapeError

from . import _files, _io
from ._modes import modes, switched
from ._variable import Variable
from .logger import logger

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


def arrays_of(params: Mapping[str, Any] | None) -> _files.Parameters:
    params = get_parameters(grad_only=False) if params is None else params
    return {name: (np.asarray(v.data.get_data("r")), v.need_grad) for name, v in params.items()}


def _copied(scope: Scope) -> Scope:
    return {name: _copied(item) if isinstance(item, dict) else item for name, item in scope.items()}


def check(parameters: _files.Parameters, source: str) -> None:
    """Fail if any of these could not be put into the current scope."""
    trial = _copied(get_current_parameter_scope())
    for name, (values, _) in parameters.items():
        try:
            with parameter_scope("", trial):
                held = get_parameter(name)
                set_parameter(name, Variable(values.shape))
            fits = bool(name.rpartition("/")[2])
        except AssertionError:
            fits = False
        if not fits:
            raise DataError(f"cannot load {source}: {name!r} does not lie in a scope")
        if held is not None and held.shape != values.shape:
            raise ShapeError(
                f"{name} has shape {values.shape} in {source}, and {held.shape} here. "
                "Nothing was loaded; nn.clear_parameters() removes the present parameters"
            )


def assign(parameters: _files.Parameters, source: str) -> None:
    """Write into the parameters that exist, and create the others: all of them, or none."""
    check(parameters, source)
    for name, (values, need_grad) in parameters.items():
        get_parameter_or_create(name, values.shape, need_grad=need_grad).d = values


def set_parameter_from_proto(proto: Any) -> None:
    assign(_files.parameters_of(proto, "the message"), "the message")


def load_parameters(
    path: Any, proto: Any = None, needs_proto: bool = False, extension: str = ".nntxt"
) -> Any:
    """Load an `.h5`, `.protobuf`, `.nntxt` or `.nnp` file. `extension` is that of a file object.

    Gives the file's message, which for `.h5` needs `needs_proto`.
    """
    contents = _files.read(path, extension)
    assign(contents.parameters, _io.label(path))
    logger.info("Parameter load: %s", _io.label(path))
    if needs_proto:
        contents.message().ClearField("parameter")
        _files.add_parameters(contents.proto, contents.parameters)
    if proto is None:
        return contents.proto
    proto.MergeFrom(contents.message())
    return proto


def save_parameters(
    path: Any, params: Mapping[str, Any] | None = None, extension: str | None = None
) -> None:
    """Write `params`, by default those of the current scope, as `.h5` or `.protobuf`."""
    _files.write_parameters(path, arrays_of(params), extension)
    logger.info("Parameter save: %s", _io.label(path))


def __getattr__(name: str) -> Any:
    if name == "current_no_grad":
        return modes.no_grad
    raise AttributeError(f"kroton does not provide nnabla.parameter.{name}")

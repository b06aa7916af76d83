"""Move parameters between files and the current scope."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kroton.errors import DataError, ShapeError

from .. import parameter
from .._variable import Variable
from ..logger import logger
from . import _files, _io


def arrays_of(params: Mapping[str, Any] | None) -> _files.Parameters:
    params = parameter.get_parameters(grad_only=False) if params is None else params
    return {name: (np.asarray(v.data.get_data("r")), v.need_grad) for name, v in params.items()}


def _copied(scope: parameter.Scope) -> parameter.Scope:
    return {name: _copied(item) if isinstance(item, dict) else item for name, item in scope.items()}


def check(parameters: _files.Parameters, source: str) -> None:
    """Fail if any of these could not be put into the current scope."""
    trial = _copied(parameter.get_current_parameter_scope())
    for name, (values, _) in parameters.items():
        try:
            with parameter.parameter_scope("", trial):
                held = parameter.get_parameter(name)
                parameter.set_parameter(name, Variable(values.shape))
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
        parameter.get_parameter_or_create(name, values.shape, need_grad=need_grad).d = values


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

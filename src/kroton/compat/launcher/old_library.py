"""Functions that the standard library has removed."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections import namedtuple
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

ArgSpec = namedtuple("ArgSpec", "args varargs keywords defaults")


def getargspec(func: Any) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(func)[:4])


def load_source(
    name: str, pathname: str, file: Any = None, *, kind: Any = SourceFileLoader
) -> ModuleType:
    loader = kind(name, pathname)
    module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, loader))
    module.__file__ = pathname
    loader.exec_module(module)
    return module

"""Functions that the standard library has removed."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections import namedtuple
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

ArgSpec = namedtuple("ArgSpec", "args varargs keywords defaults")


def getargspec(func: Any) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(func)[:4])


def gcd(a: Any, b: Any) -> Any:
    """Unlike `math.gcd`, it has the sign of `b` and takes floats."""
    while b:
        a, b = b, a % b
    return a


def load_source(
    name: str, pathname: str, file: Any = None, *, kind: Any = SourceFileLoader
) -> ModuleType:
    loader = kind(name, pathname)
    spec = importlib.util.spec_from_file_location(name, pathname, loader=loader)
    assert spec is not None
    module = sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    vars(module).update(__file__=pathname, __loader__=loader, __spec__=spec)
    loader.exec_module(module)
    return module


def repair_configparser(configparser: Any) -> None:
    if not hasattr(configparser.RawConfigParser, "readfp"):
        configparser.RawConfigParser.readfp = configparser.RawConfigParser.read_file


def repair_unittest(unittest: Any) -> None:
    renamed = {
        "assert_": "assertTrue",
        "assertAlmostEquals": "assertAlmostEqual",
        "assertEquals": "assertEqual",
        "assertItemsEqual": "assertCountEqual",
        "assertNotEquals": "assertNotEqual",
        "assertRaisesRegexp": "assertRaisesRegex",
    }
    for old, new in renamed.items():
        if not hasattr(unittest.TestCase, old):
            setattr(unittest.TestCase, old, getattr(unittest.TestCase, new))

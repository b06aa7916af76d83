"""The import hook that serves the drop-in packages under their original names."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import NoReturn

DROP_INS = ("theano",)
_HOME = os.path.dirname(__file__)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> NoReturn:
            raise AttributeError(f"kroton does not provide {module.__name__}.{name}")

        vars(module)["__getattr__"] = missing
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in DROP_INS:
            return None
        spec = PathFinder.find_spec(name, path or [_HOME])
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"kroton does not provide the module {name}", name=name)
        spec.loader = _Loader(name, spec.origin)
        return spec


def install() -> None:
    """Make `import theano` give kroton's drop-in, even if the original is installed.

    Calling it again changes nothing, and no other library is touched.
    """
    for name in DROP_INS:
        loaded = sys.modules.get(name)
        if loaded and not isinstance(getattr(loaded, "__loader__", None), _Loader):
            raise ImportError(
                f"another {name} has already been imported; call kroton.compat.install() first"
            )
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)

"""`yaml.load` with no loader, which PyYAML now refuses because it ran code from the file."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kroton.compat.launcher.trusted import UntrustedName, find_trusted

_REMEDY = "If you trust the file, pass Loader=yaml.UnsafeLoader"


def repair(yaml: Any) -> None:
    def refusal(problem: str, mark: Any) -> Exception:
        return yaml.constructor.ConstructorError(None, None, f"{problem}. {_REMEDY}", mark)

    class GuardedLoader(yaml.Loader):
        """Inherits the constructors that the program registers, as Pylearn2 does for `!obj:`."""

        def find_python_name(self, name: str, mark: Any) -> Any:
            module, _, attribute = name.rpartition(".")
            try:
                return find_trusted(module or "builtins", attribute)
            except UntrustedName as error:
                raise refusal(str(error), mark) from None

        def find_python_module(self, name: str, mark: Any) -> Any:
            raise refusal(f"the file names the module {name}", mark)

    def with_default(load: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(load)(lambda stream, Loader=GuardedLoader: load(stream, Loader))

    yaml.load, yaml.load_all = with_default(yaml.load), with_default(yaml.load_all)

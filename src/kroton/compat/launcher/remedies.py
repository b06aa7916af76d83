"""One line of advice for a program that has stopped on something of the old world."""

from __future__ import annotations

import os
import re
import sys
from types import ModuleType

from kroton.compat.launcher.eras import PYTHON2_FILES, may_be_old
from kroton.compat.launcher.old_names import LIBRARIES
from kroton.compat.launcher.shims import Overlay, resolve

# Messages that Python 3 gives for the idioms of Python 2.
_PYTHON2_IDIOMS = re.compile(
    r"'(dict_\w+|filter|map|range|zip)' object (is not subscriptable|does not support item|has no)"
    r"|object of type '(filter|map|zip)' has no len|can't concat str|a bytes-like object is req"
    r"|must be encoded before hashing|'cmp' is an invalid keyword|unexpected keyword argument 'cmp'"
    r"|'ascii' codec can't decode|'float' object cannot be interpreted as an integer"
)


def remedy_for(error: BaseException, file: str) -> str | None:
    """`file` is where the error was raised."""
    module, name = _missing(error)
    if file not in PYTHON2_FILES and may_be_old(file) and _is_python2(error, file, module, name):
        if os.environ.get("KROTON_RUN_PY2"):
            return (
                f"this looks like Python 2, but {file} was not translated: it has syntax that only "
                "Python 3 has, or is a library's file that does not show its age"
            )
        return "this looks like Python 2. Use `kroton run --py2`"
    whole = isinstance(error, ModuleNotFoundError) or isinstance(sys.modules.get(module), Overlay)
    wanted = module if whole else f"{module}.{name}"
    old = LIBRARIES.get(wanted)
    return f"for {wanted}, {old.remedy}" if old and old.remedy else None


def _missing(error: BaseException) -> tuple[str, str]:
    """The module that was not found or lacked a name, and the name that was not found."""
    match error:
        case ImportError() if found := re.search(r"name '(\w+)' from '([\w.]+)'", str(error)):
            return found[2], found[1]
        case ImportError():
            return error.name or "", ""
        case AttributeError() if isinstance(error.obj, ModuleType):
            return error.obj.__name__, error.name or ""
        case AttributeError() | NameError():
            return "", error.name or ""
    return "", ""


def _is_python2(error: BaseException, file: str, module: str, name: str) -> bool:
    if not isinstance(error, ImportError | NameError | AttributeError):
        return isinstance(error, TypeError | UnicodeError) and bool(
            _PYTHON2_IDIOMS.search(str(error))
        )
    modules = resolve(f"{__package__}.py2.modules:MODULES")
    if isinstance(error, ModuleNotFoundError):
        neighbour = os.path.join(os.path.dirname(file), module)  # An implicit relative import.
        return module in modules or any(
            os.path.isfile(neighbour + ending) for ending in (".py", "/__init__.py")
        )
    if module:
        return module in modules and name in modules[module][1]
    if isinstance(error, NameError):
        return name in resolve(f"{__package__}.py2.runtime:BUILTINS")
    kind = type(getattr(error, "obj", None))
    old = resolve(f"{__package__}.py2.attributes:old_meaning")(kind, name, kind.__mro__)
    return old is not None or bool(_PYTHON2_IDIOMS.search(str(error)))

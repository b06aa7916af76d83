"""`kroton run`, `kroton enable` and `kroton disable`."""

from __future__ import annotations

import importlib.util
import itertools
import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from kroton.errors import ConfigError, UnsupportedError
from kroton.extend.system import become, missing_extra, replacing

_STARTUP = Path(__file__).resolve().with_name("startup")
_RUN_TEXT = "__import__('kroton.compat.launcher.session', fromlist='_').run_text()"


def run(arguments: Sequence[str], py2: bool = False, profile: bool = False) -> NoReturn:
    """Become `python ARGUMENTS`, with the drop-ins and the shims."""
    if py2 and importlib.util.find_spec("fissix") is None:
        raise missing_extra("fissix")
    options = itertools.takewhile(lambda word: re.fullmatch("-[^-cm]+", word), arguments)
    if refused := [word for word in options if re.match("-[^WX]*[EIS]", word)]:
        raise UnsupportedError(f"Python's option {refused[0]} would switch the drop-ins off")
    search_path = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(search_path),
        "KROTON_RUN_PREFIX": sys.prefix,
        "KROTON_RUN_PY2": _project(arguments) if py2 else "",
    }
    if profile:
        environment["KROTON_PROFILE"] = "1"
    if arguments[:1] == ["-"] or (arguments[:1] == ["-c"] and len(arguments) > 1):
        arguments = ["-c", _RUN_TEXT, *arguments]
    become([sys.executable, *arguments], environment)


def _project(arguments: Sequence[str]) -> str:
    """The folder of the script, or else the current one."""
    script = next((a for a in arguments if a in ("-c", "-m") or os.path.isfile(a)), "")
    return os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else os.getcwd()


def _switch() -> Path:
    return Path(sysconfig.get_path("purelib"), "kroton-drop-ins.pth")


def enable(shims: bool = False) -> str:
    """Install the drop-ins in every Python that starts in this environment."""
    file, name = str(_STARTUP / "sitecustomize.py"), "kroton-shims" if shims else "kroton-drop-ins"
    # The test keeps Python quiet if kroton is uninstalled while this file is there.
    line = (
        f"import os, runpy; os.path.isfile({file!a}) and runpy.run_path({file!a}, None, {name!a})"
    )
    try:
        with replacing(_switch()) as draft:
            draft.write_text(line + "\n", encoding="ascii")
    except OSError as error:
        raise ConfigError(
            f"cannot write {_switch()}: {error.strerror or error}. "
            "Use a virtual environment of your own"
        ) from None
    return f"The drop-ins are on in {sys.prefix}. Restart any notebook kernel that is running."


def disable() -> str:
    """Undo `enable`."""
    try:
        _switch().unlink()
    except FileNotFoundError:
        return f"The drop-ins were not on in {sys.prefix}."
    except OSError as error:
        raise ConfigError(f"cannot remove {_switch()}: {error.strerror}") from None
    return f"The drop-ins are off in {sys.prefix}."

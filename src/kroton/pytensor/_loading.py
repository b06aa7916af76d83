"""Importing PyTensor: its flags, and the error for a version that does not fit."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from kroton.errors import UnsupportedError
from kroton.extend.system import import_extra

_TESTED = {"pytensor": "3.4", "pymc": "6.5", "nutpie": "0.16"}
_OUR_FLAG = re.compile(r"(?:^|,)\s*(?:mode|linker)\s*=\s*kroton\s*(?=,|$)", re.IGNORECASE)


@contextmanager
def blaming_versions(*libraries: str) -> Iterator[None]:
    """If the block misses a name or a signature, say which libraries are of untested versions."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        untested = [x for x in libraries if not version(x).startswith(f"{_TESTED[x]}.")]
        if not untested:
            raise
        found = ", ".join(f"{x} {version(x)}" for x in untested)
        wanted = " ".join(f'"{x}=={_TESTED[x]}.*"' for x in untested)
        raise UnsupportedError(
            f"kroton.pytensor was not tested with {found}, and failed: {error}\n"
            f"  Run `pip install {wanted}`."
        ) from error


@contextmanager
def importing_pytensor() -> Iterator[bool]:
    """Gives whether `PYTENSOR_FLAGS` asks for kroton.

    PyTensor refuses a mode in its flags that it does not ship, so it never sees that flag. Nor do
    child processes, which may import PyTensor first, and get the mode with each pickled function.
    """
    others, count = _OUR_FLAG.subn("", os.environ.get("PYTENSOR_FLAGS", ""))
    if count:
        os.environ["PYTENSOR_FLAGS"] = others.lstrip(",")
    import_extra("pytensor")
    with blaming_versions("pytensor"):
        yield bool(count)

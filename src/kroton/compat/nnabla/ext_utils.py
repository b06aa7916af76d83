"""Extensions by name: "cpu", "cuda" and "cudnn"."""

import importlib
from types import ModuleType
from typing import Any

from .context import Context


def list_extensions() -> list[str]:
    """The extensions that have a device of their own."""
    return ["cpu"]


def import_extension_module(ext_name: str) -> ModuleType:
    if ext_name not in ("cpu", "cuda", "cudnn", "cuda.cudnn"):
        raise ModuleNotFoundError(f'there is no extension {ext_name!r}; use "cpu" or "cudnn"')
    return importlib.import_module(f"nnabla_ext.{ext_name.rpartition('.')[2]}")


def get_extension_context(ext_name: str, **options: Any) -> Context:
    return import_extension_module(ext_name).context(**options)

"""The older name of `function`."""

from __future__ import annotations

from typing import Any

from .function import function
from .io import Param

__all__ = ["Param", "pfunc"]


def pfunc(params: Any, *args: Any, **kwargs: Any) -> Any:
    return function(params, *args, **kwargs)

"""The older name of `get_extension_context`."""

from typing import Any

from ..context import Context
from ..ext_utils import get_extension_context


def extension_context(extension_name: str = "cpu", **options: Any) -> Context:
    return get_extension_context(extension_name, **options)

"""The classes of the messages in NNabla's files, such as `NNablaProtoBuf`."""

from typing import Any

from .._schema import message


def __getattr__(name: str) -> Any:
    try:
        if not name.startswith("_"):
            return message(name)
    except KeyError:
        pass
    raise AttributeError(f"kroton does not provide {__name__}.{name}")

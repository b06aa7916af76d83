"""The mode in which each function runs as soon as it is added to a graph."""

from contextlib import AbstractContextManager

from ._modes import modes, switched


def auto_forward(auto: bool = True) -> AbstractContextManager[None]:
    return switched("auto_forward", auto)


def get_auto_forward() -> bool:
    return modes.auto_forward


def set_auto_forward(auto: bool) -> None:
    modes.auto_forward = bool(auto)

"""Variables that `forward` drops, and that `backward` computes again."""

from typing import Any

from ._modes import modes, switched


def recompute(recompute_: bool = True) -> Any:
    """A scope, or a decorator, within which new variables get this `recompute` flag."""
    return switched("recompute", recompute_)


recompute_fn = recompute


def get_global_recompute() -> bool:
    return modes.recompute


def set_global_recompute(recompute: bool) -> None:
    modes.recompute = bool(recompute)

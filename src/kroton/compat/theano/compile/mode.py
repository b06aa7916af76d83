"""Modes, which choose a back end and whether a graph is rewritten."""

from __future__ import annotations

import copy
from typing import Any

from kroton.errors import ConfigError

from ..configdefaults import config

_LINKERS = ("py", "c", "c|py", "c|py_nogc", "vm", "cvm", "vm_nogc", "cvm_nogc")
_PLAIN = (None, "None", "merge")
_REWRITING = ("fast_run", "fast_run_stable", "fast_compile", "stabilize", "unsafe")
_LEVELS = ("o1", "o2", "o3", "o4")


class Mode:
    """The "py" linker is the reference back end, and the optimizer None leaves a graph as it is.

    The tags given to `including` and `excluding` name Theano's own rewrites. They are recorded,
    and kroton's rewrites are the same whatever they say.
    """

    def __init__(self, linker: str | None = None, optimizer: str | None = "default") -> None:
        self.linker = config.linker if linker is None else linker
        self.optimizer = config.optimizer if optimizer == "default" else optimizer
        if self.linker not in _LINKERS:
            raise ConfigError(f"the linker cannot be {self.linker!r}: use one of {_LINKERS}")
        if self.optimizer not in (known := (*_PLAIN, *_REWRITING, *_LEVELS)):
            raise ConfigError(f"the optimizer cannot be {self.optimizer!r}: use one of {known}")
        self.included: frozenset[str] = frozenset()
        self.excluded: frozenset[str] = frozenset()

    @property
    def backend(self) -> str | None:
        return "reference" if self.linker == "py" else None

    @property
    def rewrite(self) -> bool:
        return self.optimizer not in _PLAIN or bool(self.included)

    def including(self, *tags: str) -> Mode:
        mode = copy.copy(self)
        mode.included, mode.excluded = self.included.union(tags), self.excluded.difference(tags)
        return mode

    def excluding(self, *tags: str) -> Mode:
        mode = copy.copy(self)
        mode.included, mode.excluded = self.included.difference(tags), self.excluded.union(tags)
        return mode

    def __repr__(self) -> str:
        return f"Mode(linker={self.linker!r}, optimizer={self.optimizer!r})"


FAST_RUN = Mode("cvm", "fast_run")
FAST_COMPILE = Mode("vm", "fast_compile")
predefined_modes = {"FAST_RUN": FAST_RUN, "FAST_COMPILE": FAST_COMPILE}
predefined_modes["DebugMode"] = predefined_modes["DEBUG_MODE"] = Mode("py", None)


def get_mode(orig_string: Any) -> Mode:
    """The mode with this name, or this mode itself. None means `config.mode`."""
    mode = config.mode if orig_string is None else orig_string
    if isinstance(mode, Mode):
        return mode
    if mode != "Mode" and mode not in predefined_modes:
        raise ConfigError(f"kroton has no mode {mode!r}; use one of {', '.join(predefined_modes)}")
    named = Mode() if mode == "Mode" else predefined_modes[mode]
    included = filter(None, config.optimizer_including.split(":"))
    return named.including(*included).excluding(
        *filter(None, config.optimizer_excluding.split(":"))
    )


def get_default_mode() -> Mode:
    return get_mode(None)

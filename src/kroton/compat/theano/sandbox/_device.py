"""Whether a GPU is reported, and stand-ins for the tools with which GPU kernels were written."""

from __future__ import annotations

from typing import Any, NoReturn

from kroton import Op
from kroton.compat._gpu import use_gpu
from kroton.errors import ConfigError, UnsupportedError

from ..configdefaults import config
from ..tensor._composed import Composed

_asked_for = {config.device} - {"cpu"}


def reported() -> bool:
    return bool(_asked_for)


def ask_for(device: Any) -> bool:
    """Report a GPU from now on, unless `device` is the CPU. The first request chooses it."""
    if device == "cpu":
        return False
    if not isinstance(device, int) and not str(device).startswith(("gpu", "cuda", "opencl")):
        raise ConfigError(f'a device is "cpu", "gpu", "cuda" or one with a number, not {device!r}')
    if not _asked_for:
        use_gpu(device)
    _asked_for.add(device)
    return True


def refuse(name: str) -> NoReturn:
    raise UnsupportedError(
        f"{name} is for hand-written GPU kernels, which kroton cannot run; build the operation "
        "from tensor functions, or give it a perform method"
    )


class KernelTool:
    """A name that can be imported, and refuses any use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(self._name)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(f"{self._name} has no {name}: kroton cannot run your GPU kernels")
        refuse(f"{self._name}.{name}")


class KernelOp(Op):
    """A subclass can be defined and instantiated, but applied only if it has its own `perform`."""

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        self._require_perform()
        return super().__call__(*inputs, **options)

    def make_thunk(
        self, node: Any, storage_map: Any, compute_map: Any, no_recycling: Any, impl: Any = None
    ) -> Any:
        """Keeps CUDA code from the C compiler."""
        self._require_perform()
        return super().make_thunk(node, storage_map, compute_map, no_recycling, "py")

    def _require_perform(self) -> None:
        if type(self).perform in (Op.perform, Composed.perform):
            refuse(type(self).__name__)

"""Run-time assertions, and the places where users register their optimisers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kroton as kt
from kroton import Variable
from kroton.extend.types import as_tensor

from .._door import door
from ..compile.mode import optdb
from ..compile.ops import Shape_i
from ..gof.opt import copy_stack_trace, in2out, local_optimizer, out2in


@dataclass(frozen=True)
class Assert:
    msg: str = "an assertion in the graph is false"

    @door
    def __call__(self, value: Any, *conds: Any) -> Variable:
        checked = as_tensor(value)
        for condition in conds:
            checked = kt.require(checked, condition, self.msg)
        return checked


assert_op = assert_ = Assert()


@dataclass(frozen=True)
class MakeVector:
    dtype: str = "int64"

    @door
    def __call__(self, *inputs: Any) -> Variable:
        entries = [kt.astype(as_tensor(x), self.dtype) for x in inputs]
        return kt.stack(entries) if entries else kt.zeros((0,), dtype=self.dtype)


make_vector = MakeVector()


def _registrar(phase: str) -> Callable[..., Any]:
    def register(lopt: Any, *tags: str, name: str | None = None, **options: Any) -> Any:
        """A decorator. Called with tags alone, it gives one."""
        if isinstance(lopt, str):
            return lambda local: register(local, lopt, *tags, name=name, **options)
        optdb[phase].register(name or lopt.__name__, lopt, "fast_run", *tags, **options)
        return lopt

    return register


register_useless = _registrar("useless")
register_canonicalize = _registrar("canonicalize")
register_stabilize = _registrar("stabilize")
register_specialize = _registrar("specialize")
register_uncanonicalize = _registrar("uncanonicalize")
register_specialize_device = _registrar("specialize_device")

"""`theano.function`. In the package, the function hides this module."""

from __future__ import annotations

import inspect
import pickle
from typing import Any

from kroton import Function
from kroton import function as native_function
from kroton.errors import ArgumentError, GraphTypeError
from kroton.extend.graph import flatten, pairs_of
from kroton.extend.system import replacing, warn_user

from .._dialect import THEANO
from .._door import door
from ..configdefaults import config
from ..gof.graph import clone_output, retypes
from .mode import get_mode
from .optimizing import apply_mode
from .profiling import ProfileStats


def _retyped(outputs: Any, updates: Any, givens: Any) -> tuple[Any, Any, Any]:
    """Apply the `givens` that change a type, and leave the others."""
    pairs, stores = pairs_of(givens, "givens"), pairs_of(updates, "updates")
    loose = [pair for pair in pairs if retypes(*pair)]
    if not loose:
        return outputs, stores, pairs
    leaves, structure = flatten([] if outputs is None else outputs)
    results = [getattr(leaf, "variable", leaf) for leaf in leaves] + [new for _, new in stores]
    results = clone_output(results, loose, strict=False)
    stores = [(x, new) for (x, _), new in zip(stores, results[len(leaves) :], strict=True)]
    return structure.rebuild(results[: len(leaves)]), stores, [p for p in pairs if not retypes(*p)]


def _report_float64(made: Function) -> None:
    """The engine has float64 intermediates of its own, so only the user's ends are looked at."""
    work = made.computation
    for x in [*work.inputs, *work.shared_variables(), *work.outputs]:
        if getattr(x.type, "dtype", None) == "float64":
            message = f"{x!r} is float64, and warn_float64={config.warn_float64}"
            if config.warn_float64 != "warn":
                raise GraphTypeError(message)
            warn_user(message)


@door
def function(
    inputs: Any,
    outputs: Any = None,
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    no_default_updates: Any = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
) -> Function:
    """Operations that overwrite an operand are always accepted, because they get a copy."""
    if not isinstance(profile, bool | int | str | ProfileStats | None):
        raise ArgumentError(f"profile is True, a name or a ProfileStats, not {profile!r}")
    mode = get_mode(mode)
    outputs = list(outputs) if isinstance(outputs, tuple) else outputs
    if not rebuild_strict:
        outputs, updates, givens = _retyped(outputs, updates, givens)
    needs_kernels = (profile or mode.nan_guard) and not mode.wrapper
    made = native_function(
        inputs,
        outputs,
        updates=updates,
        givens=givens,
        no_default_updates=no_default_updates,
        on_unused_input=on_unused_input or config.on_unused_input,
        allow_input_downcast=allow_input_downcast,
        name=name,
        backend="cpu" if needs_kernels else mode.backend,
        rewrite=mode.rewrite and not mode.wrapper,
        nan_guard=mode.nan_guard,
        profile=None if profile is None else bool(profile),
    )
    for item in (made, made.profile):  # Its graph may be all native.
        THEANO.adopt(item)
    if config.warn_float64 != "ignore":
        _report_float64(made)
    if profile:
        label = profile if isinstance(profile, str) else made.profile.name  # type: ignore[union-attr]
        made.profile = profile if isinstance(profile, ProfileStats) else ProfileStats(message=label)
    vars(made)["_mode"] = mode
    apply_mode(made, mode)
    return made


def function_dump(filename: Any, *args: Any, **kwargs: Any) -> None:
    """Pickle the arguments of `function` as a dict, for `function(**loaded)`."""
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    with replacing(filename) as draft:
        draft.write_bytes(pickle.dumps(arguments))

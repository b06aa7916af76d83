"""`theano.function`. In the package, the function hides this module."""

from __future__ import annotations

import functools
import inspect
import pickle
from typing import Any

from kroton import Function
from kroton import function as native_function
from kroton.errors import ArgumentError, GraphTypeError, NullGradientError, UnusedInputError
from kroton.extend.autodiff import NullType
from kroton.extend.graph import flatten, pairs_of
from kroton.extend.system import replacing, warn_user

from .._dialect import THEANO
from .._door import door
from .._sources import used_by, variables_in
from ..configdefaults import config
from ..gof.graph import clone_output, retypes
from ..misc.pkl_utils import StripPickler
from .mode import get_mode
from .optimizing import apply_mode
from .optional import with_optional_inputs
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


def _uses_all(inputs: Any, outputs: Any, updates: Any, givens: Any) -> bool:
    """Whether Theano's graph would have reached every input."""
    ins, outs = (
        [getattr(x, "variable", x) for x in flatten(xs).leaves] for xs in (inputs, outputs)
    )
    values = [new for _, new in [*updates, *givens]]
    return used_by(variables_in([outs, values]), {*ins, *dict(givens)}).issuperset(ins)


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
    for y in variables_in(outputs):
        if isinstance(y.type, NullType):
            raise NullGradientError(f"an output is a gradient that is null: {y.type.why_null}")
    updates, givens = pairs_of(updates, "updates"), pairs_of(givens, "givens")
    wanted = [getattr(y, "variable", y) for y in flatten(outputs).leaves]
    inputs, links = with_optional_inputs(inputs, variables_in([wanted, updates]))
    givens += links
    reaction = on_unused_input or config.on_unused_input
    needs_kernels = (profile or mode.nan_guard) and not mode.wrapper
    build = functools.partial(
        native_function,
        inputs,
        outputs,
        updates=updates,
        givens=givens,
        no_default_updates=no_default_updates,
        allow_input_downcast=allow_input_downcast,
        name=name,
        backend="cpu" if needs_kernels else mode.backend,
        rewrite=mode.rewrite and not mode.wrapper,
        nan_guard=mode.nan_guard,
        profile=True if profile else None,  # Many programs pass False, which `--profile` overrides.
    )
    try:
        made = build(on_unused_input="raise" if reaction == "warn" else reaction)
    except UnusedInputError:
        is_used = _uses_all(inputs, outputs, updates, givens)
        made = build(on_unused_input="ignore" if is_used else reaction)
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


def function_dump(
    filename: Any, *args: Any, extra_tag_to_remove: Any = None, **kwargs: Any
) -> None:
    """Pickle the arguments of `function` as a dict, for `function(**loaded)`."""
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    with replacing(filename) as draft, draft.open("wb") as file:
        StripPickler(file, pickle.DEFAULT_PROTOCOL, extra_tag_to_remove).dump(arguments)

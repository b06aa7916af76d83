"""`Variable.eval`, which finds its function again by the variable, or else by the graph's hash."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from kroton.config import config
from kroton.core.computation import Computation
from kroton.core.dialect import NATIVE, dialect_of
from kroton.core.dtypes import DISCRETE
from kroton.core.hashing import structural_hash
from kroton.core.op import internal_graph
from kroton.core.shared import SharedVariable
from kroton.core.traversal import ancestors
from kroton.core.types import TensorType
from kroton.core.variable import Constant, Variable
from kroton.errors import ArgumentError
from kroton.ops.cloning import Cloner
from kroton.runtime.function import Function, function
from kroton.transforms.control.state import state_updates

_REMEMBERED_BY_A_VARIABLE, _REMEMBERED_BY_HASH = 4, 16
_LONGEST_SHAPE = 8  # Fewer integers may be sizes, which the compiler should see.

# They hold no model and no data, since those are their arguments.
_by_hash: dict[Hashable, Function] = {}


def _is_data(x: Variable) -> bool:
    if not isinstance(x, Constant) or not isinstance(x.data, np.ndarray):
        return False
    return x.data.size > (_LONGEST_SHAPE if x.dtype in DISCRETE else 1)


def _is_plain_weight(x: SharedVariable) -> bool:
    return isinstance(x.type, TensorType) and x.default_update is None


def _with_data_as_arguments(y: Variable) -> tuple[Function, list[Any]] | None:
    """For a model that is applied to arrays: a function of its weights and of those, and them."""
    graph = ancestors([y])
    weights = [x for x in graph if isinstance(x, SharedVariable)]
    data = list(filter(_is_data, graph))
    if not (weights and data and all(map(_is_plain_weight, weights))) or state_updates([y]):
        return None
    if config.device != "cpu" or config.profile or dialect_of(graph) is not NATIVE:
        return None
    cloner = Cloner()
    inputs = [TensorType(x.dtype, x.static_shape)(x.name) for x in (*weights, *data)]
    for x, stand_in in zip((*weights, *data), inputs, strict=True):
        cloner.replace(x, stand_in)
    with internal_graph():
        (output,) = cloner.copy([y])
    digest = structural_hash(Computation(inputs, [output], [])).digest
    if digest is None:
        return None
    # Errors name lines and variables, so those must agree too.
    key = digest, config.compile_key(), *((x.owner and x.owner.origin, x.name) for x in graph)
    found = _by_hash.pop(key, None) or function(inputs, output, on_unused_input="ignore")
    for oldest in [*_by_hash][: 1 - _REMEMBERED_BY_HASH]:
        _by_hash.pop(oldest, None)
    _by_hash[key] = found
    return found, [*(x.get_value(borrow=True) for x in weights), *(x.data for x in data)]


def _once(evaluator: Function, values: Any) -> Any:
    """A variable and its node refer to each other, so a temporary waits for the collector.

    Only one that is evaluated again keeps its working memory.
    """
    try:
        return evaluator(*values)
    finally:
        evaluator._programs.release()


def _eval(self: Variable, inputs_to_values: Mapping[Variable, Any] | None = None) -> Any:
    """The value of this variable, given a value for each input that it depends on."""
    given = {} if inputs_to_values is None else inputs_to_values
    if not isinstance(given, Mapping):
        raise ArgumentError("eval takes a dict from variables to their values, such as {x: 1.0}")
    key = (tuple(given), config.compile_key())
    is_first = "_evaluators" not in vars(self)
    evaluators = vars(self).setdefault("_evaluators", {})
    if key in evaluators:
        return evaluators[key](*given.values())
    if is_first and not given and (found := _with_data_as_arguments(self)):
        return _once(*found)
    if len(evaluators) >= _REMEMBERED_BY_A_VARIABLE:
        evaluators.clear()
    evaluators[key] = function(list(given), self, on_unused_input="ignore")
    return _once(evaluators[key], given.values())


Variable.eval = _eval  # type: ignore[attr-defined]

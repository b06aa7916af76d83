"""Tell a data set in a shared variable from the state of a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kroton.core.computation import Computation
from kroton.core.shared import SharedVariable
from kroton.io.slots import find_slots, named_leaves
from kroton.runtime.function import Function
from kroton.sparse.types import is_scipy_sparse


def computations(objects: Mapping[str, Any]) -> list[Computation]:
    return [leaf.computation for _, leaf in named_leaves(objects) if isinstance(leaf, Function)]


def _is_array(variable: SharedVariable) -> bool:
    value = variable.get_value(borrow=True)
    return is_scipy_sparse(value) or (isinstance(value, np.ndarray) and value.ndim > 0)


def possible_data_sets(objects: Mapping[str, Any]) -> dict[str, SharedVariable]:
    """By the names of their slots: the arrays that functions only read, and that nothing owns."""
    state = {x for graph in computations(objects) for x, _ in graph.updates}
    state.update(leaf for _, leaf in named_leaves(objects) if isinstance(leaf, SharedVariable))
    variables = {name: slot.variable for name, slot in find_slots(objects).items()}
    return {
        name: x
        for name, x in variables.items()
        if x is not None and x not in state and not x.is_owned and _is_array(x)
    }

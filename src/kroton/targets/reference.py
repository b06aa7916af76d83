"""The oracle: run a graph as it was built, one NumPy call at a time."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from kroton.core.computation import Computation
from kroton.core.evaluation import NodeRunner, evaluate, run_in_python
from kroton.core.shared import SharedVariable


def _detached(value: Any) -> Any:
    return np.array(value, order="C") if isinstance(value, np.ndarray) else copy.deepcopy(value)


def run(
    computation: Computation, arguments: Sequence[Any], run_node: NodeRunner = run_in_python
) -> list[Any]:
    """Apply the updates, and give the outputs."""
    given = dict(zip(computation.inputs, arguments, strict=True))
    given.update((x, x.storage.value) for x in computation.shared_variables())
    results = [_detached(value) for value in evaluate(computation.results, given, run_node)]
    count = len(computation.outputs)
    stores = []
    for (target, _), value in zip(computation.updates, results[count:], strict=True):
        if isinstance(target, SharedVariable):
            stores.append(partial(setattr, target.storage, "value", value))
        else:
            stores.append(partial(operator.setitem, given[target], ..., value))
    list(map(operator.call, stores))  # No bytecode runs in between, so no signal handler does.
    return results[:count]

"""Digests of arrays, and the shapes in a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

import kroton as kt

from ..gof import FunctionGraph
from ..printing import hex_digest as hash_from_ndarray


def shape_of_variables(
    fgraph: FunctionGraph, input_shapes: Mapping[kt.Variable, Any]
) -> dict[kt.Variable, tuple[int, ...]]:
    """The shape of each variable of `fgraph`, if its inputs have these."""
    if set(input_shapes) != set(fgraph.inputs):
        raise ValueError("give a shape for each input of the graph, which may be a copy of yours")
    tensors = [x for x in fgraph.variables if isinstance(x.type, kt.TensorType)]
    measure = kt.function(fgraph.inputs, [x.shape for x in tensors], on_unused_input="ignore")
    shapes = measure(*(np.zeros(input_shapes[x], x.dtype) for x in fgraph.inputs))
    return {x: tuple(shape.tolist()) for x, shape in zip(tensors, shapes, strict=True)}

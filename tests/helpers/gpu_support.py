from contextlib import contextmanager
from unittest import mock

import numpy as np

import kroton as kt
from kroton.compiler.program.host import RunNode
from kroton.core.dtypes import COMPLEXES
from kroton.ops.lowering import Lowered
from support import assert_same, compile_for


def _name_of(node):
    values, op = [*node.inputs, *node.outputs], node.op
    if any(map(kt.sparse.issparse, values)):
        return "sparse"
    if isinstance(op, Lowered) and any(x.dtype in COMPLEXES for x in values):
        return "complex"
    return op.scalar.name if hasattr(op, "scalar") else type(op).__name__


@contextmanager
def on_the_host():
    """Give a set, which gathers the names of the ops that compiled functions leave to the host.

    "sparse" and "complex" stand for all the ops that are there only for their operands' kind.
    """
    names, run = set(), RunNode.__call__

    def noting(step, *operands):
        names.add(_name_of(step.node))
        return run(step, *operands)

    with mock.patch.object(RunNode, "__call__", noting):
        yield names


def check(build, *calls, tolerance=None):
    """One function for the device must match the reference in each call."""
    native, reference = (compile_for(build, calls[0], name) for name in ("cpu", "reference"))
    for arrays in calls:
        with np.errstate(all="ignore"):
            assert_same(native(*arrays), reference(*arrays), tolerance)


def check_together(builds, *calls, tolerance=None):
    """Many rows of a table as one function, so that compilers start once. A call lists operands."""
    counts = np.cumsum([0, *map(len, calls[0])])

    def build(*inputs):
        made = [row(*inputs[counts[n] : counts[n + 1]]) for n, row in enumerate(builds)]
        return [
            x for found in made for x in (found if isinstance(found, list | tuple) else [found])
        ]

    flat = ([array for operands in call for array in operands] for call in calls)
    check(build, *flat, tolerance=tolerance)

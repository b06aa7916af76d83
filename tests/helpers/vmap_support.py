"""`vmap` against a Python loop over the examples."""

import itertools

import numpy as np

import kroton as kt
from kroton.core.traversal import toposort
from support import assert_same, compile_for, evaluate, variables_like


def listed(build):
    def outputs(*xs):
        built = build(*xs)
        return list(built) if isinstance(built, list | tuple) else [built]

    return outputs


def with_gradients(build):
    """The results of `build`, then the gradients of a cost of them for its float arguments."""

    def outputs(*xs):
        ys = listed(build)(*xs)
        cost = sum(kt.sin(y).sum() for y in ys if y.dtype.startswith("float"))
        wrt = [x for x in xs if x.dtype.startswith("float")]
        return [*ys, *kt.grad(cost, wrt, disconnected_inputs="ignore")]

    return outputs


def mixes(count):
    """Every choice of arguments to map."""
    return [axes for axes in itertools.product((0, None), repeat=count) if 0 in axes]


def check_against_loop(build, batches, axes=None, backend=None, gradients=False):
    """An argument that is not mapped is its batch's first example.

    With `gradients`, those taken within `vmap` and those taken of it are checked too.
    """
    axes = (0,) * len(batches) if axes is None else axes
    given = [x[0] if axis is None else x for x, axis in zip(batches, axes, strict=True)]
    examples = [
        [x[0 if axis is None else i] for x, axis in zip(batches, axes, strict=True)]
        for i in range(len(batches[0]))
    ]
    whole = (with_gradients if gradients else listed)(build)
    one = compile_for(whole, examples[0], "reference")
    want = [np.stack(rows) for rows in zip(*(one(*example) for example in examples), strict=True)]
    assert_same(evaluate(kt.vmap(whole, axes), given, backend), want)
    if gradients:
        moving = [axis for x, axis in zip(batches, axes, strict=True) if x.dtype.kind == "f"]
        values, slopes = want[: -len(moving)], want[-len(moving) :]
        totals = [g.sum(0) if axis is None else g for g, axis in zip(slopes, moving, strict=True)]
        got = evaluate(with_gradients(kt.vmap(build, axes)), given, backend)
        assert_same(got, [*values, *totals])


def operations(build, arrays):
    """The names of the operations in a graph."""
    return [type(node.op).__name__ for node in toposort(listed(build)(*variables_like(arrays)))]

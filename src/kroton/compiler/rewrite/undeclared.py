"""Find the axes whose sizes a graph would have to know, to broadcast as NumPy does.

x[:, :1] * y    ->    axis 1 of x, since the slice has size 1 only if that is not empty
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kroton.compiler.rewrite.opening import open_bodies
from kroton.compiler.rewrite.sizing import Sizing
from kroton.core.computation import Computation
from kroton.core.dtypes import TABLE
from kroton.core.op import internal_graph
from kroton.core.sizes import UNKNOWN, Substitution, symbols_of
from kroton.ops.views import BROADCAST_HINT


@internal_graph()
def axes_to_declare(
    computation: Computation, shapes: Mapping[int, Sequence[int]]
) -> set[tuple[int, int]]:
    """Those from which a size of 1 is computed that meets another size.

    `shapes` are by the number of an input. The result has such numbers, each with an axis.
    """
    results = open_bodies(computation.results, TABLE, expand=False)
    sizing = Sizing(computation.inputs, results, {}, {})
    numbers = {computation.inputs[number]: number for number in shapes}
    axes = {
        symbol: (numbers[x], axis)
        for symbol, (x, axis) in sizing.bindings.items()
        if x in numbers and axis is not None
    }
    lengths = {symbol: shapes[number][axis] for symbol, (number, axis) in axes.items()}
    evaluate = Substitution(lambda symbol: lengths.get(symbol, UNKNOWN))
    constraints = (check.constraint for check in sizing.checks)
    pairs = [each[:2] for each in constraints if each.problem.endswith(BROADCAST_HINT)]
    ones = [a for pair in pairs for a, b in (pair, pair[::-1]) if evaluate(a) == 1 != evaluate(b)]
    return {axes[symbol] for symbol in symbols_of(ones) if symbol in axes}

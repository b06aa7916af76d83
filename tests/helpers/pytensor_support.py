"""Running a graph of PyTensor on kroton, and on PyTensor's own Python code."""

from pytensor.compile.mode import Mode

from kroton.extend.graph import ancestors
from kroton.pytensor.translation import Performed

# The rewrites that can change a value, and no compiler.
ORACLE = Mode("py", "stabilize")


def host_steps(function):
    """The names of the ops that a function of PyTensor leaves to their `perform`."""
    found = ancestors(function.vm.function.graph.outputs)
    return sorted({str(x.owner.op) for x in found if x.owner and isinstance(x.owner.op, Performed)})

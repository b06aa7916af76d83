import numpy as np

from support import assert_same, compile_for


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

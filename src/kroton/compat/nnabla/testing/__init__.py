"""NumPy's comparison, with tolerances that suit float32."""

from typing import Any

import numpy as np


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-5, atol: float = 1e-6, *args: Any, **kwargs: Any
) -> None:
    np.testing.assert_allclose(actual, desired, rtol, atol, *args, **kwargs)

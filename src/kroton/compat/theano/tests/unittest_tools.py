"""Seeds and comparisons for tests."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import gradient
from ..configdefaults import config
from ..tensor.basic import _allclose


class WrongValue(AssertionError):
    """A value is not close to the one expected."""


def fetch_seed(pseed: Any = None) -> int | None:
    """`pseed`, or else the flag `unittests.rseed`. None stands for "random"."""
    seed = pseed or config.unittests.rseed
    return None if seed == "random" else int(seed)


def seed_rng(pseed: Any = None) -> int | None:
    np.random.seed(seed := fetch_seed(pseed))
    return seed


def verify_grad(
    op: Any, pt: Any, n_tests: int = 2, rng: Any = None, *args: Any, **kwargs: Any
) -> None:
    rng = np.random.RandomState(fetch_seed()) if rng is None else rng
    gradient.verify_grad(op, pt, n_tests, rng, *args, **kwargs)


def assert_allclose(
    expected: Any, value: Any, rtol: float | None = None, atol: float | None = None
) -> None:
    if not _allclose(expected, value, rtol, atol):
        raise WrongValue(f"expected\n{expected}\nbut got\n{value}")

"""The seeds of initialisers, and of random functions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

pseed = 313
prng = np.random.RandomState(pseed)


def _keys(seed_value: int | None) -> Iterator[tuple[int, int]]:
    """The key and the counter of one draw after another."""
    entropy = None if seed_value is None else seed_value % 2**64
    key = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
    return zip(itertools.repeat(key), itertools.count())


_global_keys = _keys(None)


def seed(seed_value: int, set_function_seed: bool = True, set_parameter_seed: bool = True) -> None:
    global pseed, prng, _global_keys
    if not isinstance(seed_value, int | np.integer):
        raise AssertionError(f"a seed is a whole number, not {seed_value!r}")
    if set_parameter_seed:
        pseed, prng = seed_value, np.random.RandomState(seed_value)
    if set_function_seed:
        _global_keys = _keys(int(seed_value))


def set_parameter_seed(seed_value: int) -> None:
    seed(seed_value, set_function_seed=False)


def set_function_seed(seed_value: int) -> None:
    seed(seed_value, set_parameter_seed=False)

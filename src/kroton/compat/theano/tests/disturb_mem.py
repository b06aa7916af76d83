"""Shakes out code whose results depend on the addresses of objects."""

import random

_ballast: list[list[int]] = []


def disturb_mem() -> None:
    """Allocate an unpredictable amount, so that later objects get other addresses."""
    _ballast[:] = [[n] for n in range(random.SystemRandom().randrange(10_000))]

"""Python 2's `random`. Today's has the same generator, but makes other integers of it."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping, Set
from typing import Any

from kroton.compat.launcher.py2.arithmetic import old_hash

_EXACT = 2**53  # One float cannot choose among more values than this.


def _seed(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    return old_hash(value) % 2**64


class Random(random.Random):
    def seed(self, a: Any = None, version: int = 2) -> None:
        super().seed(_seed(a), version)

    def _below(self, count: int) -> int:
        return int(self.random() * count)

    def randrange(self, start: Any, stop: Any = None, step: Any = 1) -> int:
        bounds = (0, start, step) if stop is None else (start, stop, step)
        start, stop, step = int(bounds[0]), int(bounds[1]), int(step)
        if (start, stop, step) != bounds:
            raise ValueError("non-integer argument for randrange()")
        if (count := -((start - stop) // step)) <= 0:
            raise ValueError(f"empty range for randrange({start}, {stop}, {step})")
        if count < _EXACT:
            return start + step * self._below(count)
        while (choice := self.getrandbits(int(1.00001 + math.log(count - 1, 2.0)))) >= count:
            pass
        return start + step * choice

    def randint(self, a: Any, b: Any) -> int:
        return self.randrange(a, b + 1)

    def choice(self, seq: Any) -> Any:
        return seq[self._below(len(seq))]

    def shuffle(self, x: Any, random: Any = None) -> None:
        draw = random or self.random
        for last in range(len(x) - 1, 0, -1):
            other = int(draw() * (last + 1))
            x[last], x[other] = x[other], x[last]

    def sample(self, population: Any, k: int) -> list[Any]:  # type: ignore[override]
        size = len(population)
        if not 0 <= k <= size:
            raise ValueError("sample larger than population")
        # Which of two methods was used, and so which numbers come out, depended on this size.
        small = 21 + (4 ** math.ceil(math.log(3 * k, 4)) if k > 5 else 0)
        if size <= small or isinstance(population, Mapping):
            pool, chosen = list(population), []
            for left in range(size, size - k, -1):
                chosen.append(pool[place := self._below(left)])
                pool[place] = pool[left - 1]
            return chosen
        if isinstance(population, Set):
            self.random()  # One draw was lost in finding that a set has no indices.
            population = tuple(population)
        places: dict[int, None] = {}
        while len(places) < k:
            places[self._below(size)] = None
        return [population[place] for place in places]

    def gammavariate(self, alpha: float, beta: float) -> float:
        if alpha != 1:
            return super().gammavariate(alpha, beta)
        while (draw := self.random()) <= 1e-7:
            pass
        return -math.log(draw) * beta


# It draws from the module's own generator, which libraries and the program share as they did.
_shared = Random()
vars(_shared).update(random=random.random, getrandbits=random.getrandbits)

_CHANGED = ("betavariate", "choice", "gammavariate", "randint", "randrange", "sample", "shuffle")
FUNCTIONS = {name: getattr(_shared, name) for name in _CHANGED}
FUNCTIONS["seed"] = lambda a=None: random.seed(_seed(a))

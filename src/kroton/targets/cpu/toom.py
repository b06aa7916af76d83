"""The matrices of Winograd's minimal filtering, which are those of Toom-Cook interpolation.

Along one axis, `result @ ((filter @ taps) * (data @ inputs))` correlates `inputs` with `taps`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kroton.targets.cpu.emitter import Value

# With infinity besides. These lose a quarter of the digits that the usual 0, 1, -1, 2, -2 do.
POINTS = {4: (0, 1, -1), 5: (0, 1, -1, 0.5), 6: (0, 0.625, -0.625, 1.5, -1.5)}


class Toom(NamedTuple):
    inputs: int
    taps: int

    @property
    def outputs(self) -> int:
        return self.inputs - self.taps + 1

    def _powers(self, count: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[self.inputs], count, True), np.eye(count)[-1]])

    @property
    def _bases(self) -> list[np.ndarray]:
        """For each point, the polynomial that is zero at all the others."""
        points = POINTS[self.inputs]
        others = [[q for q in points if q != p] for p in (*points, None)]
        return list(map(np.poly, others))

    @property
    def data(self) -> np.ndarray:
        return np.array([[*basis[::-1], 0][: self.inputs] for basis in self._bases])

    @property
    def filter(self) -> np.ndarray:
        scales = map(np.polyval, self._bases, POINTS[self.inputs])
        return self._powers(self.taps) / np.array([*scales, 1])[:, None]

    @property
    def result(self) -> np.ndarray:
        return self._powers(self.outputs).T


def _combination(factors: Sequence[float], values: Sequence[Value]) -> Value:
    terms = sorted(zip(map(float, factors), values, strict=True), key=lambda term: term[0] != 1)
    (factor, first), *rest = (term for term in terms if term[0])
    start = first if factor == 1 else first * factor
    return functools.reduce(
        lambda total, t: total + t[1] if t[0] == 1 else t[1].fma(t[0], total), rest, start
    )


def _mirrors(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they differ in sign at some places and nowhere else, as for points p and -p."""
    return bool((abs(first) == abs(second)).all() and (first * second > 0).any())


def transform(matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`, with the work for each pair of opposite points shared."""
    matrix, values = matrix.copy(), list(values)
    for j in range(1, len(values) - 1, 2):
        first, second = matrix[:, j].copy(), matrix[:, j + 1].copy()
        if len(values) > len(matrix) and _mirrors(first, second):
            matrix[:, j], matrix[:, j + 1] = (first + second) / 2, (first - second) / 2
            values[j : j + 2] = values[j] + values[j + 1], values[j] - values[j + 1]
    results: list[Value] = []
    while rows := list(matrix[len(results) :][:2]):
        if len(rows) == 2 and _mirrors(*rows) and (rows[0] != rows[1]).any():
            even, odd = (_combination((rows[0] + s * rows[1]) / 2, values) for s in (1, -1))
            results += [even + odd, even - odd]
        else:
            results.append(_combination(rows[0], values))
    return results


def transform_square(matrix: np.ndarray, square: Sequence[Sequence[Value]]) -> list[list[Value]]:
    """`matrix @ square @ matrix.T`."""
    columns = [transform(matrix, column) for column in zip(*square, strict=True)]
    return [transform(matrix, row) for row in zip(*columns, strict=True)]

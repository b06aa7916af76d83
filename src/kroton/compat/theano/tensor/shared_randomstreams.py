"""Random streams that draw with NumPy's `RandomState`."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton.tensor as kt
from kroton.graph.op import as_tensor
from kroton.graph.shared import SharedVariable
from kroton.graph.variable import Variable
from kroton.random import NumPyStream
from kroton.tensor.arguments import as_shape, extents

from .._door import StandIn, door, dtype_or
from .._streams import Streams, sizes_for


class RandomStateSharedVariable(SharedVariable, metaclass=StandIn):
    @staticmethod
    def admits(x: SharedVariable) -> bool:
        return getattr(x.type, "holds", None) is np.random.RandomState


class RandomStreams(Streams[NumPyStream]):
    def __init__(self, seed: Any = None) -> None:
        super().__init__(NumPyStream(seed))

    def __getitem__(self, item: SharedVariable) -> np.random.RandomState:
        return item.get_value(borrow=True)

    def __setitem__(self, item: SharedVariable, val: np.random.RandomState) -> None:
        item.set_value(val, borrow=True)

    @door
    def uniform(
        self,
        size: Any = None,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> Variable:
        sizes = sizes_for(size, ndim, low, high)
        return self._labelled(self._stream.uniform(sizes, low, high, dtype_or(dtype, None)))

    @door
    def normal(
        self,
        size: Any = None,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
    ) -> Variable:
        sizes = sizes_for(size, ndim, avg, std)
        return self._labelled(self._stream.normal(sizes, avg, std, dtype_or(dtype, None)))

    @door
    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
        prob: Any = None,
    ) -> Variable:
        p = p if prob is None else prob
        sizes = sizes_for(size, ndim, n, p)
        return self._labelled(self._stream.binomial(sizes, n, p, dtype_or(dtype)))

    @door
    def poisson(
        self, size: Any = None, lam: Any = None, ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        rate = 1.0 if lam is None else lam
        sizes = sizes_for(size, ndim, rate)
        return self._labelled(self._stream.poisson(sizes, rate, dtype_or(dtype)))

    @door
    def random_integers(
        self,
        size: Any = None,
        low: Any = 0,
        high: Any = 1,
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Variable:
        sizes, stop = sizes_for(size, ndim, low, high), kt.astype(high, "int64") + 1
        return self._labelled(self._stream.integers(sizes, low, stop, dtype_or(dtype)))

    @door
    def choice(
        self,
        size: Any = None,
        a: Any = 2,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Variable:
        picks = self._stream.choice(a, as_shape(() if size is None else size, ndim), replace, p)
        return self._labelled(kt.astype(picks, dtype_or(dtype)))

    @door
    def permutation(
        self, size: Any = None, n: Any = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> Variable:
        orders = self._stream.permutation(n, as_shape(() if size is None else size, ndim))
        return self._labelled(kt.astype(orders, dtype_or(dtype)))

    @door
    def multinomial(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = (0.5, 0.5),
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Variable:
        sizes = sizes_for(size, ndim, n, as_tensor(pvals)[..., 0])
        return self._labelled(self._stream.multinomial(n, pvals, sizes, dtype_or(dtype)))

    @door
    def shuffle_row_elements(self, input: Any) -> Variable:
        *batch, length = extents(as_tensor(input))
        return self._labelled(kt.take_along_axis(input, self.permutation(batch, length)))

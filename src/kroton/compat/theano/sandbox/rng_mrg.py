"""Fast random streams. The distributions are Theano's, but the numbers come from Philox."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

import kroton.tensor as kt
from kroton.errors import ArgumentError
from kroton.graph.op import as_tensor
from kroton.graph.variable import Variable
from kroton.random import RandomStream
from kroton.random.stream import float_dtype

from .._door import door, dtype_or, only_default
from .._streams import Streams, sizes_for

_BITS = 2**30 - 1
_TRUNCATED_STD = 0.8796256610342398  # Of a standard normal variable that is cut off at 2.


class MRG_RandomStreams(Streams[RandomStream]):
    """`use_cuda`, `nstreams` and `target` said how Theano should divide the work."""

    _kind = RandomStream

    def __init__(self, seed: Any = 12345, use_cuda: bool | None = None) -> None:
        super().__init__(seed)

    @property
    def rstate(self) -> np.ndarray:
        """Six integers that stand for the seeds of the draws that are yet to be made."""
        return (
            copy.deepcopy(self._stream._seeds).spawn(1)[0].generate_state(6).view("int32") & _BITS
        )

    @rstate.setter
    def rstate(self, seed: Any) -> None:
        self.set_rstate(seed)

    def set_rstate(self, seed: Any) -> None:
        """Seed the draws that are yet to be made."""
        self._stream._seeds = RandomStream(seed)._seeds

    @door
    def uniform(
        self,
        size: Any,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        sizes = sizes_for(size, ndim, low, high)
        return self._labelled(self._stream.uniform(sizes, low, high, dtype_or(dtype, None)))

    @door
    def normal(
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
        truncate: bool = False,
        target: str | None = None,
    ) -> Variable:
        draw = self._stream.truncated_normal if truncate else self._stream.normal
        sizes = sizes_for(size, ndim, avg, std)
        return self._labelled(draw(sizes, avg, std, dtype_or(dtype, None)))

    @door
    def truncated_normal(
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """Unlike in `normal(truncate=True)`, `std` is that of the numbers that come out."""
        dtype = float_dtype(dtype_or(dtype, None), avg, std)
        wider = kt.astype(std, dtype) / kt.constant(_TRUNCATED_STD, dtype)
        return self.normal(size, avg, wider, ndim, dtype, truncate=True)

    @door
    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        sizes = sizes_for(size, ndim, n, p)
        return self._labelled(self._stream.binomial(sizes, n, p, dtype_or(dtype)))

    @door
    def multinomial(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        if pvals is None:
            raise ArgumentError("multinomial needs the probabilities, pvals")
        sizes = sizes_for(size, ndim, n, as_tensor(pvals)[..., 0])
        return self._labelled(self._stream.multinomial(n, pvals, sizes, dtype_or(dtype)))

    @door
    def choice(
        self,
        size: Any = 1,
        a: Any = None,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        """`size` picks for each row of `p`."""
        if p is None:
            raise ArgumentError("choice needs the probabilities, p")
        items = as_tensor(p).shape[-1] if a is None else a
        picks = self._stream.choice(items, sizes_for(size, ndim), replace, p)
        return self._labelled(kt.astype(picks, dtype_or(dtype)))

    def multinomial_wo_replacement(
        self,
        size: Any = None,
        n: Any = 1,
        pvals: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
        target: str | None = None,
    ) -> Variable:
        only_default("size", size)
        return self.choice(n, None, False, pvals, ndim, dtype)

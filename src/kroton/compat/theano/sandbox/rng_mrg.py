"""Fast random streams. The distributions are Theano's, but the numbers come from Philox."""

from __future__ import annotations

from typing import Any

import numpy as np

import kroton as kt
from kroton import Variable
from kroton.errors import ArgumentError
from kroton.extend.serial import registered
from kroton.extend.streams import float_dtype
from kroton.extend.types import as_tensor
from kroton.random import RandomStream

from .._door import door, dtype_or, only_default
from .._streams import Streams, sizes_for

_WORD = 2**31
# The last word of a state counts draws in these steps, so that neighbouring seeds do not overlap.
_STEP = 1327217885
_TRUNCATED_STD = 0.8796256610342398  # Of a standard normal variable that is cut off at 2.


@registered("theano.sandbox.rng_mrg:_ResumableStream")
class _ResumableStream(RandomStream):
    """Its position is six words: five of its entropy, and one for the draws made so far."""

    def _restart(self, seed: Any) -> None:
        if np.shape(seed) != (6,):
            return super()._restart(seed)
        *words, last = (int(word) % _WORD for word in seed)
        entropy = sum(word * _WORD**place for place, word in enumerate(words))
        draws = last * pow(_STEP, -1, _WORD) % _WORD
        self._seeds = np.random.SeedSequence(entropy, n_children_spawned=draws)


class MRG_RandomStreams(Streams[RandomStream]):
    """`use_cuda`, `nstreams` and `target` said how Theano should divide the work."""

    _kind = _ResumableStream

    def __init__(self, seed: Any = 12345, use_cuda: bool | None = None) -> None:
        super().__init__(seed)

    @property
    def rstate(self) -> np.ndarray:
        """Six integers. A stream that is given them repeats the draws that are yet to be made."""
        seeds: Any = self._stream._seeds
        entropy = seeds.entropy if np.ndim(seeds.entropy) == 0 else seeds.generate_state(1)[0]
        words = [int(entropy) // _WORD**place % _WORD for place in range(5)]
        return np.array([*words, seeds.n_children_spawned * _STEP % _WORD], "int32")

    @rstate.setter
    def rstate(self, seed: Any) -> None:
        self.set_rstate(seed)

    def set_rstate(self, seed: Any) -> None:
        """Seed the draws that are yet to be made."""
        self._stream._seeds = _ResumableStream(seed)._seeds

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

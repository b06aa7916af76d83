"""Random streams that draw with NumPy's `RandomState`, and so give Theano's own numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import Variable, shared
from kroton.random import NumPyStream

from .._door import door
from .._streams import Streams
from ..compile.sharedvalue import SharedVariable
from .raw_random import RandomStreamsBase, random_state_type


class RandomStateSharedVariable(SharedVariable):
    @staticmethod
    def admits(x: SharedVariable) -> bool:
        return x.type == random_state_type


@door
def randomstate_constructor(value: Any, name: str | None = None, **options: Any) -> Any:
    return shared(random_state_type.filter(value), name, **options)


class RandomStreams(Streams[NumPyStream], RandomStreamsBase):
    _kind = NumPyStream

    def __init__(self, seed: Any = None) -> None:
        super().__init__(seed)

    def __getitem__(self, item: SharedVariable) -> np.random.RandomState:
        return item.get_value(borrow=True)

    def __setitem__(self, item: SharedVariable, val: np.random.RandomState) -> None:
        item.set_value(val, borrow=True)

    @property
    def gen_seedgen(self) -> np.random.RandomState:
        return self._stream._seeds

    @gen_seedgen.setter
    def gen_seedgen(self, seeds: np.random.RandomState) -> None:
        self._stream._seeds = seeds

    def seed(self, seed: Any = None) -> None:
        """As in Theano, this leaves alone the seeds of draws that are yet to be made."""
        seeds = self.gen_seedgen
        super().seed(seed)
        self.gen_seedgen = seeds

    @door
    def gen(self, op: Any, *args: Any, **kwargs: Any) -> Variable:
        """The draw of `op(state, *args, **kwargs)`, from a new shared state."""
        return self._labelled(self._stream.apply(lambda state: op(state, *args, **kwargs)))

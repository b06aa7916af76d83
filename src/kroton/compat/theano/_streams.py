"""What Theano's two kinds of random streams have in common."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from kroton import SharedVariable, Variable
from kroton.extend.shapes import Extent, as_shape, is_number
from kroton.extend.streams import Stream, sizes_of_draw
from kroton.random import NumPyStream

S = TypeVar("S", bound=Stream)


def sizes_for(size: Any, ndim: int | None, *parameters: Any) -> list[Extent]:
    """The shape of a draw. The parameters give it if `size` is None, and any entry that is -1."""
    if size is None:
        implied = sizes_of_draw(None, *parameters)
        return as_shape([*[1] * ((ndim or 0) - len(implied)), *implied], ndim)
    sizes = as_shape(size, ndim)
    if not any(is_number(n, -1) for n in sizes):
        return sizes
    implied = [*[1] * len(sizes), *sizes_of_draw(None, *parameters)][-len(sizes) :]
    return [other if is_number(n, -1) else n for n, other in zip(sizes, implied, strict=True)]


class Streams(Generic[S]):
    _kind: type[S]

    def __init__(self, seed: Any) -> None:
        self._stream = self._kind(seed)
        self.state_updates = self._stream.state_updates

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_stream" not in state:  # Theano pickled it.
            Streams.__init__(self, state.pop("default_instance_seed", None))
            updates = state.pop("state_updates", [])
            self.state_updates += updates if self._kind is NumPyStream else []
        for name, value in state.items():
            setattr(self, name, value)

    @property
    def default_instance_seed(self) -> Any:
        return self._stream._first_seed

    def seed(self, seed: Any = None) -> None:
        self._stream.seed(seed)

    def updates(self) -> list[tuple[SharedVariable, Variable]]:
        return self._stream.updates()

    def _labelled(self, draw: Variable) -> Variable:
        """Each draw carries its state, and that state's update."""
        state, _ = update = self._stream.latest_update()
        vars(draw).update(rng=state, rstate=state, update=update)
        return draw

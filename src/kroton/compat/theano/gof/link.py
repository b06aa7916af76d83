"""What held a shared variable's value in Theano. Only old pickles make one."""

from typing import Any


class Container:
    storage: list[Any]
    strict: bool
    allow_downcast: bool | None

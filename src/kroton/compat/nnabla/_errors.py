"""The error that stands for those of NNabla's C++ core."""

from kroton.errors import KrotonError

if not __name__.startswith("nnabla."):  # A second copy would have classes and scopes of its own.
    raise ImportError("call kroton.compat.install(), and then import this package as `nnabla`")


class NNablaError(KrotonError, RuntimeError):
    """Shapes or arguments do not fit a function, or a graph cannot do what was asked."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise NNablaError(message)

"""The exception family. Each member is also the built-in error that Python users expect."""

import numpy as np

__all__ = [
    "ArgumentError",
    "BoundsError",
    "CheckError",
    "ConfigError",
    "DataError",
    "DeviceError",
    "DisconnectedInputError",
    "DuplicateUpdateError",
    "GradientError",
    "GraphTypeError",
    "KrotonError",
    "LimitError",
    "LinAlgError",
    "MissingInputError",
    "NullGradientError",
    "NumericalError",
    "OpProtocolError",
    "ShapeError",
    "UnsupportedError",
    "UnusedInputError",
]


def printable(thing: object) -> str:
    """Its text, escaped so that a user's name can neither break a line nor drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in format(thing))


class KrotonError(Exception):
    """The base of every error that kroton raises on purpose."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class ShapeError(KrotonError, ValueError):
    """Sizes do not fit together."""


class BoundsError(KrotonError, IndexError):
    """An index is out of range."""


class GraphTypeError(KrotonError, TypeError):
    """An operation cannot be built from operands of these types."""


class ArgumentError(KrotonError, TypeError):
    """A value does not fit the input or shared variable that it was given for."""


class CheckError(KrotonError, AssertionError):
    """A condition that the graph asserts is false."""


class NumericalError(CheckError, FloatingPointError):
    """The NaN guard found a NaN or an infinity."""


class LimitError(KrotonError, ValueError):
    """A graph is beyond one of the documented limits."""


class LinAlgError(KrotonError, np.linalg.LinAlgError):
    """A matrix is singular, or is not positive definite."""


class MissingInputError(KrotonError, ValueError):
    """An output depends on a variable that is not among the inputs."""


class UnusedInputError(KrotonError, ValueError):
    """No output depends on one of the inputs."""


class DuplicateUpdateError(KrotonError, ValueError):
    """A function has several updates for one shared variable."""


class DisconnectedInputError(KrotonError, ValueError):
    """The cost does not depend on a variable whose gradient was asked for."""


class NullGradientError(KrotonError, TypeError):
    """A gradient passes through an operation that has none."""


class OpProtocolError(KrotonError, ValueError):
    """A method of a user's operation returned something that the protocol does not allow."""


class GradientError(KrotonError, AssertionError):
    """A symbolic derivative disagrees with finite differences."""


class UnsupportedError(KrotonError, NotImplementedError):
    """kroton cannot do this."""


class ConfigError(KrotonError, ValueError):
    """A setting has a value that it cannot take."""


class DeviceError(KrotonError, RuntimeError):
    """A GPU, its driver or one of NVIDIA's libraries is missing, or has failed."""


class DataError(KrotonError, ValueError):
    """A data file is missing, damaged or of the wrong kind."""

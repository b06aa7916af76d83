"""`Variable` and `Context`, under the name of the module that NNabla has them in."""

from ._variable import Context, Variable

__all__ = ["Context", "Variable"]

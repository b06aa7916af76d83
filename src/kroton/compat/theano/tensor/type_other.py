"""The constant that stands for None among the inputs of a node."""

from ..gof import Constant, Generic


class NoneTypeT(Generic):
    pass


none_type_t = NoneTypeT()
NoneConst = Constant(none_type_t, None, name="NoneConst")

"""Special functions, which clients construct for themselves and wrap in `Elemwise`."""

import kroton as kt
from kroton.config import config
from kroton.extend.primitives import Elemwise

from .._door import elementwise
from .basic import Composite, renamed
from .types import Scalar

_FUNCTIONS = """Erf Erfc Erfcinv Erfcx Erfinv Gamma GammaInc GammaIncC GammaLn Iv::bessel_i
    Jv::bessel_j Psi::digamma"""
globals().update(renamed(_FUNCTIONS, __name__))


def _of_order(family: Elemwise, order: int) -> Composite:
    x = Scalar("float32")()
    return Composite([x], [elementwise(family)(order, x)])


with config.change(test_values="off"):
    i0, i1 = (_of_order(kt.bessel_i, order) for order in (0, 1))
    j0, j1 = (_of_order(kt.bessel_j, order) for order in (0, 1))
    tri_gamma = _of_order(kt.polygamma, 1)

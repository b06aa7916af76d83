"""Special functions, which clients construct for themselves and wrap in `Elemwise`."""

from .basic import renamed

_FUNCTIONS = """Erf Erfc Erfcinv Erfcx Erfinv Gamma GammaLn Iv::bessel_i Jv::bessel_j
    Psi::digamma"""
globals().update(renamed(_FUNCTIONS, __name__))

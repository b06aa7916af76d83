"""All the optimising rules."""

from kroton.compiler.rewrite import (
    algebra,
    complexes,
    filtering,
    fourier,
    products,
    scattering,
    sparse,
    views,
)
from kroton.core.patterns import Rules

RULES = Rules(
    views.rules,
    algebra.rules,
    sparse.rules,
    scattering.rules,
    products.rules,
    filtering.rules,
    complexes.rules,
    fourier.rules,
)

"""Linear algebra for matrices that are too large to unroll, or whose order only a call knows."""

from kroton.compiler.plan.target import AddRoutine
from kroton.linalg import factorizations, factors
from kroton.targets.cpu.linalg import spectral, steps

ROUTINES: dict[type, AddRoutine] = {
    factors.CholeskyFactor: steps.add_cholesky,
    factors.ReverseCholesky: steps.add_reverse_cholesky,
    factors.Substitution: steps.add_substitution,
    factors.LUFactors: steps.add_lu,
    factorizations.WithStatus: spectral.add_factorization,
}

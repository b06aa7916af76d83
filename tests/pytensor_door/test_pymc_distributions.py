"""Every distribution's log density, gradient and log CDF are PyTensor's own, also at the edges."""

import contextlib
import os
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.special
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pytensor_support import ORACLE, host_steps

REALS = np.array([-np.inf, -40, -1, 0, 1e-5, 0.3, 0.7, 1, 1.5, 2, 9, 60, np.inf])
COUNTS = np.array([-1, 0, 1, 2, 3, 6, 7, 8, 40])
ROWS = np.array([[0.2, 0.3, 0.5], [0, 0.5, 0.5], [-0.4, 0.1, 0.3], [1, 0, 0]])
TALLIES = np.array([[1, 2, 4], [0, 0, 7], [1, 1, 1], [-1, 4, 4]])
COV = np.array([[2, 0.5, 0.1], [0.5, 1, 0.2], [0.1, 0.2, 1.5]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
GRID = np.linspace(0, 2, 5)


def unit(**options):
    return pm.Normal.dist(0, 1, **options)


def each(names, parameters, values=REALS):
    return dict.fromkeys(names.split(), (parameters, values))


# The parameters come from a positive `a` and `b`, and a probability `p`.
DISTRIBUTIONS = {
    **each("Flat HalfFlat", lambda a, b, p: ()),
    **each("ChiSquared Exponential HalfCauchy HalfNormal", lambda a, b, p: (a,)),
    **each(
        "Beta Cauchy Gamma Gumbel HalfStudentT InverseGamma Kumaraswamy Laplace LogNormal Logistic "
        "LogitNormal Lognormal Moyal Normal Pareto Rice Uniform VonMises Wald Weibull",
        lambda a, b, p: (a, b),
    ),
    **each("AsymmetricLaplace HurdleGamma HurdleLogNormal", lambda a, b, p: (p, a, b)),
    "ExGaussian": (lambda a, b, p: {"mu": p, "sigma": a, "nu": b}, REALS),
    "SkewNormal": (lambda a, b, p: {"alpha": p, "mu": a, "sigma": b}, REALS),
    "SkewStudentT": (lambda a, b, p: {"a": a, "b": b, "mu": p, "sigma": b}, REALS),
    "StudentT": (lambda a, b, p: {"nu": a, "mu": p, "sigma": b}, REALS),
    "Triangular": (lambda a, b, p: {"lower": p, "c": a, "upper": b}, REALS),
    "TruncatedNormal": (lambda a, b, p: {"mu": a, "sigma": b, "lower": p, "upper": 9}, REALS),
    "Interpolated": (lambda a, b, p: (GRID, GRID**2), REALS),
    "DiracDelta": (lambda a, b, p: (a,), REALS),
    "Censored": (lambda a, b, p: (pm.Normal.dist(a, b), 0, 2), REALS),
    "Truncated": (lambda a, b, p: (pm.Gamma.dist(a, b), 0.3, 9), REALS),
    "Mixture": (lambda a, b, p: ([p, 1 - p], [unit(), pm.Laplace.dist(a, b)]), REALS),
    "NormalMixture": (lambda a, b, p: ([p, 1 - p], [a, b], b), REALS),
    **each("Bernoulli Geometric", lambda a, b, p: (p,), COUNTS),
    **each("DiscreteWeibull HurdlePoisson ZeroInflatedPoisson", lambda a, b, p: (p, a), COUNTS),
    **each(
        "HurdleNegativeBinomial ZeroInflatedNegativeBinomial", lambda a, b, p: (p, a, b), COUNTS
    ),
    **each("OrderedLogistic OrderedProbit", lambda a, b, p: (p, pt.stack([a, a + b / 4])), COUNTS),
    "Poisson": (lambda a, b, p: (a,), COUNTS),
    "NegativeBinomial": (lambda a, b, p: (a, b), COUNTS),
    "Binomial": (lambda a, b, p: (7, p), COUNTS),
    "ZeroInflatedBinomial": (lambda a, b, p: (p, 7, p), COUNTS),
    "BetaBinomial": (lambda a, b, p: (a, b, 7), COUNTS),
    "DiscreteUniform": (lambda a, b, p: (1, 7), COUNTS),
    "HyperGeometric": (lambda a, b, p: (12, 7, 6), COUNTS),
    "Categorical": (lambda a, b, p: (pt.stack([p, 1 - p]),), COUNTS),
    "Dirichlet": (lambda a, b, p: (pt.stack([a, b, p]),), ROWS),
    "StickBreakingWeights": (lambda a, b, p: (a, 2), ROWS),
    "Multinomial": (lambda a, b, p: (7, pt.stack([p / 2, p / 2, 1 - p])), TALLIES),
    "OrderedMultinomial": (lambda a, b, p: (p, pt.stack([a, a + b / 4]), 7), TALLIES),
    "DirichletMultinomial": (lambda a, b, p: (7, pt.stack([a, b, p])), TALLIES),
    "MvNormal": (lambda a, b, p: (p * np.ones(3), a * COV), ROWS),
    "MvStudentT": (lambda a, b, p: {"nu": b, "mu": p * np.ones(3), "scale": a * COV}, ROWS),
    "ZeroSumNormal": (lambda a, b, p: {"sigma": a, "shape": 3}, ROWS),
    "MatrixNormal": (lambda a, b, p: {"mu": p * COV, "rowcov": a * COV, "colcov": b * COV}, COV),
    "KroneckerNormal": (
        lambda a, b, p: {"mu": p * np.ones(9), "covs": [a * COV, b * COV]},
        COV.ravel(),
    ),
    "Wishart": (lambda a, b, p: (b + 3, a * COV), COV),
    "LKJCorr": (lambda a, b, p: (3, 2.0), np.linalg.cholesky(np.corrcoef(ROWS.T))),
    "CAR": (lambda a, b, p: (p * np.ones(3), PATH, p, a), ROWS),
    "ICAR": (lambda a, b, p: (PATH, a), ROWS[0]),
    "GaussianRandomWalk": (
        lambda a, b, p: {"mu": p, "sigma": a, "init_dist": unit(), "steps": 2},
        ROWS[0],
    ),
    "RandomWalk": (lambda a, b, p: (unit(), pm.Laplace.dist(p, a), 2), ROWS[0]),
    "MvGaussianRandomWalk": (
        lambda a, b, p: {
            "mu": p * np.ones(3),
            "cov": a * COV,
            "init_dist": pm.MvNormal.dist(0, COV),
            "steps": 3,
        },
        ROWS,
    ),
    "MvStudentTRandomWalk": (
        lambda a, b, p: {
            "nu": b,
            "mu": np.ones(3),
            "scale": a * COV,
            "init_dist": pm.MvNormal.dist(0, COV),
            "steps": 3,
        },
        ROWS,
    ),
    "AR": (
        lambda a, b, p: {"rho": pt.stack([p]), "sigma": a, "init_dist": unit(), "steps": 2},
        ROWS,
    ),
    "GARCH11": (
        lambda a, b, p: {"omega": a, "alpha_1": p, "beta_1": p / 2, "initial_vol": b, "steps": 2},
        ROWS[0],
    ),
    "EulerMaruyama": (
        lambda a, b, p: {
            "dt": 0.1,
            "sde_fn": lambda x, r, s: (r * x, s),
            "sde_pars": (p, a),
            "init_dist": unit(),
            "steps": 2,
        },
        ROWS[0],
    ),
}
# Valid parameters, some at the edges of their ranges, and invalid ones.
PARAMETERS = [(0.7, 2.0, 0.3), (1.0, 30.0, 1.0), (1.5, 2.0, 0.0), (-1.0, 0.0, 1.2)]
HOST_STEPS = {"CAR", "Interpolated", "Rice", "VonMises"}
# At these invalid parameters the graph gives NaN, and PyTensor's algebra turns that into a number.
UNDEFINED = {"AsymmetricLaplace": 2, "Truncated": 3}
AS_WRITTEN = Mode("py", RewriteDatabaseQuery(["canonicalize_db"]))
SCALAR_CDFS = {"BetaBinomial", "HyperGeometric"}
QUICK = (
    "Normal Gamma StudentT ZeroInflatedPoisson NormalMixture Dirichlet MvNormal GARCH11 VonMises "
    "Triangular Weibull"
)
NAMES = DISTRIBUTIONS if os.getenv("ALL_DISTRIBUTIONS") else QUICK.split()
CANNOT_BE_DRAWN = {"Flat", "HalfFlat", "ICAR"}


def distribution(name, parameters):
    arguments = DISTRIBUTIONS[name][0](*parameters)
    make = getattr(pm, name).dist
    return make(**arguments) if isinstance(arguments, dict) else make(*arguments)


def outputs_of(name, parameters, value):
    dist = distribution(name, parameters)
    density = pm.logp(dist, value)
    wanted = [*parameters, value] if value.dtype == "float64" else parameters
    # This rewrites in place, so it gets a density of its own.
    cost = rewrite_pregrad(pm.logp(distribution(name, parameters), value).sum())
    outputs = [density, *pt.grad(cost, wanted, disconnected_inputs="ignore")]
    with contextlib.suppress(NotImplementedError):
        outputs.append(pm.logcdf(dist, value[0] if name in SCALAR_CDFS else value))
    return outputs


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_distribution(name):
    values, parameters = DISTRIBUTIONS[name][1], pt.dscalars("a", "b", "p")
    # The parameters' gradients are sums, in which an edge's NaN would hide every other term.
    is_univariate = values is REALS or values is COUNTS
    batches = [values, *values[:, None]] if is_univariate else [values]
    value = pt.tensor(dtype=values.dtype, shape=(None,) if is_univariate else values.shape)
    outputs = outputs_of(name, parameters, value)

    def compiled(mode):
        return compile_graph([*parameters, value], outputs, mode=mode, on_unused_input="ignore")

    ours, theirs = compiled("KROTON"), compiled(ORACLE)
    literal = compiled(AS_WRITTEN) if name in UNDEFINED else None
    for (number, point), batch in product(enumerate(PARAMETERS), batches):
        try:
            expected = theirs(*point, batch)
        except (ValueError, AssertionError):
            assert number
            continue
        unknown = [np.isnan(want) for want in expected]
        if number == UNDEFINED.get(name):
            unknown = list(map(np.logical_or, unknown, map(np.isnan, literal(*point, batch))))
        for i, (got, want) in enumerate(zip(ours(*point, batch), expected, strict=True)):
            known, place = ~unknown[i], f"output {i} of {point} at {batch}"
            np.testing.assert_allclose(got[known], want[known], 1e-9, 1e-9, err_msg=place)
    assert bool(host_steps(ours)) == (name in HOST_STEPS), host_steps(ours)


def test_a_difference_of_probabilities_near_one_keeps_what_digits_it_can():
    """PyMC subtracts them, so no mode has nine digits of the result."""
    cutpoints = pt.vector("cutpoints")
    density = pm.logp(pm.OrderedLogistic.dist(0.0, cutpoints), 2)
    got = density.eval({cutpoints: [0.0, 29.0]}, mode="KROTON")
    np.testing.assert_allclose(np.exp(got), scipy.special.expit(-29), 0, 2 * np.finfo(float).eps)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_tail_that_holds_everything_has_no_slope():
    nu = pt.scalar("nu")
    slope = pt.grad(rewrite_pregrad(pm.logccdf(pm.ChiSquared.dist(nu), 0.0)), nu)
    assert compile_graph([nu], slope, mode="KROTON")(1.5) == 0


@pytest.mark.parametrize("name", [name for name in NAMES if name not in CANNOT_BE_DRAWN])
def test_a_seed_gives_the_draws_of_pytensor(name):
    dist = distribution(name, [pt.constant(x, dtype="float64") for x in PARAMETERS[0]])
    ours, theirs = (pm.draw(dist, 5, random_seed=1, mode=mode) for mode in ("KROTON", ORACLE))
    np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9, strict=True)

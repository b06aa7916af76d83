"""Bayesian models of the kinds that PyMC's users fit, on made-up data. Each function builds one."""

from __future__ import annotations

import numpy as np
import pytensor
import pytensor.tensor as pt

import pymc as pm


def varying_slopes(rng: np.random.Generator) -> None:
    group, x = rng.integers(85, size=919), rng.normal(size=919)
    offsets = pm.ZeroSumNormal("offsets", shape=85) * pm.HalfNormal("offset_scale")
    slopes = pm.Normal("slope") + pm.Normal("slopes", shape=85) * pm.HalfNormal("slope_scale")
    mean = pm.Normal("level", sigma=10) + offsets[group] + slopes[group] * x
    pm.Normal("y", mean, pm.HalfNormal("noise"), observed=1 + 0.5 * x + rng.normal(size=919))


def sparse_logistic(rng: np.random.Generator) -> None:
    x = rng.normal(size=(2000, 50))
    scales = pm.HalfCauchy("global_scale", 0.1) * pm.HalfCauchy("scales", 1, shape=50)
    weights = pm.Normal("weights", shape=50) * scales
    pm.Bernoulli("y", logit_p=x @ weights, observed=x[:, 0] + rng.logistic(size=2000) > 0)


def correlated_effects(rng: np.random.Generator) -> None:
    group, x = rng.integers(40, size=600), rng.normal(size=(600, 4))
    factor, _, _ = pm.LKJCholeskyCov("cov", n=4, eta=2, sd_dist=pm.Exponential.dist(1, shape=4))
    effects = pm.MvNormal("effects", np.zeros(4), chol=factor, shape=(40, 4))
    mean = (effects[group] * x).sum(axis=1)
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mean, observed=rng.normal(size=600))


def mixture(rng: np.random.Generator) -> None:
    start = np.linspace(-3, 3, 4)
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("means", 0, 5, shape=4, transform=ordered, initval=start)
    shares, scales = pm.Dirichlet("shares", np.ones(4)), pm.HalfNormal("scales", shape=4)
    y = rng.normal(rng.choice(start, 1500), 0.5)
    pm.NormalMixture("y", shares, means, sigma=scales, observed=y)


def counts_with_zeros(rng: np.random.Generator) -> None:
    x = rng.normal(size=(3000, 6))
    y = rng.negative_binomial(3, 0.4, 3000) * (rng.random(3000) < 0.7)
    mean = pt.exp(pm.Normal("level") + x @ pm.Normal("weights", shape=6))
    present, spread = pm.Beta("present", 2, 2), pm.Gamma("spread", 2, 0.5)
    pm.ZeroInflatedNegativeBinomial("y", psi=present, mu=mean, alpha=spread, observed=y)


def censored_survival(rng: np.random.Generator) -> None:
    x = rng.normal(size=(800, 3))
    scale = pt.exp(pm.Normal("level") + x @ pm.Normal("weights", shape=3))
    lifetime = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
    pm.Censored("y", lifetime, lower=None, upper=1.5, observed=rng.weibull(1.5, 800).clip(0, 1.5))


def stochastic_volatility(rng: np.random.Generator) -> None:
    step, start = pm.Exponential("step", 10), pm.Normal.dist(0, 1)
    volatility = pm.GaussianRandomWalk("volatility", sigma=step, init_dist=start, shape=2500)
    tails = pm.Exponential("tails", 0.1)
    pm.StudentT("y", nu=tails, lam=pt.exp(-2 * volatility), observed=rng.standard_t(5, 2500))


def gaussian_process(rng: np.random.Generator) -> None:
    x = np.sort(rng.uniform(0, 10, 150))[:, None]
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
    y = np.sin(x[:, 0]) + 0.2 * rng.normal(size=150)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, sigma=pm.HalfNormal("noise"))


def hidden_markov(rng: np.random.Generator) -> None:
    moves = pt.log(pm.Dirichlet("moves", np.ones((3, 3)) + 4 * np.eye(3)))
    means = pm.Normal("means", np.array([-2.0, 0, 2]))
    emissions = pm.logp(pm.Normal.dist(means, pm.HalfNormal("noise")), rng.normal(0, 2, (500, 1)))
    forward, _ = pytensor.scan(
        lambda emission, before, moves: pt.logsumexp(before[:, None] + moves, axis=0) + emission,
        sequences=emissions[1:],
        outputs_info=emissions[0],
        non_sequences=moves,
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))


def predator_and_prey(rng: np.random.Generator) -> None:
    def slope(z: pt.TensorVariable, r: pt.TensorVariable) -> pt.TensorVariable:
        return pt.stack([z[0] * (r[0] - r[1] * z[1]), z[1] * (r[2] * z[0] - r[3])])

    def midpoint(z: pt.TensorVariable, r: pt.TensorVariable) -> pt.TensorVariable:
        return z + 0.02 * slope(z + 0.01 * slope(z, r), r)

    rates, start = pm.LogNormal("rates", 0, 0.3, shape=4), pm.LogNormal("start", 0, 0.3, shape=2)
    path, _ = pytensor.scan(midpoint, outputs_info=start, non_sequences=rates, n_steps=500)
    noise = pm.HalfNormal("noise")
    pm.LogNormal("y", pt.log(path[9::10]), noise, observed=rng.lognormal(0, 0.3, (50, 2)))


MODELS = (
    varying_slopes,
    sparse_logistic,
    correlated_effects,
    mixture,
    counts_with_zeros,
    censored_survival,
    stochastic_volatility,
    gaussian_process,
    hidden_markov,
    predator_and_prey,
)

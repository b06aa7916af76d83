"""PyMC's ways to fit a model, on one whose posterior is known."""

import os
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytest

import kroton.pytensor
from kroton.errors import ArgumentError, UnsupportedError
from kroton.pytensor import _loading

DATA = np.random.default_rng(0).normal([1.0, -2.0], 1.0, (24, 2))
MEAN, DEVIATION = DATA.sum(0) / 25, 0.2  # Under a standard normal prior.


@pytest.fixture
def model():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        mean = pm.Normal("mean", dims="side")
        pm.Deterministic("gap", mean[0] - mean[1])
        pm.Exponential("unrelated", 2.0, shape=3)
        pm.Normal("y", mean, observed=pm.Data("data", DATA))
        yield model


def check_posterior(trace):
    draws = trace.posterior["mean"]
    assert list(draws.coords["side"]) == ["left", "right"]
    np.testing.assert_allclose(draws.mean(("chain", "draw")), MEAN, atol=0.05)
    np.testing.assert_allclose(draws.std(("chain", "draw")), DEVIATION, rtol=0.2)
    np.testing.assert_allclose(trace.posterior["gap"], draws[..., 0] - draws[..., 1])
    np.testing.assert_allclose(trace.posterior["unrelated"].mean(), 0.5, rtol=0.2)


def test_pm_sample_and_the_predictive_samplers(model):
    options = {"random_seed": 0, "compile_kwargs": {"mode": "KROTON"}}
    trace = pm.sample(300, tune=200, chains=2, cores=2, progressbar=False, **options)
    check_posterior(trace)
    after = pm.sample_posterior_predictive(trace, progressbar=False, **options)
    np.testing.assert_allclose(after.posterior_predictive["y"].mean(axis=(0, 1, 2)), MEAN, atol=0.1)
    before = pm.sample_prior_predictive(**options)
    np.testing.assert_allclose(before.prior_predictive["y"].std(), 2**0.5, rtol=0.1)


def test_our_sample_does_not_depend_on_the_cores(model):
    one, two = (
        kroton.pytensor.sample(draws=500, chains=2, cores=n, random_seed=0, progressbar=n == 1)
        for n in (1, 2)
    )
    check_posterior(two)
    assert one.posterior.to_dataset().equals(two.posterior.to_dataset())
    assert not np.array_equal(*two.posterior["gap"])
    assert set(two.posterior) == {"mean", "gap", "unrelated"}
    assert set(two.children) == {"posterior", "sample_stats", "constant_data", "observed_data"}
    assert two.sample_stats["diverging"].shape == (2, 500)


def test_our_sample_starts_near_the_values_that_it_is_given():
    with pm.Model():
        peaks = np.array([-50.0, 50.0])
        for name, start in (("given", None), ("declared", -50.0), ("replaced", 50.0)):
            pm.NormalMixture(name, [0.5, 0.5], peaks, 1.0, initval=start)
        starts = {"given": 50.0, "replaced": -50.0}
        trace = kroton.pytensor.sample(draws=50, tune=50, chains=2, initvals=starts, random_seed=0)
    means = [trace.posterior[name].mean() for name in ("given", "declared", "replaced")]
    np.testing.assert_allclose(means, [50, -50, -50], atol=1)


def test_our_sample_refuses_what_it_cannot_do(model):
    with pytest.raises(ArgumentError, match="absent"):
        kroton.pytensor.sample(var_names=["absent"])
    pm.Poisson("count", 3)
    with pytest.raises(ArgumentError, match=r"discrete variables \['count'\]"):
        kroton.pytensor.sample(model)


def test_optimisers_under_the_default_mode(model):
    with pytensor.config.change_flags(mode=kroton.pytensor.KROTON):
        np.testing.assert_allclose(pm.find_MAP(progressbar=False)["mean"], MEAN, atol=1e-4)
        fit = pm.fit(
            3000, obj_optimizer=pm.adam(learning_rate=0.01), progressbar=False, random_seed=0
        )
        np.testing.assert_allclose(fit.mean.eval()[:2], MEAN, atol=0.15)


def test_an_invalid_parameter_has_no_density():
    with pm.Model() as model:
        r = pm.Flat("r")
        pm.MvNormal("y", 0, np.eye(2) + r * np.eye(2)[::-1], observed=DATA)
        pm.Normal("z", 0, r, observed=DATA)
    density = model.compile_logp(mode="KROTON")
    assert [density({"r": r}) == -np.inf for r in (-0.5, 0.5, 2.0)] == [True, False, True]


def test_the_flags_choose_the_default_mode():
    code = (
        "import kroton.pytensor, pytensor; x = pytensor.tensor.scalar();"
        "print(x.dtype, type(pytensor.function([x], x + 1).maker.linker).__name__)"
    )
    flags = os.environ | {"PYTENSOR_FLAGS": "mode=KROTON,floatX=float32"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=flags, text=True)
    assert printed == "float32 KrotonLinker\n"


def test_an_untested_version_that_breaks_is_named(monkeypatch):
    monkeypatch.setattr(_loading, "version", lambda library: "9.0.1")
    with (
        pytest.raises(UnsupportedError, match=r"not tested with pytensor 9\.0\.1"),
        _loading.blaming_versions("pytensor"),
    ):
        raise ImportError("no such op")

"""PyMC3 3.8, from PyPI, under the launcher."""

import importlib.util
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("pymc3"), reason="needs PyMC3 3.8")

# Both priors are conjugate, so the posterior is known: a normal and a beta.
SCRIPT = """
import numpy as np, pymc3 as pm
data = np.random.RandomState(0).normal(2, size=49)
if __name__ == "__main__":
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=data)
        pm.Binomial("wins", 26, pm.Beta("p", 2, 2), observed=19)
        trace = pm.sample(500, tune=300, chains=2, cores=2, random_seed=[1, 2], progressbar=False)
        peak = pm.find_MAP(progressbar=False)
    assert trace.get_sampler_stats("tree_size").size == 1000
    found = [trace["mu"].mean(), trace["mu"].std(), trace["p"].mean(), trace["p"].std()]
    known = [data.sum() / 50, 50**-0.5, 0.7, (0.7 * 0.3 / 31) ** 0.5]
    np.testing.assert_allclose(found, known, atol=0.025)
    np.testing.assert_allclose(peak["mu"], known[0], atol=1e-3)
"""


def test_nuts_recovers_a_known_posterior(tmp_path):
    (tmp_path / "sample.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "kroton", "run", "sample.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr

"""Predict votes in the American election of 1996 with a hierarchical model in PyMC.

The model is plain PyMC, and `kroton.pytensor.sample` fits it. Each level of education has its own
intercept and its own slope on the respondent's politics, and the levels share a prior.
"""

import _common as common
import numpy as np
import pymc as pm
from scipy.special import expit
from statsmodels.datasets import anes96

import kroton.pytensor

HELD_OUT = 200  # Respondents.
LEVELS = ["8 grades", "some school", "high school", "some college", "college", "master's", "PhD"]


def main():
    options = common.parser(__doc__, picture="elections.png").parse_args()
    survey = anes96.load().data.sample(frac=1, random_state=0)
    level = survey["educ"].to_numpy(int) - 1
    politics, for_dole = survey["selfLR"].to_numpy() - 4, survey["vote"].to_numpy(int)
    known, new = slice(HELD_OUT, None), slice(HELD_OUT)

    with pm.Model(coords={"term": ["intercept", "slope"], "level": LEVELS}):
        centre, spread = (
            pm.Normal("centre", 0, 2, dims="term"),
            pm.HalfNormal("spread", dims="term"),
        )
        offsets = pm.Normal("offsets", dims=("level", "term"))
        terms = pm.Deterministic("terms", centre + spread * offsets, dims=("level", "term"))
        odds = terms[level[known], 0] + terms[level[known], 1] * politics[known]
        pm.Bernoulli("vote", logit_p=odds, observed=for_dole[known])
        trace = kroton.pytensor.sample(
            draws=100 if options.quick else 1000, random_seed=0, target_accept=0.95
        )

    draws = trace.posterior["terms"].to_numpy().reshape(-1, len(LEVELS), 2)
    grid = np.linspace(-3, 3, 61)
    figure, panels = common.figure(1, 3, size=(9, 3))
    for axes, i in zip(panels, (1, 2, 5), strict=True):
        curves = expit(draws[:, i, :1] + draws[:, i, 1:] * grid)
        axes.fill_between(grid, *np.quantile(curves, [0.05, 0.95], axis=0), alpha=0.25)
        axes.plot(grid, curves.mean(0))
        groups = survey[level == i].groupby("selfLR")["vote"]
        axes.scatter(groups.mean().index - 4, groups.mean(), groups.size(), "black")
        axes.set(title=LEVELS[i], xlabel="liberal to conservative")
    panels[0].set_ylabel("share for Dole")
    common.save(figure, options.picture)

    chances = expit(draws[:, level[new], 0] + draws[:, level[new], 1] * politics[new]).mean(0)
    accuracy = np.mean((chances > 0.5) == for_dole[new])
    common.report("Held-out accuracy", accuracy, "all for Clinton", 1 - for_dole[new].mean())


if __name__ == "__main__":
    main()

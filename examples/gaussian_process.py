"""Forecast ten years of carbon dioxide at Mauna Loa with a Gaussian process.

The covariance is written for one pair of dates, and `vmap` makes the matrix of it. L-BFGS finds its
hyper-parameters by maximising the marginal likelihood, through the Cholesky factor's gradient.
"""

import _common as common
import numpy as np
from statsmodels.datasets import co2

import kroton as kt

HELD_OUT = 120  # Months.
FIRST_GUESSES = {  # Sizes are in parts per million, and lengths in years.
    "trend size": 50.0,
    "trend length": 50.0,
    "season size": 2.0,
    "season shape": 1.0,
    "season drift": 100.0,
    "anomaly size": 0.5,
    "anomaly length": 1.0,
    "noise": 0.2,
}


def covariance(p, s, t):
    """A smooth trend, a yearly cycle that changes slowly, and shorter departures from both."""
    gap = s - t
    trend = kt.exp(-0.5 * (gap / p["trend length"]) ** 2)
    phase = kt.sin(np.pi * gap) / p["season shape"]
    season = kt.exp(-2 * phase**2 - 0.5 * (gap / p["season drift"]) ** 2)
    anomaly = kt.exp(-abs(gap) / p["anomaly length"])
    parts = {"trend": trend, "season": season, "anomaly": anomaly}
    return sum(p[f"{name} size"] ** 2 * part for name, part in parts.items())


def gaussian_process(p, dates, levels, new_dates):
    """The negative log marginal likelihood, and the mean and deviation of a new measurement."""

    def matrix(rows, columns):
        return kt.vmap(lambda s: kt.vmap(lambda t: covariance(p, s, t))(columns))(rows)

    noise, centre = p["noise"] ** 2, levels.mean()
    factor = kt.linalg.cholesky(matrix(dates, dates) + (noise + 1e-6) * np.eye(len(dates)))
    white = kt.linalg.solve_triangular(factor, levels - centre, lower=True)
    loss = 0.5 * (white @ white) + kt.log(kt.diagonal(factor)).sum()
    cross = kt.linalg.solve_triangular(factor, matrix(dates, new_dates), lower=True)
    prior = kt.vmap(lambda t: covariance(p, t, t))(new_dates)
    return loss, centre + white @ cross, kt.sqrt(prior + noise - (cross**2).sum(0))


def main():
    options = common.parser(__doc__, picture="gaussian_process.png").parse_args()
    monthly = co2.load().data["co2"].resample("MS").mean().dropna()
    monthly = monthly[-(HELD_OUT + 150) :] if options.quick else monthly
    dates = np.asarray(monthly.index.year + (monthly.index.month - 0.5) / 12)
    known, future = np.split(monthly.to_numpy(), [-HELD_OUT])

    logs = {name: kt.shared(np.log(value), name) for name, value in FIRST_GUESSES.items()}
    p = {name: kt.exp(log) for name, log in logs.items()}
    loss, mean, deviation = gaussian_process(p, dates[:-HELD_OUT], known, dates[-HELD_OUT:])
    bounds = [(np.log(value / 100), np.log(value * 100)) for value in FIRST_GUESSES.values()]
    result = kt.optim.minimize(loss, logs.values(), bounds=bounds)
    mean, deviation, found = kt.function([], [mean, deviation, p])()
    print(f"after {result.nit} iterations:", ", ".join(f"{k} {v:.3g}" for k, v in found.items()))
    print(f"{np.mean(abs(future - mean) < 2 * deviation):.0%} of the months lie in the 95% band")

    figure, axes = common.figure(size=(8, 4))
    ahead = dates[-HELD_OUT:]
    axes.plot(dates[:-HELD_OUT], known, ".", color="black", markersize=2, label="fitted on")
    axes.plot(ahead, future, ".", color="tab:red", markersize=3, label="held out")
    axes.plot(ahead, mean, linewidth=1, label="forecast, with its 95% band")
    axes.fill_between(ahead, mean - 2 * deviation, mean + 2 * deviation, alpha=0.25)
    axes.set(xlabel="year", ylabel="CO₂ (ppm)")
    axes.legend()
    common.save(figure, options.picture)

    repeated = np.resize(known[-12:], HELD_OUT)
    error, baseline = (np.sqrt(np.mean((guess - future) ** 2)) for guess in (mean, repeated))
    common.report("RMS error in ppm", error, "the last year repeated", baseline)


if __name__ == "__main__":
    main()

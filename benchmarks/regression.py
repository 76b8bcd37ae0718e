"""Coverage and proper scores of the regression calibrators on generated problems.

In each problem the regressor reports a mean and a deviation that varies by row, and is wrong about
the noise in a known way. Every seed draws new calibration and test rows.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from calib_bnn import regression

# The true distribution of the target, given the reported mean and deviation.
PROBLEMS: dict[str, Callable[[np.ndarray, np.ndarray], Any]] = {
    "skewed": lambda mean, std: stats.gamma(2, mean - 3 * std, 1.5 * std),
    "very skewed": lambda mean, std: stats.lognorm(1, mean - std, std),
    "heavy tails": lambda mean, std: stats.t(3, mean, std),
    "bias by mean": lambda mean, std: stats.norm(mean + np.sin(1.5 * mean), std),
    "spread by mean": lambda mean, std: stats.norm(mean, std * np.exp(mean / 2)),
    "skewed, both by mean": lambda mean, std: stats.gamma(
        2, mean + np.sin(mean) - std, std * np.exp(0.3 * mean)
    ),
}
METRICS = (regression.interval_coverage, regression.log_loss, regression.crps)


def draw_rows(problem: str, n_rows: int, rng: np.random.Generator) -> tuple[Any, Any, Any]:
    """The reported moments, the targets, and their true distribution."""
    mean, std = rng.uniform(-3, 3, n_rows), rng.uniform(0.5, 1.5, n_rows)
    truth = PROBLEMS[problem](mean, std)
    return np.column_stack([mean, std]), truth.rvs(random_state=rng), truth


def run(problem: str, n_rows: int, n_test_rows: int, seed: int) -> dict[str, list[float]]:
    rng = np.random.default_rng(seed)
    X, y, _ = draw_rows(problem, n_rows, rng)
    X_test, y_test, truth = draw_rows(problem, n_test_rows, rng)
    forecasts = {"uncalibrated": X_test}
    for calibrator in (
        regression.VarianceScaling(),
        regression.QuantileCalibrator(),
        regression.GPBetaCalibrator(random_state=seed),
    ):
        forecasts[type(calibrator).__name__] = calibrator.fit(X, y).predict_distribution(X_test)
    forecasts["truth"] = truth
    return {name: [metric(y_test, each) for metric in METRICS] for name, each in forecasts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000, help="calibration rows")
    parser.add_argument("--test-rows", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    options = parser.parse_args()
    for problem in options.problems:
        runs = [run(problem, options.rows, options.test_rows, s) for s in range(options.seeds)]
        print(f"\n{problem:<22}90% coverage (range)   log loss    CRPS")
        for name in runs[0]:
            coverage, log_loss, crps = np.transpose([each[name] for each in runs])
            print(
                f"  {name:<20}{coverage.mean():.1%} ({coverage.min():.1%}-{coverage.max():.1%})"
                f"{log_loss.mean():12.3f}{crps.mean():8.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()

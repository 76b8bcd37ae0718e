"""The size and power of the calibration tests, and the coverage of the intervals, by simulation.

Labels are drawn from known probabilities. The calibrated model reports those, and the
over-confident one multiplies their logits by 1.5. Every figure is a percentage of the trials.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from calib_bnn import metrics
from calib_bnn.datasets import make_scores

OVERCONFIDENCE = 1.5
LEVEL = 0.05

TESTS: dict[str, Callable[..., Any]] = {
    "consistency": metrics.consistency_test,
    "skce": metrics.skce_test,
    "skce-block": partial(metrics.skce_test, estimator="block"),
    "spiegelhalter": lambda y, proba, **_: metrics.spiegelhalter_test(y, proba),
}


def draw_models(n_rows: int, n_classes: int, seed: int) -> tuple[np.ndarray, ...]:
    """Labels, the calibrated probabilities and the over-confident ones."""
    _, y, true_proba = make_scores(n_rows, n_classes=n_classes, random_state=seed)
    return y, true_proba, softmax(OVERCONFIDENCE * np.log(true_proba), axis=1)


def rejection_rate(
    test: str, overconfident: bool, n_classes: int, n_rows: int, n_trials: int, n_resamples: int
) -> float:
    rejections = 0
    for seed in range(n_trials):
        y, *models = draw_models(n_rows, n_classes, seed)
        result = TESTS[test](
            y, models[overconfident], n_resamples=n_resamples, random_state=n_trials + seed
        )
        rejections += result.pvalue <= LEVEL
    return rejections / n_trials


def population_values(n_classes: int) -> dict[str, float]:
    """What the intervals aim at, from the true probabilities of many rows and no labels."""
    _, truth, model = draw_models(500_000, n_classes, seed=2**31)
    chances = truth[np.arange(len(truth)), model.argmax(axis=1)]
    return {
        "paired-log-loss": float((truth * np.log(truth / model)).sum(axis=1).mean()),
        # The model is over-confident in every row, so no gaps cancel within a bin.
        "ece": float((model.max(axis=1) - chances).mean()),
    }


def coverage(interval: str, n_classes: int, n_rows: int, n_trials: int, n_resamples: int) -> float:
    target = population_values(n_classes)[interval]
    hits = 0
    for seed in range(n_trials):
        y, calibrated, overconfident = draw_models(n_rows, n_classes, seed)
        options = {"n_resamples": n_resamples, "random_state": n_trials + seed}
        if interval == "ece":
            result = metrics.bootstrap_interval(y, overconfident, **options)
        else:
            result = metrics.compare_predictions(y, overconfident, calibrated, **options)
        hits += result.low <= target <= result.high
    return hits / n_trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*TESTS, "paired-log-loss", "ece"]
    parser.add_argument("--only", nargs="+", choices=choices, default=choices)
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 10])
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--trials", type=int, default=1000, help="a fifth as many for power")
    parser.add_argument("--resamples", type=int, default=199)
    options = parser.parse_args()
    rows, trials, resamples = options.rows, options.trials, options.resamples
    for name in options.only:
        for n_classes in options.classes:
            if name in TESTS:
                size = rejection_rate(name, False, n_classes, rows, trials, resamples)
                power = rejection_rate(name, True, n_classes, rows, max(trials // 5, 1), resamples)
                figures = f"size {size:.1%}  power {power:.1%}"
            else:
                figures = f"coverage {coverage(name, n_classes, rows, trials, resamples):.1%}"
            print(f"{name:<16}{n_classes:>4} classes  {figures}", flush=True)


if __name__ == "__main__":
    main()

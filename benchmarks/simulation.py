"""The size and power of the calibration tests, and the coverage of the intervals, by simulation.

Labels are drawn from known probabilities. The calibrated model reports those, and the
over-confident one multiplies their logits by 1.5. Every figure is a percentage of the trials.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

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


class Setting(NamedTuple):
    n_classes: int
    n_rows: int
    n_trials: int
    n_resamples: int
    accuracy: float = 0.8

    def draw(self, seed: int) -> tuple[np.ndarray, ...]:
        """Labels, the calibrated probabilities and the over-confident ones."""
        _, y, truth = make_scores(
            self.n_rows, n_classes=self.n_classes, accuracy=self.accuracy, random_state=seed
        )
        return y, truth, softmax(OVERCONFIDENCE * np.log(truth), axis=1)

    def resampling(self, seed: int) -> dict[str, int]:
        return {"n_resamples": self.n_resamples, "random_state": self.n_trials + seed}


def rejection_rate(test: str, setting: Setting, *, overconfident: bool) -> float:
    rejections = 0
    for seed in range(setting.n_trials):
        y, *models = setting.draw(seed)
        result = TESTS[test](y, models[overconfident], **setting.resampling(seed))
        rejections += result.pvalue <= LEVEL
    return rejections / setting.n_trials


def population_values(setting: Setting) -> dict[str, float]:
    """What the intervals aim at, from the true probabilities of many rows and no labels."""
    _, truth, model = setting._replace(n_rows=500_000).draw(seed=2**31)
    chances = truth[np.arange(len(truth)), model.argmax(axis=1)]
    return {
        "paired-log-loss": float((truth * np.log(truth / model)).sum(axis=1).mean()),
        # The model is over-confident in every row, so no gaps cancel within a bin.
        "ece": float((model.max(axis=1) - chances).mean()),
    }


def coverage(interval: str, setting: Setting) -> float:
    target = population_values(setting)[interval]
    hits = 0
    for seed in range(setting.n_trials):
        y, calibrated, overconfident = setting.draw(seed)
        options = setting.resampling(seed)
        if interval == "ece":
            result = metrics.bootstrap_interval(y, overconfident, **options)
        else:
            result = metrics.compare_predictions(y, overconfident, calibrated, **options)
        hits += result.low <= target <= result.high
    return hits / setting.n_trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*TESTS, "paired-log-loss", "ece"]
    parser.add_argument("--only", nargs="+", choices=choices, default=choices)
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 10])
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--trials", type=int, default=1000, help="a fifth as many for power")
    parser.add_argument("--resamples", type=int, default=199)
    parser.add_argument("--accuracy", type=float, default=0.8, help="of the calibrated model")
    args = parser.parse_args()
    for name, n_classes in product(args.only, args.classes):
        setting = Setting(n_classes, args.rows, args.trials, args.resamples, args.accuracy)
        if name in TESTS:
            size = rejection_rate(name, setting, overconfident=False)
            fewer = setting._replace(n_trials=max(args.trials // 5, 1))
            figures = (
                f"size {size:.1%}  power {rejection_rate(name, fewer, overconfident=True):.1%}"
            )
        else:
            figures = f"coverage {coverage(name, setting):.1%}"
        print(f"{name:<16}{n_classes:>4} classes  {figures}", flush=True)


if __name__ == "__main__":
    main()

"""Distance to the true probabilities on the toy problems, as the calibration set grows.

The distance is the mean total variation on fresh rows, in percent, averaged over the seeds.
``coverage`` is instead the percentage of true probabilities inside the 90% intervals.
"""

import argparse
from typing import Any

import numpy as np

import calib_bnn
from calib_bnn.datasets import DISTORTIONS, make_scores

_TEST_ROWS = 5000


def distance(model: Any, scores: np.ndarray, truth: np.ndarray) -> float:
    return np.abs(model.predict_proba(scores) - truth).sum(axis=1).mean() / 2


def coverage(model: Any, scores: np.ndarray, truth: np.ndarray) -> float:
    lower, upper = model.predict_interval(scores, level=0.9)
    return np.mean((lower <= truth) & (truth <= upper))


FIGURES = {"distance": distance, "coverage": coverage}


def measure(name: str, figure: str, n_rows: int, n_seeds: int, **problem: Any) -> float:
    test_scores, _, truth = make_scores(_TEST_ROWS, random_state=0, **problem)
    values = []
    for seed in range(1, n_seeds + 1):
        model = getattr(calib_bnn, name)()
        if "random_state" in model.get_params():
            model.set_params(random_state=seed)
        scores, y, _ = make_scores(n_rows, random_state=seed, **problem)
        values.append(FIGURES[figure](model.fit(scores, y), test_scores, truth))
    return 100 * float(np.mean(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = calib_bnn.nonparametric.__all__
    parser.add_argument("methods", nargs="*", default=default, help="names of calibrators")
    parser.add_argument("--rows", nargs="+", type=int, default=[300, 3000, 30_000])
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 3])
    parser.add_argument("--distortions", nargs="+", choices=DISTORTIONS, default=DISTORTIONS[1:])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--figure", choices=FIGURES, default="distance")
    options = parser.parse_args()
    for name in options.methods:
        calibrator = getattr(calib_bnn, name, None)
        if not hasattr(calibrator, "predict_proba"):
            parser.error(f"calib_bnn has no calibrator named {name!r}")
        if options.figure == "coverage" and not hasattr(calibrator(), "predict_interval"):
            parser.error(f"{name} has no intervals; name only calibrators that do")

    for n_classes in options.classes:
        for distortion in options.distortions:
            title = f"{n_classes} classes, {distortion}"
            print(f"\n{title:<30}" + "".join(f"{n_rows:>9,}" for n_rows in options.rows))
            problem = {"n_classes": n_classes, "distortion": distortion}
            for name in options.methods:
                row = [
                    measure(name, options.figure, n_rows, options.seeds, **problem)
                    for n_rows in options.rows
                ]
                print(f"  {name:<28}" + "".join(f"{value:9.2f}" for value in row), flush=True)


if __name__ == "__main__":
    main()

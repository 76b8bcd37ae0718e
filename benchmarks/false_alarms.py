"""How often the report fails a fitted calibrator on new rows, with and without drift.

Each trial fits Platt scaling to simulated loans, and judges it on others, by region.
"""

import argparse
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.loans import REGIONS, draw_loans
from calib_bnn import PlattScaling
from calib_bnn.metrics import bootstrap_interval, compare_predictions
from calib_bnn.report import calibration_report

# The rows fitted, the new rows, and their drift in log-odds.
DESIGNS = {
    "no drift": (5000, 5000, {}),
    "no drift, a rough fit": (1000, 20_000, {}),
    "0.3 everywhere": (5000, 5000, dict.fromkeys(REGIONS, 0.3)),
    "0.6 in one region": (5000, 5000, {"south": 0.6}),
}


def hurried(bootstrap: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *rows, **options: bootstrap(*rows, **options | {"n_resamples": 2})


# Resampling is nearly all of a report's time. No check reads the intervals, and the noise floor
# gets the 199 draws that the report itself takes from 20,000 rows.
@patch.multiple(
    "calib_bnn.report._evidence",
    bootstrap_interval=hurried(bootstrap_interval),
    compare_predictions=hurried(compare_predictions),
    count_resamples=lambda _: 199,
)
def checks(n_fitted: int, n_new: int, drift: dict[str, float], seed: int) -> set[str]:
    rng = np.random.default_rng(seed)
    old, new = draw_loans(n_fitted, {}, rng), draw_loans(n_new, drift, rng)
    fitted = PlattScaling().fit(old.score, old.default)
    report = calibration_report(new.score, new.default, fitted, refit=False, by=new.region)
    return set(report.to_dict()["checks"].values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    print(f"{'':<26}rows fitted  new rows  failed  failed or borderline")
    for name, (n_fitted, n_new, drift) in DESIGNS.items():
        found = [checks(n_fitted, n_new, drift, seed) for seed in range(trials)]
        failed = np.mean(["failed" in each for each in found])
        either = np.mean([each != {"passed"} for each in found])
        print(f"{name:<26}{n_fitted:>11,}{n_new:>10,}{failed:>8.0%}{either:>22.0%}", flush=True)


if __name__ == "__main__":
    main()

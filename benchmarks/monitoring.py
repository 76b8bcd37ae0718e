"""How often the monitor and the shift check cry wolf, and how soon they find real changes.

The monitor gets 200 simulated rows a day. With ``--data``, the check also runs on real scores.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from benchmarks.score_sets import read_score_sets
from calib_bnn import SplineCalibrator, VectorScaling
from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.monitoring import CalibrationMonitor, check_shift

DAY, YEAR, CALM, LONGEST_WAIT = 200, 365, 180, 60
N_SEGMENTS = 4

QUIET_YEARS: dict[str, dict[str, Any]] = {
    "calibrated": {},
    "shift of +0.2, the tolerance": {"shift": 0.2},
    "shift of -0.2": {"shift": -0.2},
    "shift of +0.2, rare events": {"shift": 0.2, "centre": -5.0},
    "shift of +0.2, 4 segments": {"shift": 0.2, "has_segments": True},
    "shift of +0.2, each row 10 times": {"shift": 0.2, "copies": 10},
    "shift of +0.2, one of 5 classes": {"shift": 0.2, "n_classes": 5},
}
CHANGES: dict[str, dict[str, Any]] = {
    "shift of +0.7": {"shift": 0.7},
    "shift of -0.7": {"shift": -0.7},
    "shift of +0.7, one of 5 classes": {"shift": 0.7, "n_classes": 5},
    "shift of -0.7, one of 5 classes": {"shift": -0.7, "n_classes": 5},
    "shift of +0.7, one of 10 classes": {"shift": 0.7, "n_classes": 10},
    "shift of +0.7, one of 4 segments": {"shift": 0.7, "has_segments": True, "is_local": True},
    "shift of +0.7, rare events": {"shift": 0.7, "centre": -5.0},
    "temperature of 1.5": {"temperature": 1.5, "centre": 0.0},
    "temperature of 1.5, 5 classes": {"temperature": 1.5, "n_classes": 5},
}
# The classes, how far apart their inputs lie, and the rows of the reference and of the new sample.
SAMPLES = [
    (2, 1.4, 2000, 2000),
    (2, 1.4, 3000, 30),
    (10, 2.5, 2000, 2000),
    (10, 2.5, 100, 3000),
    (100, 3.5, 2000, 2000),
]


def alarm_day(
    rng: np.random.Generator,
    n_days: int,
    start: int = 0,
    *,
    shift: float = 0.0,
    temperature: float = 1.0,
    n_classes: int = 2,
    centre: float = -1.0,
    copies: int = 1,
    has_segments: bool = False,
    is_local: bool = False,
) -> float:
    """Counted from 1 at the start of the change. One batch gives what daily ones would."""
    n_rows = n_days * DAY // copies
    logits = rng.normal(0, 1.5, (n_rows, n_classes))
    if n_classes == 2:
        logits = np.column_stack([np.zeros(n_rows), logits[:, 1] + centre])
    segments = rng.integers(N_SEGMENTS, size=n_rows)
    moved = (np.arange(n_rows) * copies >= start * DAY) & ((segments == 0) | (not is_local))
    truth = logits.copy()
    truth[moved] = logits[moved] / temperature + shift * (np.arange(n_classes) == 1)
    y, rows = (
        (truth + rng.gumbel(size=truth.shape)).argmax(axis=1),
        np.arange(n_rows).repeat(copies),
    )
    monitor = CalibrationMonitor().update(
        y[rows], softmax(logits, axis=1)[rows], segments=segments[rows] if has_segments else None
    )
    return np.inf if monitor.alarm_row_ is None else monitor.alarm_row_ // DAY - start + 1


def judge_monitor(trials: int, rng: np.random.Generator) -> None:
    print(f"{'Monitor':<36}years with an alarm, of {trials}")
    for name, design in QUIET_YEARS.items():
        days = [alarm_day(rng, YEAR, **design) for _ in range(trials)]
        print(f"{name:<36}{np.isfinite(days).mean():>7.1%}", flush=True)
    print(f"\n{'Median days to the alarm':<36}from day 1  after {CALM} calm days")
    for name, design in CHANGES.items():
        first, later = (
            np.median(
                [alarm_day(rng, start + LONGEST_WAIT, start, **design) for _ in range(trials // 4)]
            )
            for start in (0, CALM)
        )
        print(f"{name:<36}{first:>10g}{later:>21g}", flush=True)


def draw_proba(
    rng: np.random.Generator, gap: float, n_rows: int, rates: np.ndarray, noise: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Of Gaussian classes: calibrated under equal rates and a noise of 1. With their labels."""
    y = rng.choice(len(rates), n_rows, p=rates)
    inputs = rng.normal(gap * (y[:, None] == np.arange(len(rates))), noise)
    return softmax(gap * inputs, axis=1), y


def shift_figures(
    reference: np.ndarray, same: np.ndarray, moved: np.ndarray, y: np.ndarray, *others: np.ndarray
) -> list[float]:
    """``moved`` has new class rates and the labels ``y``; the ``others`` have changed otherwise."""
    unmoved, shift, *rest = (check_shift(reference, new) for new in (same, moved, *others))
    error = (shift.expected_accuracy or np.nan) - np.mean(moved.argmax(axis=1) == y)
    withheld = [each.expected_accuracy is None for each in (shift, *rest)]
    return [unmoved.pvalue < 0.05, shift.pvalue < 0.05, *withheld, abs(error)]


def print_shift_header(title: str) -> None:
    print(f"\n{title:<30}pvalue < 0.05{'accuracy withheld':>30}{'error of':>18}")
    names = "no shift", "new rates", "new rates", "noisier", "flatter", "accuracy"
    print(" " * 26 + "".join(f"{name:>11}" for name in names))


def print_shift_row(name: str, figures: list[list[float]]) -> None:
    means = np.ma.masked_invalid(figures).mean(axis=0).filled(np.nan)
    print(f"{name:<26}" + "".join(f"{mean:>11.1%}" for mean in means), flush=True)


def judge_shift(trials: int, rng: np.random.Generator) -> None:
    print_shift_header("check_shift: classes, rows")
    for n_classes, gap, n_old, n_new in SAMPLES:
        even, draw, figures = np.full(n_classes, 1 / n_classes), partial(draw_proba, rng, gap), []
        for _ in range(trials if n_classes > 10 else 4 * trials):
            rates = rng.permutation(np.linspace(1, 4, n_classes))
            moved = draw(n_new, rates / rates.sum())
            noisier, flatter = draw(n_new, even, 1.3)[0], flatten(draw(n_new, even)[0])
            samples = draw(n_old, even)[0], draw(n_new, even)[0], *moved, noisier, flatter
            figures.append(shift_figures(*samples))
        print_shift_row(f"{n_classes}, {n_old:,} and {n_new:,}", figures)


def flatten(proba: np.ndarray, temperature: float = 1.3) -> np.ndarray:
    return softmax(np.log(proba.clip(min=1e-300)) / temperature, axis=1)


def judge_real_sets(folder: Path, trials: int, rng: np.random.Generator) -> None:
    """Halves of each set's test rows, of up to 2,000. Noisier log-probabilities get N(0, 1)."""
    print_shift_header("check_shift on real sets")
    for each in read_score_sets(folder):
        y, n_classes = each.test.labels, each.test.labels.max() + 1
        if len(y) < 3000:
            continue
        calibrator = SplineCalibrator() if n_classes == 2 else VectorScaling()
        proba, figures = calibrator.fit(*each.calibration).predict_proba(each.test.scores), []
        for _ in range(trials):
            old, new = np.array_split(rng.permutation(len(y)), 2)
            is_kept = rng.permutation(np.linspace(0.25, 1, n_classes))[y[new]] > rng.random(
                len(new)
            )
            moved, same = new[is_kept][:2000], proba[new[:2000]]
            noisier = softmax(rng.normal(np.log(same.clip(min=1e-300))), axis=1)
            samples = proba[old[:2000]], same, proba[moved], y[moved], noisier, flatten(same)
            figures.append(shift_figures(*samples))
        print_shift_row(each.name, figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--data", type=Path, help="a folder of score sets, for check_shift")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", WeakEvidenceWarning)  # Some samples are meant to be thin.
    judge_monitor(options.trials, rng)
    judge_shift(options.trials // 2, rng)
    if options.data:
        judge_real_sets(options.data, options.trials // 10, rng)


if __name__ == "__main__":
    main()

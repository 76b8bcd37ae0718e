"""A date as the BNN's covariate: its intervals on generators, and its log loss on real streams."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.special import rel_entr, softmax

from benchmarks.figures import log_loss
from calib_bnn import BNNCalibrator
from calib_bnn._inputs.covariates import NamedColumns

HISTORY, ROWS_A_DAY, AHEAD = 730, 20, (0, 1, 30, 365, 3650)
DAYS = np.arange(HISTORY + max(AHEAD))
# Each day's shift of the last class's logit.
SHIFTS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "no drift": lambda rng: np.zeros(len(DAYS)),
    "walk": lambda rng: rng.normal(0, 0.5 / np.sqrt(365), len(DAYS)).cumsum(),
    "late jump": lambda rng: 1.5 * (DAYS >= HISTORY - 7),
    "daily noise": lambda rng: rng.normal(0, 0.5, len(DAYS)),
    "odd last day": lambda rng: 1.5 * (DAYS == HISTORY - 1),
    "odd days": lambda rng: 1.5 * ((DAYS - HISTORY + 1) % 28 == 0),
}


def table(scores: np.ndarray, days: np.ndarray | None) -> NamedColumns:
    columns = {f"score_{i}": column for i, column in enumerate(scores.reshape(len(scores), -1).T)}
    dates = {} if days is None else {"date": np.datetime64("2020-01-01") + days}
    return NamedColumns(columns | dates)


def simulate(name: str, n_classes: int, seed: int) -> np.ndarray:
    """By horizon: the 90% intervals' coverage and width, and the log loss over the truth's."""
    rng = np.random.default_rng(seed)
    shifts = SHIFTS[name](rng)

    def rows(days: np.ndarray) -> tuple[NamedColumns, np.ndarray]:
        logits = rng.normal(size=(len(days), n_classes))
        return table(1.5 * logits, days), logits + np.outer(shifts[days], np.eye(n_classes)[-1])

    X, truth = rows(np.repeat(np.arange(HISTORY), ROWS_A_DAY))
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    model, found = BNNCalibrator(covariates=["date"], random_state=seed).fit(X, labels), []
    for ahead in AHEAD:
        X, truth = rows(np.full(150, HISTORY - 1 + ahead))
        true, (lower, upper) = softmax(truth, axis=1), model.predict_interval(X)
        excess = rel_entr(true, model.predict_proba(X)).sum() / -np.sum(true * np.log(true))
        covered = (lower <= true) & (true <= upper)
        found.append([covered[:, -1].mean(), (upper - lower)[:, -1].mean(), 1 + excess])
    return np.transpose(found)


def forecast(stored: dict[str, np.ndarray], n_classes: int, *, dated: bool) -> np.ndarray:
    """Log loss on the next 100 rows, 600 rows and 30% of the set, after six ever longer fits."""
    labels, losses = stored["labels"].astype(int), []
    X = table(stored["scores"], np.arange(len(labels)) // ROWS_A_DAY if dated else None)
    model = BNNCalibrator(covariates=["date"] * dated, classes=range(n_classes), random_state=0)
    for cut in (np.linspace(0.2, 0.7, 6) * len(labels)).astype(int):
        later = slice(cut, cut + int(0.3 * len(labels)))
        proba = model.fit(X[:cut], labels[:cut]).predict_proba(X[later])
        losses.append([log_loss(labels[later][:n], proba[:n]) for n in (100, 600, None)])
    return np.mean(losses, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of streams, in place of the generators")
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--generators", nargs="+", choices=SHIFTS, default=list(SHIFTS))
    args = parser.parse_args()
    if args.data is None:
        print(f"generator, then coverage, width and log loss over the truth's at days {AHEAD}")
        for name in args.generators:
            runs = [simulate(name, args.classes, seed) for seed in range(args.runs)]
            print(name, *np.mean(runs, axis=0).round(3), flush=True)
        return
    print("set, log loss with the date over that without: next 100 rows, 600 rows, 30% of the set")
    for name, about in json.loads((args.data / "index.json").read_text()).items():
        stored = dict(np.load(args.data / f"{name}.npz"))
        dated, plain = (forecast(stored, about["classes"], dated=one) for one in (True, False))
        print(name, *(dated / plain).round(3), sep=", ", flush=True)


if __name__ == "__main__":
    main()

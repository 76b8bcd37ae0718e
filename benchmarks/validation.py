"""How often the validator's intervals hold the truth, and how often segments are flagged."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from calib_bnn.decisions import net_benefit
from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.metrics import RiskSummary, hosmer_lemeshow_test, risk_summary, segment_table

# The true log-odds, from the forecast's distance to its own mean.
MODELS: dict[str, Callable[[Any], Any]] = {
    "calibrated": lambda x: x,
    "shifted": lambda x: x + 0.4,
    "too extreme": lambda x: 0.7 * x,
    "bent": lambda x: x + 0.3 * np.tanh(x) ** 2 - 0.1,
}
SPREAD = 1.2
POPULATION = SPREAD * ndtri((np.arange(100_000) + 0.5) / 100_000)


class Design(NamedTuple):
    n_rows: int
    rate: float
    kept: float = 1.0  # the share of the rows without an event that are sampled

    def __str__(self) -> str:
        return f"{self.n_rows:,} rows, {self.rate:.0%}" + (", sampled" if self.kept < 1 else "")

    def centre(self, model: str) -> float:
        return brentq(lambda c: expit(c + MODELS[model](POPULATION)).mean() - self.rate, -20, 20)

    def draws(self, model: str, trials: int, drift: float = 0.0) -> Iterator[dict[str, Any]]:
        """Arguments for a metric. The drift is in the first sixth of the rows."""
        generator, centre = np.random.default_rng(0), self.centre(model)
        for _ in range(trials):
            x = generator.normal(0, SPREAD, self.n_rows)
            shifts = drift * (np.arange(self.n_rows) < self.n_rows // 6)
            y = generator.random(self.n_rows) < expit(centre + MODELS[model](x) + shifts)
            # A row that is left out keeps its place, with a weight of 0.
            weights = np.where(y, 1, (generator.random(self.n_rows) < self.kept) / self.kept)
            yield {
                "y_true": y,
                "y_proba": expit(centre + x),
                "sample_weight": weights,
                "weight_type": "sampling",
            }


def true_figures(design: Design, model: str) -> list[float]:
    """The seven figures of the summary, and the net benefit at twice the event rate."""
    x = design.centre(model) + POPULATION
    risk, truth = expit(x), expit(design.centre(model) + MODELS[model](POPULATION))

    def intercept(slope: float) -> float:
        return brentq(lambda a: np.mean(truth - expit(a + slope * x)), -30, 30)

    slope = brentq(lambda b: x @ (truth - expit(intercept(b) + b * x)), 0.2, 3)
    auc = np.average(np.cumsum(1 - truth) / np.sum(1 - truth), weights=truth)
    gaps, cut = np.abs(truth - risk), 2 * design.rate
    benefit = np.mean((risk >= cut) * (truth - (1 - truth) * cut / (1 - cut)))
    ratio = truth.sum() / risk.sum()
    return [ratio, intercept(1), slope, auc, gaps.mean(), *np.quantile(gaps, [0.5, 0.9]), benefit]


def coverage(trials: int, level: float) -> None:
    print(f"{'':<40}", *(f"{name[:9]:>9}" for name in (*RiskSummary._fields, "benefit")))
    for design in (
        Design(1000, 0.2),
        Design(2000, 0.01),
        Design(10_000, 0.01),
        Design(20_000, 0.01, 0.05),
    ):
        for model in MODELS:
            truth, held = np.array(true_figures(design, model)), []
            for rows in design.draws(model, trials):
                _, low, high = np.array(risk_summary(**rows, level=level)).T
                curve = net_benefit(**rows, thresholds=2 * design.rate, level=level)
                low, high = np.append(low, curve.low), np.append(high, curve.high)
                held.append((low - 1e-9 <= truth) & (truth <= high))
            shares = (f"{share:>9.1%}" for share in np.mean(held, axis=0))
            print(f"{f'{design}, {model}':<40}", *shares, flush=True)


def flags(trials: int, level: float) -> None:
    print(f"{'20 calibrated segments':<28}  any flag   covered  error/floor  Hosmer-Lemeshow")
    for design in (
        Design(30_000, 0.08),
        Design(2000, 0.3),
        Design(4000, 0.01),
        Design(40_000, 0.02, 0.05),
    ):
        by, runs = np.arange(design.n_rows) % 20, []
        for rows in design.draws("calibrated", trials):
            table = segment_table(**rows, by=by, level=level)
            runs.append(
                [
                    any(row.flagged for row in table),
                    np.mean([row.low <= row.expected <= row.high for row in table]),
                    sum(row.error for row in table) / sum(row.noise_floor for row in table),
                    hosmer_lemeshow_test(**rows).pvalue < 1 - level,
                ]
            )
        print("{!s:<28}{:>10.1%}{:>10.1%}{:>13.2f}{:>17.1%}".format(design, *np.mean(runs, axis=0)))

    design = Design(30_000, 0.08)
    by = np.arange(design.n_rows) // (design.n_rows // 6)
    for drift in 0.6, -0.6:
        samples = design.draws("calibrated", trials, drift)
        tables = (segment_table(**rows, by=by, level=level) for rows in samples)
        flagged = np.array([[row.flagged for row in table] for table in tables])
        alone = flagged[:, 0] & ~flagged[:, 1:].any(axis=1)
        print(
            f"One of six segments drifts by {drift:+} ({design}): flagged in "
            f"{flagged[:, 0].mean():.1%}, and alone in {alone.mean():.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["coverage", "flags"])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--level", type=float, default=0.95)
    options = parser.parse_args()
    warnings.simplefilter("ignore", WeakEvidenceWarning)
    {"coverage": coverage, "flags": flags}[options.study](options.trials, options.level)


if __name__ == "__main__":
    main()

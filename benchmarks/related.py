"""The level of each test and the coverage of each interval on related rows, and what groups cost.

The forecasts are right in every design, and no option is set but ``groups``.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, ndtr, ndtri
from sklearn.linear_model import LogisticRegression

import calib_bnn as cb
from calib_bnn import metrics
from calib_bnn.decisions import net_benefit
from calib_bnn.exceptions import WeakEvidenceWarning

Generator = np.random.Generator
SPREAD = 1.2
QUANTILES = SPREAD * ndtri((np.arange(100_000) + 0.5) / 100_000)


class Sample(NamedTuple):
    y: Any
    margins: Any
    rivals: Any  # two other models' margins, which are equally good
    sample_weight: Any = None
    groups: Any = None

    def take(self, rows: Any) -> "Sample":
        return Sample(*(None if part is None else part[rows] for part in self))

    def weighing(self) -> dict[str, Any]:
        return {"sample_weight": self.sample_weight, "groups": self.groups}


class Design(NamedTuple):
    n_groups: int
    size: int = 1  # the rows of a group that have scores of their own
    alike: float = 0.0  # the correlation of their luck
    near_copies: int = 1  # of each of those rows, with nearly its score and exactly its label
    centre: float = -1.0
    change: Callable[[Sample, Generator], Sample] = lambda sample, _: sample

    def draw(self, rng: Generator, shift: float = 0.0) -> Sample:
        groups = np.repeat(np.arange(self.n_groups), self.size)
        margins = rng.normal(self.centre, SPREAD, len(groups))
        shared, own = rng.normal(size=self.n_groups)[groups], rng.normal(size=len(groups))
        luck = ndtr(self.alike**0.5 * shared + (1 - self.alike) ** 0.5 * own)
        rivals = margins[:, None] + rng.normal(0, 0.3, (len(groups), 2))
        sample = Sample(luck < expit(margins + shift), margins, rivals)
        if self.size * self.near_copies > 1:
            sample = sample._replace(groups=groups)
            sample = sample.take(np.repeat(np.arange(len(groups)), self.near_copies))
            sample = sample._replace(margins=sample.margins + rng.normal(0, 0.01, len(sample.y)))
        return self.change(sample, rng)


def copied(sample: Sample, rng: Generator) -> Sample:
    return sample.take(np.repeat(np.arange(len(sample.y)), rng.integers(1, 11, len(sample.y))))


def thinned(sample: Sample, rng: Generator) -> Sample:
    sample = sample.take(sample.y | (rng.random(len(sample.y)) < 1 / 25))
    return sample._replace(sample_weight=np.where(sample.y, 1, 25))


def surveyed(sample: Sample, rng: Generator) -> Sample:
    return sample._replace(sample_weight=np.ceil(rng.lognormal(6, 1, len(sample.y))))


def uneven(sample: Sample, rng: Generator) -> Sample:
    return sample._replace(sample_weight=rng.lognormal(0, 2, len(sample.y)))


DESIGNS = {
    "1,000 independent rows": Design(1000),
    "200 patients, 5 visits": Design(200, near_copies=5),
    "the same, 3% events": Design(200, near_copies=5, centre=-4),
    "20 images, 50 pixels": Design(20, 50, 0.2),
    "the same, in 4 near copies": Design(20, 12, 0.2, near_copies=4),
    "5 sites, 200 rows": Design(5, 200, 0.05),
    "200 rows, 1 to 10 copies": Design(200, change=copied),
    "1 non-event in 25": Design(8000, centre=-3.2, change=thinned),
    "whole survey weights": Design(1000, change=surveyed),
    "log-normal weights": Design(1000, change=uneven),
    "50 households, surveyed": Design(50, 20, 0.3, change=surveyed),
}


def pvalues(sample: Sample, seed: int) -> dict[str, float]:
    rows, options = (sample.y, expit(sample.margins)), sample.weighing()
    drawn = options | {"n_resamples": 99, "random_state": seed}
    segments = metrics.segment_table(*rows, sample.rivals.argmax(axis=1), **options)
    return {
        "consistency": metrics.consistency_test(*rows, **drawn).pvalue,
        "SKCE": metrics.skce_test(*rows, **drawn).pvalue,
        "block SKCE": metrics.skce_test(*rows, estimator="block", **drawn).pvalue,
        "Spiegelhalter": metrics.spiegelhalter_test(*rows, **options).pvalue,
        "Hosmer-L.": metrics.hosmer_lemeshow_test(*rows, **options).pvalue,
        "segments": min(segment.pvalue for segment in segments),
        "comparison": metrics.compare_predictions(
            sample.y, *expit(sample.rivals.T), **drawn | {"n_resamples": 399}
        ).pvalue,
    }


def covers(sample: Sample, design: Design, seed: int) -> dict[str, float]:
    rows, options = (sample.y, expit(sample.margins)), sample.weighing()
    margins = design.centre + QUANTILES
    risks = expit(margins)
    summary, cut = metrics.risk_summary(*rows, **options), float(risks.mean())
    benefit = net_benefit(*rows, thresholds=cut, **options)
    loss = metrics.bootstrap_interval(
        *rows, metric="log_loss", n_resamples=399, random_state=seed, **options
    )
    grid = design.centre + np.array([-1.0, 0.0, 1.0, 2.0])
    platt = cb.PlattScaling(posterior="laplace", input_type="logits", random_state=seed)
    ends = platt.fit(sample.margins, sample.y, **options).predict_interval(grid, level=0.95)
    found = {
        "log loss": (loss[1:3], -np.mean(risks * margins + log_expit(-margins))),
        "O/E": (summary.observed_expected[1:], 1),
        "intercept": (summary.intercept[1:], 0),
        "slope": (summary.slope[1:], 1),
        "AUC": (
            summary.auc[1:],
            np.average((1 - risks).cumsum() / np.sum(1 - risks), weights=risks),
        ),
        "ICI": (summary.ici[1:], 0),
        "net benefit": ((benefit.low, benefit.high), np.mean((risks - cut).clip(0)) / (1 - cut)),
        "Platt": ([end[:, 1] for end in ends], expit(grid)),
    }
    return {
        name: np.mean((low <= true) & (true <= high)) for name, ((low, high), true) in found.items()
    }


def tabulate(trial: Callable[[Design, int], dict[str, Any]], trials: int) -> None:
    for index, (name, design) in enumerate(DESIGNS.items()):
        runs = [trial(design, seed) for seed in range(trials)]
        if index == 0:
            print(f"{'':<27}", *(f"{key:>13}" for key in runs[0]))
        shares = np.mean([list(run.values()) for run in runs], axis=0)
        print(f"{name:<27}", *(f"{share:>13.1%}" for share in shares), flush=True)


def rejections(shift: float) -> Callable[[Design, int], dict[str, Any]]:
    def trial(design: Design, seed: int) -> dict[str, Any]:
        found = pvalues(design.draw(np.random.default_rng(seed), shift), seed)
        return {name: pvalue <= 0.05 for name, pvalue in found.items()}

    return trial


def coverage(design: Design, seed: int) -> dict[str, Any]:
    return covers(design.draw(np.random.default_rng(seed)), design, seed)


def growth() -> None:
    """The time for ten times as much, over the time for the first."""
    drawn = {"n_resamples": 99, "random_state": 0}
    tasks: dict[str, Callable[[Sample], Any]] = {
        "BNNCalibrator": lambda s: cb.BNNCalibrator(random_state=0).fit(
            s.margins, s.y, **s.weighing()
        ),
        "PlattScaling": lambda s: cb.PlattScaling().fit(s.margins, s.y, **s.weighing()),
        "wrapper": lambda s: cb.CalibratedClassifier(LogisticRegression(), cb.PlattScaling()).fit(
            s.rivals, s.y, **s.weighing()
        ),
        "consistency_test": lambda s: metrics.consistency_test(
            s.y, expit(s.margins), **s.weighing(), **drawn
        ),
        "bootstrap_interval": lambda s: metrics.bootstrap_interval(
            s.y, expit(s.margins), **s.weighing(), **drawn
        ),
        "risk_summary": lambda s: metrics.risk_summary(s.y, expit(s.margins), **s.weighing()),
    }
    pairs = {
        "rows": (Design(200, 100, 0.1), Design(200, 1000, 0.1)),
        "groups": (Design(4000, 5, 0.1), Design(40_000, 5, 0.1)),
        "copied rows": (Design(4000, change=copied), Design(40_000, change=copied)),
    }

    def least_time(task: Callable[[Sample], Any], design: Design) -> float:
        sample, times = design.draw(np.random.default_rng(0)), []
        for _ in range(4):
            start = time.perf_counter()
            task(sample)
            times.append(time.perf_counter() - start)
        return min(times)

    print(f"{'ten times the':<20}", *(f"{name:>12}" for name in pairs))
    for name, task in tasks.items():
        ratios = (
            least_time(task, large) / least_time(task, small) for small, large in pairs.values()
        )
        print(f"{name:<20}", *(f"{ratio:>12.1f}" for ratio in ratios), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["levels", "power", "coverage", "growth"])
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", WeakEvidenceWarning)
    if options.study == "growth":
        return growth()
    studies = {"levels": rejections(0.0), "power": rejections(0.6), "coverage": coverage}
    tabulate(studies[options.study], options.trials)


if __name__ == "__main__":
    main()

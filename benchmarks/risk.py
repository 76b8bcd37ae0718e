"""How often ``risk_threshold`` breaks its limit, and how much it accepts beside plain scans.

Each trial draws labelled rows from a population, on the whole of which the threshold is then
judged. A plain scan is one fixed sequence of binomial tests, from a start that it is given.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, expit, softmax

from benchmarks.score_sets import read_score_sets
from calib_bnn.decisions import risk_threshold

LEVEL, POPULATION = 0.05, 200_000
STARTS = {"earliest": 0.0, "from 20%": 0.2, "from 30%": 0.3, "from 50%": 0.5}


class Population(NamedTuple):
    confidence: np.ndarray  # falling, and above a half
    risk: np.ndarray  # each row's chance of being wrong

    @classmethod
    def of(cls, confidence: np.ndarray, risk: np.ndarray) -> "Population":
        order = np.argsort(-confidence)
        return cls(confidence[order], risk[order])

    def judge(self, threshold: float) -> tuple[float, float]:
        """The share that it accepts, and their error."""
        n = np.searchsorted(-self.confidence, -threshold, side="right")
        return n / len(self.risk), self.risk[:n].mean() if n else 0.0


def simulated(limit: float) -> Iterator[tuple[str, Population]]:
    rng = np.random.default_rng(0)
    margins, rank = np.abs(rng.normal(size=POPULATION)), rng.random(POPULATION)
    for scale in 3, 4, 5, 6, 8:
        top = expit(scale * margins)
        yield f"calibrated, log-odds of sd {scale}", Population.of(top, 1 - top)
    top, even = expit(6 * margins), 0.51 + 0.49 * rank
    yield "overconfident", Population.of(expit(8 * margins), 1 - expit(5 * margins))
    yield "0.5% of labels flipped", Population.of(top, 0.005 + 0.99 * (1 - top))
    yield "rounded to 0.01", Population.of(top.round(2).clip(min=0.51), 1 - top)
    yield "a quarter is safe", Population.of(even, np.where(rank > 0.75, 0.001, 0.3))
    yield "the surest 1% are 30% wrong", Population.of(top, np.where(margins > 2.58, 0.3, 1 - top))
    yield "just unsafe everywhere", Population.of(even, np.full(POPULATION, 1.01 * limit))


def real(folder: Path) -> Iterator[tuple[str, Population]]:
    for name, _, kind, *parts, _ in read_score_sets(folder):
        scores, labels = map(np.concatenate, zip(*parts, strict=True))
        scores = scores.reshape(len(scores), -1).astype(np.float64)
        if scores.shape[1] == 1:
            scores = np.hstack([0 * scores if kind == "logits" else 1 - scores, scores])
        proba = softmax(scores, axis=1) if kind == "logits" else scores
        # Only the ranks matter, and distinct ones keep a lone column's rows apart.
        ranks = np.unique(proba.max(axis=1), return_inverse=True)[1]
        confidence = 0.51 + 0.49 * ranks / max(ranks.max(), 1)
        yield name, Population.of(confidence, 1.0 * (proba.argmax(axis=1) != labels))


def plain_scan(confidence: np.ndarray, is_wrong: np.ndarray, limit: float, start: float) -> float:
    """The rows are in falling order. It starts no sooner than a test could pass."""
    last = np.flatnonzero(np.append(np.diff(confidence) != 0, True))
    last = last[last + 1 >= max(start * len(confidence), math.log(LEVEL) / math.log1p(-limit))]
    n_passed = np.cumprod(bdtr(is_wrong.cumsum()[last], last + 1, limit) <= LEVEL).sum()
    return confidence[last[n_passed - 1]] if n_passed else math.inf


def measure(population: Population, n: int, limit: float, trials: int) -> np.ndarray:
    """In percent: how often we break the limit, and what we and each plain scan accept."""
    rng, figures = np.random.default_rng(1), []
    for _ in range(trials):
        rows = np.sort(rng.integers(len(population.risk), size=n))
        confidence, is_wrong = population.confidence[rows], rng.random(n) < population.risk[rows]
        # A row that is drawn twice is two observations here, and no copy.
        ours = risk_threshold(
            ~is_wrong, confidence, limit, labels=[False, True], weight_type="counts"
        )
        share, error = population.judge(ours.threshold)
        plain = (plain_scan(confidence, is_wrong, limit, start) for start in STARTS.values())
        figures.append([error > limit, share, *(population.judge(each)[0] for each in plain)])
    return 100 * np.mean(figures, axis=0)


def related(design: str, n: int, limit: float, trials: int) -> tuple[float, float]:
    """In percent: how often anything is accepted where nothing is safe.

    The second figure is for the same rows, taken as independent and of equal weight.
    """
    rng, risk, accepted = np.random.default_rng(2), 1.01 * limit, []
    for _ in range(trials):
        confidence, is_wrong = rng.uniform(0.51, 1, n), rng.random(n) < risk
        if design == "errors undersampled 1 in 10":
            risks = np.where(confidence > 0.7, risk, max(risk, 0.4))
            is_wrong = rng.random(n) < risks / (risks + 10 * (1 - risks))
            options = {"sample_weight": np.where(is_wrong, 10.0, 1.0), "weight_type": "sampling"}
        elif design == "log-normal weights":
            options = {"sample_weight": rng.lognormal(0, 1, n)}
        else:
            units = np.repeat(np.arange(n), rng.geometric(0.25, n))
            confidence, is_wrong, options = confidence[units], is_wrong[units], {}
            if design == "groups that fail together":
                confidence, options = rng.uniform(0.51, 1, len(units)), {"groups": units}
        found = (
            risk_threshold(~is_wrong, confidence, limit, labels=[False, True], **each)
            for each in (options, {"weight_type": "counts"})
        )
        accepted.append([each.coverage > 0 for each in found])
    return tuple(100 * np.mean(accepted, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of score sets, to draw from as well")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--max-error", type=float, default=0.02)
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args()
    settings = options.rows, options.max_error, options.trials

    def show(name: str, figures: np.ndarray) -> None:
        print(f"{name:<32}" + "".join(f"{each:>10.1f}" for each in figures), flush=True)

    print(f"{'% of trials, then % accepted':<32}", end="")
    print("".join(f"{name:>10}" for name in ("broken", "ours", *STARTS)))
    families = {"simulated": simulated(options.max_error)}
    families |= {"real": real(options.data)} if options.data else {}
    for family, populations in families.items():
        table = []
        for name, population in populations:
            table.append(measure(population, *settings))
            show(name, table[-1])
        show(f"mean of {len(table)} {family}", np.mean(table, axis=0))
    print(f"\n{'% of trials broken':<32}{'ours':>10}{'ignored':>10}")
    designs = "copied rows", "groups that fail together", "log-normal weights"
    for design in *designs, "errors undersampled 1 in 10":
        show(design, np.array(related(design, *settings)))


if __name__ == "__main__":
    main()

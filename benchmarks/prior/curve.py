"""The BNN's learning curve, with each set's fold left out of the prior's training.

Every figure is the first method's test log loss over another's: the geometric mean, and the median.
"""

import argparse
import json
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gmean

from benchmarks.figures import measure
from benchmarks.prior.episodes import read_groups
from benchmarks.quality import build
from benchmarks.score_sets import ScoreSet, read_baselines, read_score_sets
from calib_bnn.bnn import _prior
from calib_bnn.exceptions import WeakEvidenceWarning

METHODS = {
    "BNNCalibrator": "BNN",
    "TemperatureScaling": "Temperature scaling",
    "StructuredScaling": "Structured matrix scaling",
}
# The draws of the calibration rows, or for all rows the seeds.
REPEATS = {"50": 4, "200": 4, "1000": 1, "all": 1}
_TEST_SCORES = 100_000


def use_prior(path: Path) -> None:
    with np.load(path) as arrays:
        parts = _prior.PriorWeights._fields
        priors = {
            n: _prior.PriorWeights(*(arrays[f"{n}_{p}"] for p in parts)) for n in _prior.NAMES
        }
    _prior.shipped_prior = priors.get


def log_loss(method: str, scores: ScoreSet, size: str, repeats: int) -> float:
    n_classes, losses = scores.test.labels.max() + 1, []
    step = 1 if size == "all" else 1 + len(scores.test.labels) * n_classes // _TEST_SCORES
    for seed in range(repeats):
        rows = np.random.RandomState(seed).permutation(len(scores.calibration.labels))
        model = build(method).set_params(
            classes=range(n_classes), input_type=scores.kind, random_state=seed
        )
        model.fit(
            *(part[rows[: None if size == "all" else int(size)]] for part in scores.calibration)
        )
        proba = model.predict_proba(scores.test.scores[::step])
        losses.append(measure(scores.test.labels[::step], proba)["nll"])
    return float(gmean(losses))


def describe(ratios: dict[str, float], families: dict[str, str]) -> str:
    def middles(family: str | None = None) -> str:
        found = [ratio for name, ratio in ratios.items() if family in (None, families[name])]
        return f"{gmean(found):.3f} / {np.median(found):.3f}"

    each = ", ".join(f"{family} {middles(family)}" for family in sorted(set(families.values())))
    worst = max(ratios, key=ratios.__getitem__)
    return f"{middles()} ({each}; {worst} {ratios[worst]:.3f})"


def draw(losses: dict, path: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    ax = figure.subplots()
    for method, label in METHODS.items():
        ratios = [
            gmean([by[method][name] / loss for name, loss in by["TemperatureScaling"].items()])
            for by in losses.values()
        ]
        ax.plot(list(losses), ratios, marker="o", label=label)
    ax.set(xlabel="Calibration rows", ylabel="Log loss ÷ temperature scaling's")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--groups", type=Path, required=True)
    parser.add_argument("--priors", type=Path, required=True, help="the output of training")
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--sizes", nargs="+", default=list(REPEATS), choices=REPEATS)
    parser.add_argument("--most-repeats", type=int, default=max(REPEATS.values()))
    parser.add_argument("--two-classes", action="store_true", help="use only those sets")
    parser.add_argument("--json", type=Path, help="also write every log loss to this file")
    parser.add_argument("--picture", type=Path, help="draw the default methods' curves")
    options = parser.parse_args()
    warnings.simplefilter("ignore", WeakEvidenceWarning)  # Few rows often lack a rare event.
    groups, peers = read_groups(options.groups), read_baselines(options.data)
    losses: dict = {size: defaultdict(dict) for size in options.sizes}
    families = {}
    for scores in read_score_sets(options.data):
        if not options.two_classes or scores.test.labels.max() == 1:
            families[scores.name] = scores.family
            use_prior(options.priors / f"prior-without-{groups[scores.name][1]}.npz")
            for size, by_method in losses.items():
                repeats = min(REPEATS[size], options.most_repeats)
                for method in options.methods:
                    by_method[method][scores.name] = log_loss(method, scores, size, repeats)

    for size, by_method in losses.items():
        print(f"\n{size} rows")
        (method, found), *others = by_method.items()
        references = dict(others)
        if size == "all":
            references |= {p: {n: peers[n, p]["nll"] for n in found} for _, p in peers}
        for reference, theirs in references.items():
            ratios = {name: loss / theirs[name] for name, loss in found.items()}
            print(f"  {method} / {reference}: {describe(ratios, families)}")
    if options.json:
        options.json.write_text(json.dumps(losses))
    if options.picture:
        draw(losses, options.picture)


if __name__ == "__main__":
    main()

"""Rerun the paper's experiments on the CIFAR score sets, and print them as reStructuredText.

Every finished fit is kept, so the same command resumes. Delete the results after a code change.
"""

import argparse
from pathlib import Path

from benchmarks.paper.experiments import Experiments, Table
from benchmarks.paper.networks import CPU_SIZES, FULL_SIZES
from benchmarks.paper.store import Store
from benchmarks.peers import as_logits
from benchmarks.score_sets import ScoreSet, read_score_sets

EXPERIMENTS = [
    "table_1",
    "own_recipe",
    "figure_3",
    "point_estimate",
    "learning_curve",
    "prior_shift",
]


def with_logits(scores: ScoreSet) -> ScoreSet:
    """The published network reads logits, which a set may store as probabilities."""
    parts = {
        part: rows._replace(scores=as_logits(rows.scores, scores.kind))
        for part in ("calibration", "test", "training")
        if (rows := getattr(scores, part)) is not None
    }
    return scores._replace(kind="logits", **parts)


def print_table(table: Table) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rule = ["=" * width for width in widths]
    for row in (rule, table[0], rule, *table[1:], rule):
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder of score sets")
    parser.add_argument("--full", action="store_true", help="the paper's sizes; needs a GPU")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results"))
    options = parser.parse_args()
    sets = [with_logits(s) for s in read_score_sets(options.data) if s.name.startswith("cifar")]
    if not sets:
        raise SystemExit(f"{options.data} has no set whose name starts with 'cifar'.")
    store = Store(options.results / f"paper-{'full' if options.full else 'cpu'}.jsonl")
    experiments = Experiments(sets, store, FULL_SIZES if options.full else CPU_SIZES)
    for name in options.only:
        experiment = getattr(experiments, name)
        table = experiment()
        print(f"\n{experiment.__doc__}\n")
        print_table(table)


main()

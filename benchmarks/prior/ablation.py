"""What each part of the BNN gains: the test log loss without it, over the default's.

Each set's fold is left out of the prior's training. Sets of over 32 classes are left out for time.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.prior.curve import describe, log_loss, use_prior
from benchmarks.prior.episodes import read_groups
from benchmarks.score_sets import ScoreSet, read_score_sets
from calib_bnn.bnn import _learned
from calib_bnn.bnn._level import WithLevel
from calib_bnn.bnn._members import Candidate, CrossFit
from calib_bnn.exceptions import WeakEvidenceWarning

_MOST_CLASSES = 32
# Of the candidates, in the order of their fits: the tight last layer is third, the loose fourth.
WITHOUT_MEMBERS: dict[str, Callable[[list[Candidate]], list[Candidate]]] = {
    "the scores as they are": lambda found: found[1:],
    "the temperature": lambda found: found[:1] + found[2:],
    "the loose prior": lambda found: found[:3] + found[4:],
    "the networks": lambda found: found[:4],
}
WITHOUT_FEATURES = {
    "the free curve": patch.dict(_learned._VARIANCES, curve=(1e-9,) * 2, shared_curve=(1e-9,) * 2),
    "the discriminant": patch.object(_learned, "_DISCRIMINANT_CLASSES", 0),
    "the level": patch.object(WithLevel, "level", lambda self, xp, logits, table: 0 * table[:, :1]),
}


def ratios(scores: ScoreSet, size: str) -> Iterator[tuple[str, float]]:
    def loss(settings: str = "") -> float:
        return log_loss(f"BNNCalibrator:device='cpu',{settings}", scores, size, repeats=1)

    found, fit_candidates = [], CrossFit.candidates
    with patch.object(
        CrossFit, "candidates", lambda fit: found.extend(fit_candidates(fit)) or found
    ):
        default = loss()
    for part, choose in WITHOUT_MEMBERS.items():  # The others need only be weighed again.
        with patch.object(CrossFit, "candidates", return_value=choose(found)):
            yield part, loss() / default
    for part, removal in WITHOUT_FEATURES.items():
        with removal:
            yield part, loss() / default
    yield "the learned prior", loss("prior='generic'") / default


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--groups", type=Path, required=True)
    parser.add_argument("--priors", type=Path, required=True, help="the output of training")
    parser.add_argument("--sizes", nargs="+", default=["200", "all"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", WeakEvidenceWarning)  # Few rows often lack a rare event.
    groups, families = read_groups(options.groups), {}
    for size in options.sizes:
        by_part: dict[str, dict[str, float]] = defaultdict(dict)
        for scores in read_score_sets(options.data):
            if scores.test.labels.max() < _MOST_CLASSES:
                families[scores.name] = scores.family
                use_prior(options.priors / f"prior-without-{groups[scores.name][1]}.npz")
                for part, ratio in ratios(scores, size):
                    by_part[part][scores.name] = ratio
        print(f"\n{size} rows of {len(families)} sets")
        for part, found in by_part.items():
            print(f"  without {part}: {describe(found, families)}", flush=True)


if __name__ == "__main__":
    main()

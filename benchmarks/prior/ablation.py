"""What each part of the BNN gains: without it, the log loss on real sets and the coverage on toys.

Each set's fold is left out of the prior's training. Sets of over 32 classes are left out for time.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.special import softmax

from benchmarks.prior.curve import describe, log_loss, use_prior
from benchmarks.prior.episodes import read_groups
from benchmarks.quality import build
from benchmarks.score_sets import read_score_sets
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
# From logits to the true ones, with the classes, the rows and the number of sets.
TOYS = {
    "a step": (lambda z: 0.5 * z + (z > 0.6), 2, 300, 10),
    "class scales": (lambda z: z * [0.2, 0.7, 0.7], 3, 20_000, 3),
}


def without_each(measure: Callable[[str], float]) -> Iterator[tuple[str, float]]:
    """``measure`` makes one fit of the method that it is given."""
    method, found, fit_all = "BNNCalibrator:device='cpu'", [], CrossFit.candidates
    with patch.object(CrossFit, "candidates", lambda *fit: found.extend(fit_all(*fit)) or found):
        yield "nothing", measure(method)
    for part, choose in WITHOUT_MEMBERS.items():  # The others need only be weighed again.
        with patch.object(CrossFit, "candidates", return_value=choose(found)):
            yield part, measure(method)
    for part, removal in WITHOUT_FEATURES.items():
        with removal:
            yield part, measure(method)
    yield "the learned prior", measure(f"{method},prior='generic'")


def coverage(method: str, toy: str, seed: int) -> float:
    """The share of true probabilities above 2% that lie in the 90% intervals."""
    (true_logits, n_classes, n_rows, _), rng = TOYS[toy], np.random.default_rng(seed)
    logits = rng.normal(0, 2, (n_rows + 500, n_classes))
    if n_classes == 2:
        logits -= logits.mean(axis=1, keepdims=True)
    truth = softmax(true_logits(logits), axis=1)
    labels = rng.multinomial(1, truth).argmax(axis=1)
    model = build(method).set_params(random_state=seed).fit(logits[500:], labels[500:])
    (lower, upper), true = model.predict_interval(logits[:500]), truth[:500]
    return float(np.mean(((lower <= true) & (true <= upper))[true > 0.02]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--groups", type=Path, required=True)
    parser.add_argument("--priors", type=Path, required=True, help="the output of training")
    parser.add_argument("--sizes", nargs="*", default=["200", "all"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", WeakEvidenceWarning)  # Few rows often lack a rare event.
    for toy, (*_, n_sets) in TOYS.items():
        sets = [dict(without_each(partial(coverage, toy=toy, seed=seed))) for seed in range(n_sets)]
        print(f"\nCoverage on {toy}")
        for part in sets[0]:
            print(f"  without {part}: {np.mean([found[part] for found in sets]):.0%}", flush=True)
    groups, families = read_groups(options.groups), {}
    for size in options.sizes:
        by_part: dict[str, dict[str, float]] = defaultdict(dict)
        for scores in read_score_sets(options.data):
            if scores.test.labels.max() < _MOST_CLASSES:
                families[scores.name] = scores.family
                use_prior(options.priors / f"prior-without-{groups[scores.name][1]}.npz")
                losses = dict(without_each(partial(log_loss, scores=scores, size=size, repeats=1)))
                for part, loss in losses.items():
                    by_part[part][scores.name] = loss / losses["nothing"]
        print(f"\n{size} rows of {len(families)} sets")
        for part, found in by_part.items():
            print(f"  without {part}: {describe(found, families)}", flush=True)


if __name__ == "__main__":
    main()

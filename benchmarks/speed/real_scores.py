"""The default BNN on real score sets: its fit beside SMS's, and its prediction beside a softmax."""

import statistics
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from benchmarks.figures import log_loss
from benchmarks.peers import PEERS, as_logits
from benchmarks.score_sets import ScoreSet
from benchmarks.speed.harness import cold_and_warm

# The test rows are repeated to this many scores.
_BULK_SCORES = 2_000_000
_REPEATS = 3


class Ratios(NamedTuple):
    name: str
    n_classes: int
    n_columns: int
    has_networks: bool
    fit: float  # over SMS's
    prediction: float  # over a float64 softmax of the same rows


def warm_seconds(call: Callable[[], Any]) -> float:
    return cold_and_warm(call, _REPEATS)[1]


def measure(scores: ScoreSet) -> Ratios:
    from calib_bnn import BNNCalibrator

    (X, y), test, model = scores.calibration, scores.test, BNNCalibrator(random_state=0)
    fit = warm_seconds(partial(model.fit, X, y))
    sms = warm_seconds(partial(PEERS["probmetrics-sms"], as_logits(X, scores.kind), y))
    n_classes, has_networks = len(model.classes_), model.member_weights_["network"] > 0
    bulk = test.scores.take(np.arange(_BULK_SCORES // n_classes), axis=0, mode="wrap")
    prediction = warm_seconds(partial(model.predict_proba, bulk))
    unit = warm_seconds(partial(softmax, as_logits(bulk, scores.kind), axis=1))
    print(
        f"{scores.name:<26}{n_classes:>7}{'yes' if has_networks else 'no':>10}{fit:9.2f}"
        f"{fit / sms:10.1f}{prediction / unit:11.1f}"
        f"{log_loss(test.labels, model.predict_proba(test.scores)):10.4f}",
        flush=True,
    )
    shape = n_classes, model.n_features_in_
    return Ratios(scores.name, *shape, has_networks, fit / sms, prediction / unit)


def report(sets: Iterable[ScoreSet]) -> None:
    from calib_bnn.exceptions import WeakEvidenceWarning

    warnings.simplefilter("ignore", WeakEvidenceWarning)
    warnings.filterwarnings("ignore", "'penalty' was deprecated")  # SMS passes it, in every fit.
    print(f"{'set':<26}classes  networks   fit, s  over SMS  softmaxes  log loss")
    found = list(map(measure, sets))
    several = [each for each in found if 3 <= each.n_classes <= 100]
    for title, chosen in {
        "3 to 100 classes": several,
        "of those, with networks": [each for each in several if each.has_networks],
        "of those, without": [each for each in several if not each.has_networks],
        "two classes from one column": [each for each in found if each.n_columns == 1],
    }.items():
        print(f"\n{title}: {len(chosen)} sets")
        for figure in ("fit", "prediction") if chosen else ():
            ratios = {each.name: getattr(each, figure) for each in chosen}
            worst = max(ratios, key=ratios.__getitem__)
            median = statistics.median(ratios.values())
            print(f"  {figure}: median {median:.1f}, worst {ratios[worst]:.1f} ({worst})")

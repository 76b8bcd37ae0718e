"""What resampling cannot show: outcomes that no row had."""

from typing import Any

import numpy as np

from calib_bnn._evaluation.grouped import effective_number
from calib_bnn._evaluation.predictions import Predictions
from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.weights import are_counts
from calib_bnn.exceptions import WeakEvidenceWarning
from calib_bnn.metrics._multilabel import MultilabelPredictions


def unseen_share(weights: Floats, groups: Ints | None, level: float) -> float:
    """How common an outcome can be that no observation had (Clopper and Pearson's bound)."""
    is_counted = groups is None and are_counts(weights)
    size = weights.sum() if is_counted else effective_number(weights, groups)
    return float(-np.expm1(np.log((1 - level) / 2) / size))


def with_unseen_outcomes(models: list[Any], level: float) -> list[Any] | None:
    """If the rows have no event or no error: each model's rows, with as many as could be missed."""
    first = models[0]
    kept, rows = first.weights > 0, np.tile(np.arange(len(first.weights)), 2)
    share = unseen_share(first.weights, first.groups, level)
    weights = np.concatenate([(1 - share) * first.weights, share * first.weights])
    if isinstance(first, MultilabelPredictions):
        if np.any(first.truth[kept] == 1):
            return None
        _warn_of_no("event: no label applies to any row", share)
        truth = np.vstack([first.truth, 1 - first.truth])
        return [MultilabelPredictions(truth, m.proba[rows], weights, None, m.unit) for m in models]
    if (codes := first.codes[kept]).min() == codes.max():
        _warn_of_no(f"event: every label is {first.classes.tolist()[codes[0]]!r}", share)
    elif all(np.array_equal(model.proba.predicted[kept], codes) for model in models):
        _warn_of_no("error: every row's most probable class is right", share)
    else:
        return None
    codes = np.concatenate([first.codes, _likeliest_others(first)])
    return [model.take(rows)._replace(codes=codes, weights=weights) for model in models]


def _likeliest_others(predictions: Predictions) -> Ints:
    others = []
    for rows, proba in predictions.proba.blocks():
        proba[np.arange(len(proba)), predictions.codes[rows]] = -1
        others.append(proba.argmax(axis=1))
    return np.concatenate(others)


def _warn_of_no(lack: str, share: float) -> None:
    advise(
        f"The interval rests on no {lack}. It allows for up to {100 * share:.2g}% of them, which "
        "these rows could have missed. Add rows for a narrower one.",
        WeakEvidenceWarning,
    )

"""What a sample weight means."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._inputs.advice import advise, already_judged, refuse
from calib_bnn._inputs.arrays import Floats, Ints, as_numbers, check_length, first_row, row_keys
from calib_bnn._inputs.params import check_choice
from calib_bnn.exceptions import AmbiguousWeightsWarning, SmallWeightsWarning

WEIGHT_TYPES = ("auto", "counts", "sampling")

# Below this mean weight, the priors would count for ten times what the user expects.
_SMALL_MEAN_WEIGHT = 0.1
# Repeats beyond this, on this many rows, are no coincidence of continuous scores.
_LARGE_WEIGHT, _MANY_ROWS = 4.0, 30
_NEARLY_ALL = 0.9
_REMEDY = "weight_type='sampling' (--weight-type sampling in the shell)"


def read_weights(
    sample_weight: ArrayLike | None, n_rows: int, weight_type: str = "counts"
) -> Floats:
    """Read non-negative float64 weights, which are all 1 by default.

    Sampling weights get a mean of 1, so they are all 1 or else no longer look like counts.
    """
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_numbers(sample_weight, "sample_weight").astype(np.float64)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight has shape {weights.shape}; pass one weight a row.")
    check_length("sample_weight", len(weights), n_rows)
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        row = first_row(bad)
        raise ValueError(
            f"sample_weight is {weights[row]} in row {row}. Weights must be finite and not "
            "negative."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return with_mean_of_one(weights) if weight_type == "sampling" else weights


def with_mean_of_one(weights: Floats) -> Floats:
    """Over the rows that have some."""
    weights = weights / weights.max()
    return weights / weights[weights > 0].mean()


def are_counts(weights: Floats) -> bool:
    """Whether a row stands for that many observations. A fraction cannot: it only weighs one."""
    return bool(np.all(weights == np.rint(weights)))


def as_evidence(weights: Floats, influence: Floats | float = 1.0) -> Floats:
    """Rescale sampling weights to the counts that would give an estimate the same variance.

    ``influence`` is each row's squared pull on the estimate. If equal, this is Kish's rule.
    """
    pulls = weights * influence
    return _snapped(weights * (pulls.sum() / (pulls @ weights)))


def as_evidence_of_rates(weights: Floats, labels: Ints, n_classes: int) -> Floats:
    """For an estimate of the class rates, on which the rows of a rare class pull hardest."""
    shares = np.bincount(labels, weights, n_classes) / weights.sum()
    return as_evidence(weights, (1 - 2 * shares + shares @ shares)[labels] + 1e-12)


def split_by_class(weights: Floats, labels: Ints, n_classes: int) -> tuple[Floats, Floats]:
    """Sampling weights as a count for each row, by Kish's rule, times a factor for its class."""
    sums, squares = (np.bincount(labels, terms, n_classes) for terms in (weights, weights**2))
    factors = np.full(n_classes, squares.sum() / sums.sum())
    np.divide(squares, sums, out=factors, where=squares > 0)
    return _snapped(weights / factors[labels]), factors / factors.max()


def _snapped(weights: Floats) -> Floats:
    """Without the last bits, which alone would tell the scale that the weights came in."""
    fractions, exponents = np.frexp(weights)
    return np.ldexp(np.rint(fractions * 2.0**36), exponents - 36)


def warn_if_weights_are_small(weights: Floats) -> None:
    """For uses in which the sum of the weights is the amount of evidence."""
    n_rows, total = np.count_nonzero(weights), weights.sum()
    if total < _SMALL_MEAN_WEIGHT * n_rows:
        advise(
            f"sample_weight sums to {total:.3g} over {n_rows} rows. Weights are counts, so this is "
            f"read as {total:.3g} rows of evidence. Rescale them to a mean of 1, or set {_REMEDY}, "
            "under which their scale does not matter.",
            SmallWeightsWarning,
        )


def look_sampled(weights: Floats, scores: NDArray[Any]) -> bool:
    """Whether most of the weight is in large weights, on rows whose scores seldom recur.

    In a table of counts each score comes once for each label.
    """
    is_large = weights > _LARGE_WEIGHT
    if np.count_nonzero(is_large) < _MANY_ROWS or weights[is_large].sum() < weights.sum() / 2:
        return False
    kept = weights > 0
    _, groups, sizes = np.unique(row_keys(scores)[kept], return_inverse=True, return_counts=True)
    return bool(np.mean(sizes[groups[is_large[kept]]] == 1) >= _NEARLY_ALL)


def warn_if_weights_look_sampled(weights: Floats, scores: NDArray[Any]) -> None:
    if look_sampled(weights, scores):
        advise(
            f"sample_weight is read as counts: {weights.sum():,.0f} observations from "
            f"{np.count_nonzero(weights):,} rows. But nearly all the scores differ, which suggests "
            f"a sample in which each row is one observation. If so, set {_REMEDY}.",
            AmbiguousWeightsWarning,
        )


def judge_counts(weights: Floats, scores: NDArray[Any]) -> None:
    warn_if_weights_are_small(weights)
    warn_if_weights_look_sampled(weights, scores)


def check_balancing(weights: Floats, labels: NDArray[Any], *, is_exact: bool = False) -> None:
    """Such weights help a classifier to learn, but describe a population that does not exist.

    ``is_exact``: only weights by class that make the classes about equal count.
    """
    if np.count_nonzero(kept := weights > 0) < _MANY_ROWS:
        return
    _, first, codes, counts = np.unique(
        labels[kept], return_index=True, return_inverse=True, return_counts=True
    )
    weights = weights[kept]
    totals = np.bincount(codes, weights)
    before, after = counts.max() / counts.min(), totals.max() / totals.min()
    is_by_class = np.allclose(weights, weights[first][codes], rtol=1e-6, atol=0)
    # Weights that were worked out before a split balance its parts only up to chance.
    tolerance = min(3 / np.sqrt(counts.min()), np.log(before) / 4) if is_by_class else 0.01
    is_even = np.log(after) < tolerance and (is_by_class or not (is_exact or are_counts(weights)))
    if before > 1.25 * after and (is_even or (is_by_class and not is_exact)):
        refuse(
            f"sample_weight balances the classes: the rarest has {counts.min() / counts.sum():.1%} "
            f"of the rows but {totals[counts.argmin()] / totals.sum():.1%} of the weight. The "
            "probabilities would fit that share, which undoes calibration. Set class_weight on the "
            "classifier instead, and leave out these weights; or, if they restore your true "
            f"population, set {_REMEDY}.",
            AmbiguousWeightsWarning,
        )


def weights_already_judged() -> AbstractContextManager[None]:
    """For an inner fit on a part of the weights: the outer fit has judged and digested them."""
    return already_judged(SmallWeightsWarning, AmbiguousWeightsWarning, "digest")

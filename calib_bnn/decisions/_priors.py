"""Probabilities for a population in which the classes have other frequencies."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from calib_bnn._evaluation.predictions import read_probabilities
from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Floats, as_numbers, first_row, preview
from calib_bnn._inputs.params import check_count, check_number
from calib_bnn._inputs.weights import read_weights
from calib_bnn.decisions._label_shift import check_explained
from calib_bnn.exceptions import WeakEvidenceWarning

_ROUNDING = 1e-14
# A standard error.
_VAGUE = 0.1
# In log-likelihood: well within the sampling error.
_NEAR_BEST = 0.05


def adjust_priors(y_proba: ArrayLike, old_priors: ArrayLike, new_priors: ArrayLike) -> Floats:
    """Multiply each class's probability by new prior ÷ old prior, and renormalise.

    This is exact if only the class frequencies have changed, not what each class looks like.

    Parameters
    ----------
    y_proba : array-like of shape (n, K), or (n,) for two classes
        Probabilities that are calibrated under ``old_priors``.
    old_priors : array-like of shape (K,), or float for two classes
        The shares or counts of the classes among the calibration rows, in column order. A single
        number is the share of the second class.
    new_priors : array-like of shape (K,), or float for two classes
        The same for the new population: known, or from :func:`estimate_priors`.

    Returns
    -------
    ndarray of the shape of ``y_proba``

    Examples
    --------
    >>> from calib_bnn.decisions import adjust_priors
    >>> adjust_priors([0.5, 0.9], old_priors=0.5, new_priors=0.1).round(3)
    array([0.1, 0.5])
    """
    values = as_numbers(y_proba, "y_proba")
    proba = read_probabilities(values)
    old = _read_old_priors(old_priors, proba.n_classes)
    adjusted = proba.rows()
    adjusted *= _read_priors(new_priors, proba.n_classes, "new_priors") / old
    sums = adjusted.sum(axis=1, keepdims=True)
    if not sums.all():
        raise ValueError(
            f"Row {first_row(sums == 0)} of y_proba has all its probability on classes that "
            "new_priors rules out. Give those classes a small positive prior."
        )
    adjusted /= sums
    return adjusted[:, 1].reshape(values.shape) if proba.values.shape[1] == 1 else adjusted


def estimate_priors(
    y_proba: ArrayLike,
    old_priors: ArrayLike,
    *,
    max_iter: int = 10_000,
    tol: float = 1e-8,
    sample_weight: ArrayLike | None = None,
) -> Floats:
    """The class frequencies of unlabelled rows, by EM (Saerens et al. 2002).

    The estimate is only as good as the calibration, and each class's own bias matters most: use
    a calibrator that corrects it, which temperature scaling does not. Probabilities that no class
    frequencies explain, as those of a subgroup that all lie low, raise a ``ValueError``.

    Parameters
    ----------
    y_proba, old_priors
        As in :func:`adjust_priors`, for rows of the new population.
    max_iter : int, default=10000
        The most steps. If they run out there is a ``ConvergenceWarning``, or a ``ValueError`` if
        the priors are still far from the best.
    tol : float, default=1e-8
        Stop when no prior is still on its way to moving by more than this.
    sample_weight : array-like of shape (n,), optional
        Counts: 2 repeats a row and 0 removes it.

    Returns
    -------
    ndarray of shape (K,)
        The maximum-likelihood priors, in column order.

    Examples
    --------
    >>> from calib_bnn.decisions import estimate_priors
    >>> estimate_priors([0.9] * 26 + [0.1] * 74, old_priors=[0.5, 0.5]).round(3)
    array([0.8, 0.2])
    """
    max_iter, tol = check_count("max_iter", max_iter), check_number("tol", tol)
    proba = read_probabilities(y_proba)
    weights = read_weights(sample_weight, len(proba))
    shares = weights / weights.sum()
    priors = old = _read_old_priors(old_priors, proba.n_classes)
    likelihoods = proba.rows(np.flatnonzero(shares))
    likelihoods /= priors
    shares = shares[shares > 0]
    counts = shares * max(weights.sum(), len(shares))
    last_moves = np.zeros(len(priors))
    for _ in range(max_iter):
        previous, priors = priors, priors * ((shares / (likelihoods @ priors)) @ likelihoods)
        # EM can crawl, so a short step is no sign of the end: sum the steps to come (Aitken).
        moves = np.abs(priors - previous)
        is_done = (moves <= _ROUNDING * priors) | (moves * last_moves <= tol * (last_moves - moves))
        if np.all(is_done):
            break
        last_moves = moves
    ratios = likelihoods / (likelihoods @ priors)[:, None]
    if not np.all(is_done):
        # The log-likelihood is concave, so its steepest slope bounds what is left to gain.
        _stop_early(max_iter, float((counts @ (ratios - 1)).max()))
    check_explained(ratios, shares, old, shares @ likelihoods * old)
    _warn_if_vague(ratios, priors, counts)
    return priors


def _stop_early(max_iter: int, most_gain: float) -> None:
    message = (
        f"estimate_priors stopped at max_iter={max_iter}, {{}} the best priors. Raise max_iter or "
        "tol; slow progress means that the probabilities say little about the priors."
    )
    if most_gain > _NEAR_BEST:
        raise ValueError(message.format("and has not found"))
    warnings.warn(message.format("within sampling error of"), ConvergenceWarning, stacklevel=3)


def _warn_if_vague(ratios: Floats, priors: Floats, counts: Floats) -> None:
    """By the Fisher information of moving each prior against all the others."""
    information = counts @ (ratios - 1) ** 2
    if np.any(information * _VAGUE**2 < (1 - priors) ** 2 - _ROUNDING):
        advise(
            f"These {counts.sum():,.0f} rows leave a prior uncertain by over {_VAGUE:.0%}: they "
            "are too few, or say too little about the class. Pool more rows of the new population.",
            WeakEvidenceWarning,
        )


def _read_priors(priors: ArrayLike, n_classes: int, name: str) -> Floats:
    if np.ndim(priors) == 0 and n_classes == 2:
        share = check_number(name, np.asarray(priors).item(), 0, 1)
        return np.array([1 - share, share])
    # value_counts() sorts by frequency, so its order is rarely that of the columns.
    index = getattr(priors, "index", None)
    if not getattr(index, "is_monotonic_increasing", True):
        raise ValueError(
            f"{name} is a Series with the unsorted index {preview(np.asarray(index))}, so it may "
            "not be in column order. Pass series.sort_index(), or series.to_numpy() if it is."
        )
    values = as_numbers(np.atleast_1d(priors), name).astype(np.float64)
    is_valid = np.isfinite(values).all() and values.min() >= 0 and values.any()
    if values.shape != (n_classes,) or not is_valid:
        raise ValueError(
            f"{name} is {preview(values)}, but must hold a share or a count for each of the "
            f"{n_classes} classes: finite, not negative and not all 0."
        )
    return values / values.sum()


def _read_old_priors(priors: ArrayLike, n_classes: int) -> Floats:
    values = _read_priors(priors, n_classes, "old_priors")
    if not values.all():
        raise ValueError(
            f"old_priors is 0 for column {first_row(values == 0)}, so that class cannot be "
            "reweighted. Add one to every class's count."
        )
    return values

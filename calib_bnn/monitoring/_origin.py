"""Whether a row's probabilities tell which of two samples it came from.

With the samples pooled, the odds that a row is new are the ratio of their densities. If nothing has
moved they are constant. Under new class rates they are linear in the calibrated probabilities. Each
is a regression of the row's origin, and Rao's score test asks whether further features improve it.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import chdtrc, expit

from calib_bnn._inference.curvature import DenseCurvature
from calib_bnn._inference.logistic import logistic_terms
from calib_bnn._inference.newton import Newton, Point, Prior
from calib_bnn._inputs.arrays import Flags, Floats

# The prior standard deviation of the log of a class's new rate over its old one.
_RATE_SPREAD = 4.0
# That of the reference's errors of calibration: in its slope, in each class's log-odds, and in
# each range of probabilities.
_CALIBRATION_ERROR = 0.1
_RANGE_EDGES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9)
# float32 cannot tell smaller probabilities apart at the top of its range.
_LEAST = 1e-6


class Pool(NamedTuple):
    proba: Floats
    is_new: Flags
    shapes: Floats  # features of how sharp each row is, whichever class it favours

    @classmethod
    def of(cls, reference: Floats, new: Floats) -> "Pool":
        proba = np.concatenate([reference, new])
        second, first = np.partition(proba, -2, axis=1)[:, -2:].T
        rest = 1 - first
        confidence = _log_ratio(first, rest)
        other = _log_ratio(*proba.T) if proba.shape[1] == 2 else _log_ratio(second, rest)
        shapes = np.hstack([_rank_polynomials(confidence, 3), _rank_polynomials(other, 2)])
        return cls(proba, np.arange(len(proba)) >= len(reference), shapes)


def no_shift_pvalue(pool: Pool) -> float:
    """Of the mean probabilities and of the shapes, corrected for making both tests."""
    chances, constant = np.full(len(pool.proba), pool.is_new.mean()), np.ones((len(pool.proba), 1))
    # Rounded, since noise in the last digits of a class that is never likely is no feature.
    tests = (
        _score_test(features, pool.is_new, chances, constant, np.zeros(1), np.zeros(1))
        for features in (pool.proba[:, 1:].round(4), pool.shapes)
    )
    return min(2 * min(tests), 1.0)


def label_shift_pvalue(pool: Pool) -> float:
    """Of the shapes, after the class rates and small errors of calibration have had their say."""
    proba, is_new = pool.proba, pool.is_new

    def loss(log_factors: Floats) -> Point:
        log_odds, adjusted = _reweigh(proba, log_factors)
        losses, slopes, bends = logistic_terms(log_odds, 1.0 * is_new)
        information = DenseCurvature(lambda: (adjusted.T * bends) @ adjusted)
        return Point(log_factors, float(losses.sum()), slopes @ adjusted, information)

    unmoved = np.full(proba.shape[1], np.log(is_new.sum() / (~is_new).sum()))
    newton = Newton(loss, unmoved, atol=1e-3)
    newton.minimise(Prior.around(unmoved, _RATE_SPREAD**2))
    log_odds, adjusted = _reweigh(proba, newton.point.theta)

    # An error in log(proba) moves the log-odds by this times it: not at all under the old rates.
    moves = adjusted - proba
    ranges = np.digitize(proba, _RANGE_EDGES)
    errors = [(moves * (ranges == each)).sum(axis=1) for each in range(len(_RANGE_EDGES) + 1)]
    errors.append((moves * np.log(proba.clip(min=_LEAST))).sum(axis=1))
    nuisance = np.column_stack([adjusted, moves, *errors])
    spreads, fitted = np.full(nuisance.shape[1], _CALIBRATION_ERROR), np.zeros(nuisance.shape[1])
    spreads[: len(unmoved)], fitted[: len(unmoved)] = _RATE_SPREAD, newton.point.theta - unmoved
    chances = expit(log_odds)
    return _score_test(pool.shapes, is_new, chances, nuisance, spreads**-2, fitted)


def _reweigh(proba: Floats, log_factors: Floats) -> tuple[Floats, Floats]:
    """Each row's log-odds of being new, and their gradient: its adjusted probabilities."""
    adjusted = proba * np.exp((log_factors - log_factors.max()).clip(min=-500))
    odds = adjusted.sum(axis=1)
    return np.log(odds) + log_factors.max(), adjusted / odds[:, None]


def _score_test(
    features: Floats,
    outcomes: Flags,
    chances: Floats,
    nuisance: Floats,
    precisions: Floats,
    fitted: Floats,
) -> float:
    """Whether ``features`` add to a logistic model whose log-odds have the gradient ``nuisance``.

    Its parameters have Gaussian priors with these ``precisions``, and lie ``fitted`` from their
    centres.
    """
    variances = chances * (1 - chances)
    weighted = nuisance.T * variances
    solved = np.linalg.solve(weighted @ nuisance + np.diag(precisions), weighted)
    slopes = solved @ features
    residuals = features - nuisance @ slopes
    # Fitted chances lean towards their own outcomes, which hides this share of the variance.
    leverages = np.einsum("ij,ji->i", nuisance, solved).clip(max=0.9)
    covariance = (residuals.T * (variances / (1 - leverages))) @ residuals
    # Chances are concave in the odds, so noisy rates of many classes lower them. This is only the
    # leading term of that bias, so half of it also counts as noise.
    bias = (chances * leverages) @ residuals
    score = (outcomes - chances) @ residuals + (precisions * fitted) @ slopes - bias
    covariance += (slopes.T * precisions) @ slopes + np.outer(bias, bias) / 4
    scales, axes = np.linalg.eigh(covariance)
    if not (varies := scales > 1e-10 * variances.sum()).any():
        return 1.0
    whitening = axes[:, varies] / np.sqrt(scales[varies])
    statistic, degrees = np.sum((score @ whitening) ** 2), varies.sum()
    # Rare scores or few rows lengthen the tail. Satterthwaite's scaling matches its variance.
    reaches = np.sum((residuals @ whitening) ** 2, axis=1)
    stretch = 1 + max((variances * (1 - 6 * variances)) @ reaches**2, 0) / (2 * degrees)
    return float(chdtrc(degrees / stretch, statistic / stretch))


def _log_ratio(above: Floats, below: Floats) -> Floats:
    """Rounded, so that a score ties with itself in another precision."""
    return np.log((above + _LEAST) / (below + _LEAST)).round(2)


def _rank_polynomials(values: Floats, degree: int) -> Floats:
    """The features of Neyman's smooth test. Ties share their mean rank."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return legvander((2 * counts.cumsum() - counts) / len(values) - 1, degree)[codes, 1:]

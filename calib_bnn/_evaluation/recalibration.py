"""Logistic regressions of the outcome on the log-odds of the forecast."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from calib_bnn._core.spline import natural_spline
from calib_bnn._evaluation.grouped import binned_effects, group_effects
from calib_bnn._evaluation.predictions import Events
from calib_bnn._inference.logistic import fit_logistic, logistic_terms
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.weights import are_counts, as_evidence

# Half a vote among 100 trees.
_LARGEST_STAND_IN = 0.005
# The numbers of events from which the curve has four knots, and five.
_MORE_KNOTS = (100, 1000)


class Regression(NamedTuple):
    coefficients: Floats
    covariance: Floats  # if the model is right
    sandwich: Floats  # even if it is wrong, but noisy on few events
    influences: Floats  # of each row on each coefficient, for each unit of its weight

    def variance(self, index: int) -> float:
        return float(max(self.covariance[index, index], self.sandwich[index, index]))


class SmoothCurve(NamedTuple):
    """The log-odds of the event are those of the forecast plus ``basis(log-odds) @ departure``."""

    basis: Callable[[Floats], Floats]
    departure: Floats
    covariance: Floats

    def log_odds(self, logits: Floats) -> Floats:
        return logits + self.basis(logits) @ self.departure

    def standard_errors(self, logits: Floats) -> Floats:
        basis = self.basis(logits)
        return np.sqrt(np.einsum("ij,jk,ik->i", basis, self.covariance, basis))


def finite_logits(forecasts: Floats) -> Floats:
    """Log-odds in which an exact 0 or 1 stands at half the odds of its nearest neighbour."""
    logits = logit(forecasts)
    finite, reach = logits[np.isfinite(logits)], -logit(_LARGEST_STAND_IN) - np.log(2)
    low, high = finite.min(initial=-reach) - np.log(2), finite.max(initial=reach) + np.log(2)
    return logits.clip(low, high)


def regress(
    design: Floats,
    offset: Floats,
    events: Events,
    start: Floats,
    prior_variance: Floats | float = np.inf,
) -> Regression:
    _, outcomes, weights, _ = events
    targets = outcomes.astype(np.float64)
    fit = fit_logistic(
        design, targets, weights, offset=offset, prior_variance=prior_variance, start=start
    )
    inverse = fit.root @ fit.root.T
    residuals = -logistic_terms(offset + design @ fit.mean, targets)[1]
    spread = (design.T * (events.squares() * residuals**2)) @ design
    sandwich = inverse @ (spread + np.diag(fit.prior.precision)) @ inverse
    influences = residuals[:, None] * design @ inverse
    return Regression(fit.mean, inverse if are_counts(weights) else sandwich, sandwich, influences)


def smooth_curve(events: Events, logits: Floats) -> SmoothCurve:
    """A natural cubic spline in the log-odds, with more knots where there are more events."""
    _, outcomes, weights, groups = events
    rate = float(np.average(outcomes, weights=weights))
    if not are_counts(weights):
        weights = as_evidence(weights, (outcomes - rate) ** 2 + 1e-12)
    n_events = weights.sum() * min(rate, 1 - rate) / max(binned_effects(events).mean(), 1)
    n_knots = 3 + np.searchsorted(_MORE_KNOTS, n_events, side="right")
    # Rare events are mostly at the few high forecasts, so those get their share of the knots.
    information = weights * (expit(logits) * expit(-logits) + 1e-300)
    shares = weights / weights.sum() + information / information.sum()
    places = np.linspace(0.05, 0.95, n_knots)
    knots = np.unique(np.quantile(logits, places, weights=shares, method="inverted_cdf"))
    basis = partial(_natural_basis, knots)
    start = logit(np.clip(rate, 1e-6, 1 - 1e-6)) - knots
    # A faint pull towards the diagonal keeps the curve finite where there are no events.
    variance = (3 + np.abs(knots)) ** 2
    fit = regress(basis(logits), logits, events._replace(weights=weights), start, variance)
    if groups is None:
        return SmoothCurve(basis, fit.coefficients, fit.covariance)
    # The groups may move the whole curve together, so its band is that of the worst direction.
    effect = max(group_effects(fit.influences, events).max(), 1.0)
    return SmoothCurve(basis, fit.coefficients, fit.covariance * effect)


def _natural_basis(knots: Floats, logits: Floats) -> Floats:
    """Each column is 1 at its own knot, 0 at the others, and straight beyond the outer two."""
    if len(knots) == 1:
        return np.ones((len(logits), 1))
    return natural_spline(knots, np.eye(len(knots))).apply(np, logits).T

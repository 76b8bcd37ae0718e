"""How groups widen an interval and weaken a test."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from calib_bnn._core.design_effect import design_effects
from calib_bnn._evaluation.predictions import Events
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.binning import assign_bins, equal_mass_edges

_N_BINS = 10


class Inflation(NamedTuple):
    """Of the variance of one sum. By default there is none."""

    effect: float = 1.0
    degrees: float = math.inf  # of freedom, with which the groups show that effect

    def widen(self, z: float) -> float:
        """An interval's reach, in the standard errors of independent rows."""
        reach = z if self.degrees == math.inf else float(stdtrit(self.degrees, ndtr(z)))
        return reach * self.effect**0.5

    def weaken(self, pvalue: float) -> float:
        """A two-sided p-value that took the rows for independent."""
        if self == Inflation():
            return pvalue
        z = ndtri(max(pvalue / 2, 1e-300)) / self.effect**0.5
        return float(2 * stdtr(self.degrees, z))


def inflation(terms: Floats, events: Events) -> Inflation:
    """Of the weighted sum of ``terms``, a figure's share in each row of ``events``."""
    if events.groups is None:
        return Inflation()
    effect = max(float(group_effects(terms, events).mean()), 1.0)
    if np.ptp(events.groups) == 0:  # It counts as one observation, which needs no estimate.
        return Inflation(effect)
    return Inflation(effect, degrees_of_freedom(events.weights, events.groups))


def rate_inflation(terms: Floats, events: Events) -> Inflation:
    """For an interval. Without both outcomes nothing shows that a group's rows ever differ."""
    if events.groups is None or 0 < events.outcomes.sum() < len(events.outcomes):
        return inflation(terms, events)
    return Inflation(max(events.size() / effective_number(events.weights, events.groups), 1.0))


def effective_number(weights: Floats, groups: Ints | None) -> float:
    """Kish's, of groups or else of rows."""
    totals = weights if groups is None else np.bincount(groups, weights)
    return float(totals.sum() ** 2 / (totals @ totals))


def degrees_of_freedom(weights: Floats, groups: Ints | None) -> float:
    return max(effective_number(weights, groups) - 1, 1.0)


def group_effects(terms: Floats, events: Events) -> Floats:
    """The design effects of some sums. A lone group, as in a segment, is one observation."""
    groups, weights = events.groups, events.weights
    if groups is None:
        return np.ones(1)
    if np.ptp(groups[weights > 0]) == 0:
        return np.array([events.size()])
    return design_effects(terms, weights, events.squares(), groups)


def binned_effects(events: Events, bins: Ints | None = None) -> Floats:
    """Those of a calibration curve's gaps. By default the bins share the variance equally.

    An image's offset makes one of them large, and visits that share an outcome make them all so.
    """
    forecasts, outcomes, weights, groups = events
    if groups is None:
        return np.ones(1)
    if bins is None:
        variances = weights * (forecasts * (1 - forecasts) + 1e-12)
        bins = assign_bins(forecasts, equal_mass_edges(forecasts, variances, _N_BINS))
    return group_effects(
        (outcomes - forecasts)[:, None] * (bins[:, None] == np.unique(bins)), events
    )

"""Tests of whether scores and labels agree more than chance would have them."""

import numpy as np

from calib_bnn._inputs.arrays import Flags, Floats, Ints

# In standard errors: what chance gives about once in a thousand tries, and once in 30,000. A
# refusal takes the second, since a search makes thousands of fits.
PLAIN, SURE = 3.0, 4.0


def rise(scores: Floats, is_event: Flags, weights: Floats | None = None) -> float:
    """How far the area under the ROC curve is above 1/2, in standard errors of chance."""
    weights = np.ones(len(scores)) if weights is None else weights
    _, groups = np.unique(scores, return_inverse=True)
    masses, rate = np.bincount(groups, weights), np.average(is_event, weights=weights)
    ranks = (masses.cumsum() - masses / 2) / masses.sum() - 0.5
    variance = rate * (1 - rate) * (masses @ ranks**2)
    excess = (weights * is_event) @ ranks[groups]
    return float(excess / np.sqrt(variance)) if variance > 1e-12 else 0.0


def as_rows(weights: Floats) -> Floats:
    """A weight may be no count, and so a row is never taken for more than one observation."""
    return weights / max(weights.max(), 1e-300)


def excess_hits(picks: Ints, codes: Ints, weights: Floats, n_classes: int) -> float:
    """How much more often than chance the picked column is the label's, in standard errors."""
    total = weights.sum()
    of_picks, of_labels = (np.bincount(x, weights, n_classes) / total for x in (picks, codes))
    chance = of_picks @ of_labels
    return float((weights @ (picks == codes) - total * chance) / np.sqrt(total * chance + 1))


def is_far_better(would_hit: Flags, is_hit: Flags, weights: Floats, least: float = SURE) -> bool:
    """McNemar's test, for a difference that is also large. Each row is one observation."""
    gained, lost = weights @ (would_hit & ~is_hit), weights @ (is_hit & ~would_hit)
    error = np.sqrt(weights**2 @ (would_hit != is_hit))
    return bool(gained > 2 * lost and gained - lost > least * error)

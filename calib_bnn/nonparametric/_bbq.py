"""Bayesian binning into quantiles, after Naeini, Cooper and Hauskrecht."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaln, expit, softmax

from calib_bnn._core import CalibrationSet, Record, Traits, with_parameters
from calib_bnn._core.curves import Steps
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import Curve
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.binning import equal_mass_binnings
from calib_bnn._inputs.params import check_number
from calib_bnn.nonparametric._base import BinnedCalibrator, CurveProblem
from calib_bnn.nonparametric._slopes import bin_knots, joined, sloped_draws

_NEGLIGIBLE_WEIGHT = 1e-12
# Weights can stand for billions of rows; the range of bin counts is then subsampled to this many.
_MOST_BINNINGS = 1000
_MOST_BINS = 10_000


class BetaBinning(Record, name="beta_binning", version=1):
    """One binning, with a Beta posterior in each bin."""

    edges: Floats
    a: Floats
    b: Floats
    knots: Floats | None = None  # of its sloped draws; files of formats 1 and 2 have none

    def refine(self, values: Floats, edges: Floats) -> Floats:
        """From a value for each bin to one for each of the finer bins between ``edges``."""
        return values.repeat(np.diff(np.searchsorted(edges, self.edges)), axis=-1)


class BBQCurve(Curve, name="bbq_curve", version=1):
    curve: Steps  # the weighted mean of the binnings
    # The binnings whose weight is not negligible: the count asked of each, and its weight.
    bin_counts: Ints
    weights: Floats
    binnings: Sequence[BetaBinning]

    def sample(self, n_draws: int, rng: np.random.RandomState) -> Map:
        chosen = rng.choice(len(self.weights), n_draws, p=self.weights)
        edges = _all_edges([self.binnings[index] for index in np.unique(chosen)])
        values = np.empty((n_draws, len(edges) - 1))
        for index in np.unique(chosen):
            bins, draws = self.binnings[index], np.flatnonzero(chosen == index)
            values[draws] = bins.refine(rng.beta(bins.a, bins.b, (len(draws), len(bins.a))), edges)
        return Steps(edges, values)

    def sample_sloped(self, n_draws: int, rng: np.random.RandomState) -> Map:
        if self.binnings[0].knots is None:
            return self.sample(n_draws, rng)
        chosen: Any = zip(self.binnings, rng.multinomial(n_draws, self.weights), strict=True)
        lines = joined(
            [sloped_draws(bins.knots, bins.a, bins.b, n, rng) for bins, n in chosen if n]
        )
        # Each class's draws meet the other classes' in a random order.
        return lines.replace(heights=rng.permutation(lines.heights))


def _all_edges(binnings: list[BetaBinning]) -> Floats:
    return np.unique(np.concatenate([binning.edges for binning in binnings]))


def bin_counts(total_weight: float) -> Ints:
    """From a tenth of the cube root of n to ten times it, with about five rows a bin or more."""
    root = np.cbrt(total_weight)
    most = int(min(np.ceil(10 * root), np.ceil(total_weight / 5), _MOST_BINS))
    least = int(np.clip(root / 10, 1, _MOST_BINS / 100))
    return np.arange(least, most + 1, (most - least) // _MOST_BINNINGS + 1)


def _mean_curve(binnings: list[BetaBinning], weights: Floats) -> Steps:
    edges = _all_edges(binnings)
    values = np.zeros(len(edges) - 1)
    for bins, weight in zip(binnings, weights, strict=True):
        values += bins.refine(weight * bins.a / (bins.a + bins.b), edges)
    return Steps(edges, values.clip(0, 1))


@with_parameters
class BBQCalibrator(BinnedCalibrator):
    """Average equal-mass binnings, each weighted by its marginal likelihood.

    The bin counts B run from ``n^(1/3) / 10`` to ``10 n^(1/3)``. A bin whose midpoint is the
    probability m has the prior ``Beta(s m / B, s (1 - m) / B)``, with s the ``prior_strength``.
    The map need not be monotone.

    Parameters
    ----------
    prior_strength : float, default=2.0
        The number of rows that the prior is worth, over all the bins of a binning.
    {multiclass}
    {smoothing}
    {reading}
    {draws_seed}

    Attributes
    ----------
    maps_ : list
        Each map's ``bin_counts`` and ``weights`` are the posterior over B, less any weight that is
        under 1e-12.

    Examples
    --------
    >>> from calib_bnn import BBQCalibrator
    >>> from calib_bnn.datasets import make_scores
    >>> scores, y, _ = make_scores(2000, random_state=0)
    >>> model = BBQCalibrator(random_state=0).fit(scores, y)
    >>> lower, upper = model.predict_interval(scores, level=0.9)
    >>> lower.shape
    (2000, 2)
    """

    _has_pure_blocks = True

    prior_strength: float = 2.0

    def _traits(self) -> Traits:
        # Its prior takes a bin's score for its probability.
        return super()._traits()._replace(rises=True, is_centred=self._reads_margins())

    def _fit(self, data: CalibrationSet) -> Map:
        check_number("prior_strength", self.prior_strength, strict=True)
        # A margin has no midpoint in probability until it has a scale.
        scale = fit_temperature(data).inverse_temperature if self._reads_margins() else 1.0
        return self._fit_curves(data, partial(self._fit_curve, scale))

    def _fit_curve(self, margin_scale: float, problem: CurveProblem) -> BBQCurve:
        tally = problem.tally
        total = tally.weights.sum()
        counts = bin_counts(total)
        owners, starts, stops = equal_mass_binnings(tally.weights, counts)
        sizes = np.bincount(owners)
        lows = tally.edges_before(starts, self._reader.input_type == "probabilities")
        low_proba = expit(lows * margin_scale)
        midpoints = (low_proba + np.where(stops < len(tally.scores), np.roll(low_proba, -1), 1)) / 2
        # Otherwise one error of an over-confident model would rule out every fine binning.
        midpoints = midpoints.clip(1 / (total + 2), 1 - 1 / (total + 2))

        strengths = self.prior_strength / sizes[owners]
        prior_a, prior_b = strengths * midpoints, strengths * (1 - midpoints)
        positives, negatives = tally.counts_between(starts, stops)
        a, b = prior_a + positives, prior_b + negatives
        weights = softmax(np.bincount(owners, betaln(a, b) - betaln(prior_a, prior_b)))

        kept = np.flatnonzero(weights > _NEGLIGIBLE_WEIGHT)
        weights = weights[kept] / weights[kept].sum()
        spans = map(slice, (sizes.cumsum() - sizes)[kept], sizes.cumsum()[kept])
        edges = problem.rounding.clear(lows, tally.scores)
        binnings = [
            BetaBinning(np.append(edges[s], np.inf), a[s], b[s], bin_knots(tally, starts[s]))
            for s in spans
        ]
        return BBQCurve(_mean_curve(binnings, weights), counts[kept], weights, binnings)

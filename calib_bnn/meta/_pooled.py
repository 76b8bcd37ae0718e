"""One Bayesian map for many labels: the terms of each label's log-odds, and their fit."""

from itertools import pairwise

import numpy as np
from scipy.special import logit
from sklearn.utils.extmath import randomized_svd

from calib_bnn._core import Record
from calib_bnn._core.maps import Deferred, Map
from calib_bnn._core.numerics import expit
from calib_bnn._inputs.arrays import Array, Flags, Floats, Namespace
from calib_bnn.meta._hierarchy import Cells, LabelWeights, fit_hierarchy

_PIECES, _DIRECTIONS, _ECHOES = 6, 16, 3
# In spreads of the scores. Beyond it only the order of magnitude counts.
_REACH = 4.0
# The shares of each end that are left out of a spread: masks lie there.
_TAIL = 0.05
# Rules of thumb for the variances, of the common weights and of a label's departures from them.
_BIAS, _LINE, _OWN_LINE, _BENDS = (0.05, 0.01), (0.05, 0.005), (0.01, 0.01), (0.3, 0.05)
_ROW, _PLACES = (0.01, 0.01), (0.01, 0.02)


def _squash(xp: Namespace, x: Array, reach: float) -> Array:
    inner = xp.clip(x, -reach, reach)
    excess = xp.log1p(xp.log1p(xp.abs(x - inner)))
    return inner + xp.where(x < 0, -excess, excess)


class OwnTerms(Record, name="own_terms", version=1):
    """Of a label's own score: a bias, a line on two scales, and a piecewise-linear basis."""

    centre: float
    spread: float
    label_centres: Floats
    label_spreads: Floats
    knots: tuple[float, ...]
    reach: float

    def of(self, xp: Namespace, margins: Array) -> list[Array]:
        line = _squash(xp, (margins - self.centre) / self.spread, self.reach)
        own = _squash(xp, (margins - self.label_centres) / self.label_spreads, self.reach)
        pieces = pairwise(self.knots)
        basis = [xp.clip(line, low, high) - min(max(0.0, low), high) for low, high in pieces]
        return [xp.ones_like(line), line, own, *basis]


class RowTerms(Record, name="row_terms", version=1):
    """Of the row's other labels, as the own terms alone calibrate them."""

    first: Floats  # (P, L): the weights of that first fit
    centres: Floats  # (2, L): of the log-odds, and of the number of other labels
    spreads: Floats
    directions: Floats  # (L, R): the main ways in which rows differ
    echoes: Floats  # the first of them, transposed
    reach: float

    def of(self, xp: Namespace, own_terms: list[Array]) -> list[Array]:
        standard, crowd = (
            xp.clip((part - self.centres[i, :]) / self.spreads[i, :], -self.reach, self.reach)
            for i, part in enumerate(_describe(xp, _weigh(own_terms, self.first)))
        )
        places = xp.matmul(standard, self.directions)
        # What the row's other scores would lead one to expect of this one.
        echo = xp.matmul(places[:, : self.echoes.shape[0]], self.echoes)
        return [crowd, echo, *(places[:, i : i + 1] for i in range(places.shape[1]))]


def _describe(xp: Namespace, log_odds: Array) -> tuple[Array, Array]:
    proba = expit(xp, log_odds)
    return log_odds, xp.log(xp.sum(proba, axis=1, keepdims=True) - proba + 0.05)


def _weigh(terms: list[Array], weights: Array) -> Array:
    return sum(term * weights[index, ...] for index, term in enumerate(terms))


class Pooled(Deferred, name="pooled", version=1):
    """From margins (n, L) to each label's probability.

    It predicts with the mode, which expects as many events as there were. For a rare label the
    mean of Laplace's Gaussian would expect more.
    """

    own: OwnTerms
    row: RowTerms
    weights: LabelWeights
    seed: int

    def prepared(self) -> Map:
        return _Weighed(self.own, self.row, np.ascontiguousarray(self.weights.mode.T))

    def draws(self, n_draws: int) -> Map:
        deviations = self.weights.deviations((n_draws + 1) // 2, self.seed)
        return _Drawn(self.own, self.row, self.weights.mode, deviations, n_draws)


class _Weighed(Map):
    own: OwnTerms
    row: RowTerms
    weights: Floats  # (P, L)

    def apply(self, xp: Namespace, margins: Array) -> Array:
        terms = self.own.of(xp, margins)
        return expit(xp, _weigh(terms + self.row.of(xp, terms), self.weights))


class _Drawn(Map):
    """Draws in opposite pairs. The log-odds are linear in the weights, so one of a pair is kept."""

    own: OwnTerms
    row: RowTerms
    mode: Floats  # (L, P)
    deviations: Floats  # (L, pairs, P)
    n_draws: int

    def apply(self, xp: Namespace, margins: Array) -> Array:
        design = _design(xp, self.own, self.row, margins)
        centre, shifts = (
            xp.permute_dims(xp.matmul(weights, design), (1, 2, 0))
            for weights in (self.mode[:, None, :], self.deviations)
        )
        pairs = xp.stack([centre + shifts, centre - shifts], axis=1)
        return expit(xp, xp.reshape(pairs, (-1, *margins.shape))[: self.n_draws, ...])


def _design(xp: Namespace, own: OwnTerms, row: RowTerms | None, margins: Array) -> Array:
    """Every term, of shape (L, P, n)."""
    terms = own.of(xp, margins)
    terms += row.of(xp, terms) if row else []
    return xp.stack(xp.broadcast_arrays(*(term.T for term in terms)), axis=1)


def fit_pooled(margins: Floats, outcomes: Flags, weights: Floats, seed: int) -> Pooled:
    """``weights`` are each cell's, and 0 where its outcome is not known."""
    row_weights = weights.max(axis=1)
    own = _learn_own_terms(margins, outcomes, weights, row_weights)
    kinds = [(1, *_BIAS), (1, *_LINE), (1, *_OWN_LINE), (len(own.knots) - 1, *_BENDS)]
    rate = (np.sum(weights * outcomes) + 0.5) / (weights.sum() + 1)
    # The best guess is that the model is right, unless its scores are plainly no log-odds.
    are_log_odds = abs(own.centre) < 10 and 0.1 < own.spread < 10
    guess = np.array([[own.centre, own.spread] if are_log_odds else [logit(rate), 1.0]])

    def fit(row: RowTerms | None, start: Floats) -> LabelWeights:
        def design(rows: slice) -> Floats:
            return _design(np, own, row, margins[rows])

        size = sum(kind[0] for kind in kinds)
        centre, start = (np.pad(x, [(0, 0), (0, size - x.shape[1])]) for x in (guess, start))
        return fit_hierarchy(Cells(outcomes, weights, design), kinds, centre[0], start)

    first = fit(None, np.full((margins.shape[1], 1), logit(rate))).mode
    row = _learn_row_terms(own, first.T, margins, row_weights)
    kinds += [(2, *_ROW), (row.directions.shape[1], *_PLACES)]
    return Pooled(own, row, fit(row, first), seed)


def _learn_own_terms(
    margins: Floats, outcomes: Flags, weights: Floats, row_weights: Floats
) -> OwnTerms:
    # Events and the rest count equally, so that the knots also stand where rare events lie.
    totals = np.bincount(outcomes.ravel(), weights.ravel(), 2)
    shares = weights / np.maximum(totals, 1e-300)[outcomes.astype(np.intp)]
    levels = [_TAIL, *np.linspace(0, 1, _PIECES + 1)[1:-1], 1 - _TAIL]
    marks = np.quantile(margins, levels, weights=shares, method="inverted_cdf")
    centre, spread = marks[len(marks) // 2], (marks[-1] - marks[0]) / 3 or np.ptp(margins) or 1.0
    inner = np.unique(_squash(np, (marks[1:-1] - centre) / spread, _REACH))
    low, middle, high = np.quantile(
        margins, [_TAIL, 0.5, 1 - _TAIL], axis=0, weights=row_weights, method="inverted_cdf"
    )
    spreads = np.where(high > low, (high - low) / 3, spread)
    ends = 2 * _REACH
    return OwnTerms(centre, float(spread), middle, spreads, (-ends, *inner.tolist(), ends), _REACH)


def _learn_row_terms(own: OwnTerms, first: Floats, margins: Floats, weights: Floats) -> RowTerms:
    parts = np.array(_describe(np, _weigh(own.of(np, margins), first)))
    shares = weights / weights.sum()
    centres = shares @ parts
    spreads = np.sqrt(shares @ (parts - centres[:, None]) ** 2) + 0.1
    standard = np.clip((parts[0] - centres[0]) / spreads[0], -_REACH, _REACH)
    count = min(_DIRECTIONS, *margins.shape)
    _, sizes, axes = randomized_svd(standard * np.sqrt(shares)[:, None], count, random_state=0)
    axes /= max(np.sqrt(np.mean(sizes**2)), 1)
    return RowTerms(first, centres, spreads, axes.T, axes[:_ECHOES], _REACH)

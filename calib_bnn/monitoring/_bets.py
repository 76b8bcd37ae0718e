"""Bets that forecasts are off by more than a tolerance, and the wealth that they gather.

A bet multiplies its wealth by the likelihood ratio of a shift in the log-odds against the largest
tolerated shift in that direction. The ratio is monotone in the outcome, so its mean is at most 1
under every tolerated shift. Each observation also brings a new stake, from a fund of 1 that is
never used up. The fund and all the wealth together are therefore a test supermartingale.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import xlogy

from calib_bnn._inputs.arrays import Flags, Floats, Ints
from calib_bnn._records.record import Record

# Arrays of bets have the axes (event, direction, size).
SIGNS = np.array([1.0, -1.0])
EXCESSES = np.array([0.15, 0.4, 0.9, 2.0])  # over the tolerance, in log-odds
# A bet on confidence has its nominal size at these log-odds, and stops growing at the next.
USUAL_MARGIN, _LARGEST_MARGIN = 2.0, 10.0
_CONFIDENCE_SHARE = 0.25


def fund_left(n_observations: Ints) -> Floats:
    """A little goes early, for a model that was wrong from the start. The tail is heavy."""
    return 0.15 / np.sqrt(1 + n_observations / 100) + 0.85 / np.sqrt(1 + n_observations / 30_000)


def watched_columns(n_classes: int) -> range:
    """The second of two classes says it all."""
    return range(n_classes == 2, n_classes)


class Events(NamedTuple):
    """Of shape (rows, events): each watched class, and last that the likeliest class is right."""

    forecasts: Floats
    outcomes: Flags
    scales: Floats  # how far a change of size 1 moves the log-odds

    @classmethod
    def of(cls, proba: Floats, codes: Ints) -> Self:
        watched, top = watched_columns(proba.shape[1]), proba.argmax(axis=1)
        is_top = top[:, None] == np.arange(proba.shape[1])
        confidence, others = proba[is_top], np.where(is_top, 0.0, proba)
        # The derivative of the top class's log-odds in the inverse temperature.
        rest = others.sum(axis=1)
        margins = np.log(confidence) - np.divide(
            xlogy(others, others).sum(axis=1), rest, out=np.full(len(rest), -np.inf), where=rest > 0
        )
        scales = np.ones((len(proba), len(watched) + 1))
        scales[:, -1] = margins.clip(0, _LARGEST_MARGIN) / USUAL_MARGIN
        return cls(
            np.column_stack([proba[:, watched.start :], confidence]),
            np.column_stack([codes[:, None] == np.array(watched), codes == top]),
            scales,
        )


class Round(NamedTuple):
    """Rows in the order of their observations. The rows of a group share one."""

    events: Events
    observations: Ints
    weights: Floats  # at most 1
    stakes: Floats
    places: Floats  # (rows, 2): the row's number in the stream, and its time

    def take(self, rows: Ints) -> "Round":
        events = Events._make(part[rows] for part in self.events)
        return Round._make([events, *(part[rows] for part in self[1:])])


class Bets(Record, name="monitor_bets", version=1):
    """All the bets on one segment, or on the whole stream.

    A bet's *window* is the stretch up to now over which it has gained most (Page's CUSUM). The
    windows decide nothing, but tell when a change began and how large it is.
    """

    log_wealth: Floats
    gains: Floats  # over the window
    starts: Floats  # the place where the window starts, on a first axis of 2
    totals: Floats  # over the window, on a first axis of 5: see ``play``
    log_peaks: Floats  # (event, direction): the most wealth so far, of all sizes together
    at_peaks: Floats  # on a first axis: the start's row and time, size, observed and expected rate

    @classmethod
    def fresh(cls, n_events: int, place: Floats) -> Self:
        zeros = np.zeros((n_events, len(SIGNS), len(EXCESSES)))
        starts, totals = zeros + place[:, None, None, None], np.stack([zeros] * 5)
        return cls(zeros - np.inf, zeros, starts, totals, zeros[..., 0] - np.inf, totals[..., 0])

    def log_total(self) -> float:
        return float(_log_sum(self.log_wealth.ravel()))

    def play(self, rows: Round, tolerance: float) -> tuple["Bets", Ints, Floats]:
        """The bets afterwards; and the observations, with the log of all the wealth after each."""
        firsts = np.flatnonzero(np.diff(rows.observations, prepend=-1))
        counts = np.diff(firsts, append=len(rows.observations))[:, None, None, None]

        def pooled(terms: Floats) -> Floats:
            # A mean of fair bets is fair however they are related, which a product is not.
            return terms if counts.max() == 1 else np.add.reduceat(terms, firsts) / counts

        p, y, scales = (part[:, :, None, None] for part in rows.events)
        weights, sizes = rows.weights[:, None, None, None], tolerance + EXCESSES
        shifts = SIGNS[:, None] * np.maximum(scales * sizes, tolerance)
        odds, edge_odds = np.exp(shifts), np.exp(SIGNS[:, None] * tolerance)
        norms, edge_norms = 1 - p + p * odds, 1 - p + p * edge_odds
        ratios = np.where(y, odds / edge_odds, 1.0) * edge_norms / norms
        # Linear in the weight, so it stays fair where the sampling went by the label.
        paths = _running_sum(np.log(pooled(1 - weights + weights * ratios)))

        stakes = np.log(np.add.reduceat(rows.stakes, firsts))[:, None, None, None]
        paid = stakes + _log_shares(p.shape[1]) - paths[:-1]
        paid[0] = np.logaddexp(paid[0], self.log_wealth)
        log_wealth = paths[1:] + np.logaddexp.accumulate(paid)
        by_change = _log_sum(log_wealth)

        # The windows at two moments: the last observation, and each change's peak.
        ends = np.full((2, *self.gains.shape), len(firsts))
        ends[1] = by_change.argmax(axis=0)[..., None] + 1
        paths[0] = -self.gains
        moments = np.arange(len(paths))[:, None, None, None]
        begins = len(paths) - 1 - _first_least(paths[::-1], moments[::-1] <= ends[:, None])
        is_carried = begins == 0
        starts = np.moveaxis(rows.places[firsts][begins - 1], -1, 0)
        starts = np.where(is_carried, self.starts[:, None], starts)

        # The last two give one step of iteratively reweighted least squares for the size.
        fitted = p * odds / norms
        variances, scaled = fitted * (1 - fitted), weights * scales
        working = scaled * (variances * shifts + y - fitted), scaled * scales * variances
        totals = self.totals[:, None] * is_carried
        for total, terms in zip(totals, (weights, weights * y, weights * p, *working), strict=True):
            sums = _running_sum(pooled(terms))
            total += np.take_along_axis(sums, ends, 0) - np.take_along_axis(sums, begins, 0)

        best = np.take_along_axis(log_wealth, ends[1:] - 1, 0)[0].argmax(axis=-1)
        peaks, described = by_change.max(axis=0), _describe(starts[:, 1], totals[:, 1], sizes, best)
        after = Bets(
            log_wealth[-1],
            paths[-1] - paths.min(axis=0),
            starts[:, 0],
            totals[:, 0],
            np.maximum(peaks, self.log_peaks),
            np.where(peaks > self.log_peaks, described, self.at_peaks),
        )
        return after, rows.observations[firsts], _log_sum(by_change.reshape(len(firsts), -1))


def _describe(starts: Floats, totals: Floats, sizes: Floats, best: Ints) -> Floats:
    """``at_peaks``, from the windows of all sizes. ``best`` is the size with the most wealth."""
    weight, observed, expected, response, information = totals
    weight, information = weight.clip(min=1e-100), information.clip(min=1e-100)
    estimates = SIGNS[:, None] * response / information
    # The shortest step is the most exact. Small weights favour too large a bet, never too small.
    steps = np.where(np.arange(len(sizes)) <= best[..., None], np.abs(estimates - sizes), np.inf)
    estimates = SIGNS[:, None] * estimates.clip(0, 2 * sizes)
    figures = np.stack([*starts, estimates, observed / weight, expected / weight])
    return np.take_along_axis(figures, steps.argmin(axis=-1)[None, ..., None], -1)[..., 0]


def _log_shares(n_events: int) -> Floats:
    shares = np.full(n_events, (1 - _CONFIDENCE_SHARE) / (n_events - 1))
    shares[-1] = _CONFIDENCE_SHARE
    return np.log(shares / (len(SIGNS) * len(EXCESSES)))[:, None, None]


def _first_least(values: Floats, allowed: Flags) -> Ints:
    return np.where(allowed, values, np.inf).argmin(axis=1)


def _running_sum(terms: Floats) -> Floats:
    """Down the first axis, starting from 0."""
    sums = np.zeros((len(terms) + 1, *terms.shape[1:]))
    np.cumsum(terms, axis=0, out=sums[1:])
    return sums


def _log_sum(logs: Floats) -> Floats:
    """Over the last axis. SciPy's ``logsumexp`` would take longer than the rest of an update."""
    largest = logs.max(axis=-1)
    return largest + np.log(np.exp(logs - largest[..., None]) @ np.ones(logs.shape[-1]))

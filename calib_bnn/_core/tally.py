"""A two-class problem reduced to counts, in order of score."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import log_expit

from calib_bnn._core.curves import Lines
from calib_bnn._core.reductions import BinarySet
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.binning import edges_between_groups


class Tally(NamedTuple):
    """The counts at each distinct score. Ties, repeats and weights all look alike here."""

    scores: Floats  # increasing
    positives: Floats
    weights: Floats

    @property
    def rates(self) -> Floats:
        return self.positives / self.weights

    def pool(self, starts: Ints) -> "Tally":
        """Join each run of entries that begins at one of ``starts``, at its mean score."""
        weights = np.add.reduceat(self.weights, starts)
        means = np.add.reduceat(self.scores * self.weights, starts) / weights
        # Rounding must not carry a mean into the next run.
        means = means.clip(self.scores[starts], self.scores[self.last_entries(starts)])
        return Tally(means, np.add.reduceat(self.positives, starts), weights)

    def last_entries(self, starts: Ints) -> Ints:
        return np.append(starts[1:], len(self.scores)) - 1

    def counts_between(self, starts: Ints, stops: Ints) -> tuple[Floats, Floats]:
        """The positives and negatives in each range of entries. Ranges may be empty or overlap."""
        positives = np.append(0, self.positives.cumsum())
        negatives = np.append(0, (self.weights - self.positives).cumsum())
        return positives[stops] - positives[starts], negatives[stops] - negatives[starts]

    def add_pseudo_row(self, prior: float) -> "Tally":
        """Give each entry one more row, of which the share ``prior`` is positive."""
        return Tally(self.scores, self.positives + prior, self.weights + 1)

    def edges_before(self, starts: Ints, in_probability: bool) -> Floats:
        """The cut halfway between each of these entries and the one before it."""
        below, above = self.scores[starts - 1], self.scores[starts]
        if in_probability:
            middle = np.logaddexp(log_expit(below), log_expit(above))
            middle -= np.logaddexp(log_expit(-below), log_expit(-above))
        else:
            middle = below + (above - below) / 2
        inside = np.where((below <= middle) & (middle < above), middle, below)
        return np.where(starts > 0, inside, -np.inf)

    def equal_mass_starts(self, masses: Floats, n_bins: int) -> Ints:
        edges = edges_between_groups(self.scores, self.scores, masses, n_bins)
        return np.append(0, np.searchsorted(self.scores, edges[1:-1], side="right"))

    def isotonic_starts(self) -> Ints:
        """Where each block of the isotonic regression begins."""
        return isotonic_regression(self.rates, weights=self.weights).blocks[:-1]


def interpolated_steps(tally: Tally, starts: Ints, values: Floats, in_probability: bool) -> Lines:
    """One value across each block's scores, and a straight line over each gap between blocks."""
    ends, kept = np.unique(np.append(starts, tally.last_entries(starts)), return_index=True)
    axes = "probability" if in_probability else "score"
    return Lines(tally.scores[ends], np.tile(values, 2)[kept], axes)


def run_starts(values: Floats | Ints) -> Ints:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def tally_rows(problem: BinarySet) -> Tally:
    scores, outcomes, weights, _ = problem
    if (weights == weights[0]).all():
        # Sorting values is several times faster than sorting indices, and merging is linear.
        is_positive = outcomes > 0
        negatives = np.sort(scores.compress(~is_positive))
        scores = np.concatenate([negatives, np.sort(scores.compress(is_positive))])
        order = np.argsort(scores, kind="stable")
        positives = (order >= len(negatives)) * weights[0]
    else:
        order = np.argsort(scores)
        weights = weights[order]
        positives = outcomes[order] * weights
    scores = scores[order]
    starts = run_starts(scores)
    if len(starts) == len(scores):
        return Tally(scores, positives, weights)
    return Tally(
        scores[starts], np.add.reduceat(positives, starts), np.add.reduceat(weights, starts)
    )

"""The filters side by side, weighed by how well each has predicted rows that it had not seen."""

from typing import Self

import numpy as np
from scipy.special import softmax

from calib_bnn._core import Record
from calib_bnn._core.draws import antithetic_noise
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.scores import LEAST_SCORED
from calib_bnn.online._clock import TICK_ROWS
from calib_bnn.online._filters import Filter, start_filters
from calib_bnn.online._layer import Features
from calib_bnn.online._loss import Labelled

_LEARNING_DRAWS = 16
# Taken in full, the rows' verdict on the filters finds a jump soonest. But rows that follow each
# other are seldom independent, and a tempered verdict is steadier. The shares are the mean of both.
_LEARNING_RATES = np.array([1.0, 0.1])


class Bank(Record, name="online_bank", version=1):
    features: Features
    filters: tuple[Filter, ...]
    verdicts: Floats  # (learning rates, filters)
    first_shares: Floats
    age: float
    seed: int

    @classmethod
    def start(cls, features: Features, n_rows: float, seed: int, *, has_rows: bool) -> Self:
        """Above a map that was fitted to ``n_rows``, which the filters may never get to see."""
        (first, *others), shares = start_filters(features)
        if not has_rows:
            first = first.narrowed(n_rows / len(features.centre))
        verdicts = np.eye(1, len(shares)).repeat(len(_LEARNING_RATES), axis=0)
        age = max(n_rows / TICK_ROWS, 1.0)
        return cls(features, (first, *others), verdicts, shares, age, seed)

    @property
    def shares(self) -> Floats:
        return self.verdicts.mean(axis=0)

    def after(self, ticks: float) -> Self:
        """The pace of drift may change, about once in the stream's age, so a loser can return."""
        kept = self.age / (self.age + ticks)
        return self.replace(
            filters=[each.after(ticks, self.age) for each in self.filters],
            verdicts=kept * self.verdicts + (1 - kept) * self.first_shares,
        )

    def given(self, rows: Labelled, lag: float) -> Self:
        noise = self.noise(_LEARNING_DRAWS)
        return self.replace(filters=[f.given(rows, noise, lag, self.age) for f in self.filters])

    def forecasts(self, rows: Labelled, lag: float) -> Floats:
        """Each filter's probability of each row's label."""
        noise, at_label = self.noise(_LEARNING_DRAWS), (np.arange(len(rows.labels)), rows.labels)
        each = (rows.mean_proba(f.draw(noise, lag, self.age)) for f in self.filters)
        return np.array([proba[at_label] for proba in each])

    def judged(self, forecasts: Floats, weights: Floats) -> Self:
        merits = np.outer(_LEARNING_RATES, np.log(forecasts + LEAST_SCORED) @ weights)
        return self.replace(verdicts=softmax(np.log(self.verdicts + 1e-300) + merits, axis=1))

    def noise(self, n_draws: int) -> Floats:
        return antithetic_noise(n_draws, (max(f.units.size for f in self.filters),), self.seed)

    def draw(self, counts: Ints) -> Floats:
        """So many weight vectors from each filter, with 0 for the weights that it lacks."""
        noise, ends = self.noise(counts.max()), counts.cumsum()
        weights = np.zeros((ends[-1], noise.shape[1]))
        for each, count, end in zip(self.filters, counts, ends, strict=True):
            if count:
                weights[end - count : end, : each.units.size] = each.draw(noise[:count])
        return weights

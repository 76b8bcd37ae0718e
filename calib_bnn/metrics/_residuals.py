"""Sums of outcome minus forecast, and how they would vary if the forecasts were right."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr

from calib_bnn._evaluation.null import chances_in_sample, weights_by_label
from calib_bnn._evaluation.predictions import Events
from calib_bnn._inputs.arrays import Flags, Floats

# Keeps an event that was called impossible within reach of the tilting.
_LEAST_CHANCE = 1e-12


class Residuals(NamedTuple):
    """Each row is ``counts`` observations, whose weighted residual takes one of two values."""

    outcomes: Flags
    counts: Floats
    chances: Floats  # of the event, among rows that were drawn as these were
    jumps: Floats  # the residual with the event, less the residual without it

    @classmethod
    def of(cls, events: Events, is_counted: bool) -> Self:
        forecasts, outcomes, weights, _ = events
        if is_counted:
            return cls(outcomes, weights, forecasts, np.ones(len(weights)))
        predictions = events.as_predictions()
        by_label = weights_by_label(predictions)
        if by_label is None:
            by_label = np.column_stack([weights, weights])
        chances = chances_in_sample(predictions.proba.rows(), by_label)[:, 1]
        jumps = by_label[:, 1] * (1 - forecasts) + by_label[:, 0] * forecasts
        return cls(outcomes, np.ones(len(weights)), chances, jumps)

    @property
    def variances(self) -> Floats:
        return self.counts * self.chances * (1 - self.chances) * self.jumps**2

    @property
    def fourth_cumulants(self) -> Floats:
        return self.variances * (1 - 6 * self.chances * (1 - self.chances)) * self.jumps**2

    def pvalue(self, factors: Floats | float = 1.0) -> float:
        """Two-sided, for the sum of the residuals times ``factors``.

        The tail is that of the likelihood ratio, since a normal one is far too thin where few
        events are expected. The sum moves in steps, so half of one is forgiven: of the size that
        its variance mostly comes from.
        """
        chances = self.chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        jumps, logits = self.jumps * factors, logit(chances)
        spreads = self.counts * chances * (1 - chances)
        if not jumps.any():
            return 1.0
        jumps = jumps / np.sqrt(spreads @ jumps**2)
        total = self.counts @ (jumps * (self.outcomes - chances))
        excess = abs(total) - np.average(np.abs(jumps), weights=spreads * jumps**2) / 2
        if excess <= 1e-9:
            return 1.0
        jumps = jumps * np.sign(total)

        def shortfall(tilt: float) -> float:
            return self.counts @ (jumps * (expit(logits + tilt * jumps) - chances)) - excess

        high = 1 / np.abs(jumps).max()
        while shortfall(high) < 0 and high < 1e100:
            high *= 4
        tilt = brentq(shortfall, 0, high, rtol=1e-6) if shortfall(high) >= 0 else high
        growth = np.logaddexp(0, logits + tilt * jumps) - np.logaddexp(0, logits)
        log_ratio = tilt * excess - self.counts @ (growth - tilt * jumps * chances)
        return float(2 * ndtr(-np.sqrt(2 * max(log_ratio, 0.0))))

"""The sampling error of weighted event rates, in closed form."""

import numpy as np
from scipy.special import ndtri

from calib_bnn._evaluation.grouped import rate_inflation
from calib_bnn._evaluation.predictions import Events
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import check_number


def normal_quantile(level: float) -> float:
    """How many standard errors a central interval reaches to each side."""
    return float(ndtri(0.5 + check_number("level", level, 0, 1, strict=True) / 2))


def wilson(rate: Floats | float, size: Floats | float, z: float) -> tuple[Floats, Floats]:
    """Wilson's score interval, which has a width even at a rate of 0."""
    centre = rate * size + z**2 / 2
    reach = z * np.sqrt(size * rate * (1 - rate) + z**2 / 4)
    low, high = (centre - reach) / (size + z**2), (centre + reach) / (size + z**2)
    return np.clip(low, 0, rate), np.clip(high, rate, 1)


def observed_rate(events: Events, is_counted: bool, z: float) -> tuple[float, float, float, float]:
    """The expected rate, the observed rate, and the ends of the latter's interval.

    What the forecasts explain is no noise, so the interval is narrower than a binomial one.
    """
    forecasts, outcomes, weights, _ = events
    total, squares = weights.sum(), weights if is_counted else weights**2
    expected = float(np.average(forecasts, weights=weights))
    observed = float(np.average(outcomes, weights=weights))
    rescaled = forecasts / expected * observed if expected else forecasts
    variance = squares @ (outcomes - rescaled) ** 2
    if is_counted:  # A few rows can all come out as forecast, by luck.
        variance = max(variance, weights @ (rescaled * (1 - rescaled)))
    spread = observed * (1 - observed)
    size = total**2 * (spread / variance if spread > 0 and variance > 0 else 1 / squares.sum())
    low, high = wilson(observed, size, rate_inflation(outcomes - rescaled, events).widen(z))
    return expected, observed, float(low), float(high)

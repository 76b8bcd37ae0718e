"""Decision curves."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._evaluation.grouped import rate_inflation
from calib_bnn._evaluation.predictions import read_observations
from calib_bnn._evaluation.rates import normal_quantile, wilson
from calib_bnn._inputs.arrays import Floats, as_numbers


class NetBenefit(NamedTuple):
    """A decision curve, in true positives per row."""

    thresholds: Floats  #: The risks at which treating and not treating are equally good.
    net_benefit: Floats  #: Of treating the rows whose probability is at least the threshold.
    low: Floats  #: The lower end of its confidence interval, at each threshold separately.
    high: Floats  #: The upper end.
    treat_all: Floats  #: The net benefit of treating every row.
    treat_none: Floats  #: That of treating no row, which is 0.


def net_benefit(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    thresholds: ArrayLike | None = None,
    level: float = 0.95,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "auto",
    groups: ArrayLike | None = None,
) -> NetBenefit:
    """The gain from acting on two-class probabilities, beside treating all and treating none.

    At a threshold ``t``, the net benefit is the share of true positives, less ``t / (1 - t)``
    times the share of false positives. A model is of use where it beats both plain policies.

    Parameters
    ----------
    y_true, y_proba, level, labels, sample_weight, weight_type, groups
        As in :func:`~calib_bnn.metrics.bootstrap_interval`.
    thresholds : float or array-like, optional
        Risks from 0 up to, but not including, 1. By default 0.01 to 0.99 in steps of 0.01, and
        where events are under 5%, also 0.001 to 0.009.

    Examples
    --------
    >>> from calib_bnn.decisions import net_benefit
    >>> curve = net_benefit([0, 0, 0, 1], [0.1, 0.1, 0.3, 0.6], thresholds=[0.2])
    >>> print(curve.net_benefit, curve.treat_all)
    [0.1875] [0.0625]
    """
    predictions = read_observations(y_true, y_proba, labels, sample_weight, weight_type, groups)
    events = predictions.positive_events().without_zero_weights()
    forecasts, outcomes, weights, groups = events
    z: Any = normal_quantile(level)
    total, rate = weights.sum(), np.average(outcomes, weights=weights)
    cuts = _read_thresholds(thresholds, float(rate))
    odds, order = cuts / (1 - cuts), np.argsort(forecasts)
    first_treated = np.searchsorted(forecasts[order], cuts)
    if groups is not None:
        gains = (
            (forecasts >= cut) * np.where(outcomes, 1, -cost)
            for cut, cost in zip(cuts, odds, strict=True)
        )
        z = np.array([rate_inflation(each, events).widen(z) for each in gains])
    squares = events.squares() / total**2

    def treated(values: Floats) -> Floats:
        return np.append(values[order][::-1].cumsum()[::-1], 0.0)[first_treated]

    def share(members: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Of the treated members: their share, its reach down and up, and their squares."""
        part, own = treated(weights * members / total).clip(0, 1), treated(squares * members)
        variance = own * (1 - part) ** 2 + (squares.sum() - own) * part**2
        sizes = np.full(len(cuts), 1 / squares.sum())
        np.divide(part * (1 - part), variance, out=sizes, where=(own > 0) & (part < 1 - 1e-9))
        low, high = wilson(part, sizes, z)
        return part, part - low, high - part, own

    hits, hits_down, hits_up, hit_squares = share(outcomes)
    alarms, alarms_down, alarms_up, alarm_squares = share(~outcomes)
    # The two Wilson intervals are combined as errors are, which keeps their skew on few events.
    covariance = squares.sum() * hits * alarms - hit_squares * alarms - alarm_squares * hits
    shared = -2 * z**2 * odds * covariance
    down = np.sqrt((hits_down**2 + (odds * alarms_up) ** 2 + shared).clip(min=0))
    up = np.sqrt((hits_up**2 + (odds * alarms_down) ** 2 + shared).clip(min=0))
    gain = hits - odds * alarms
    return NetBenefit(cuts, gain, gain - down, gain + up, rate - odds * (1 - rate), 0 * cuts)


def _read_thresholds(thresholds: ArrayLike | None, rate: float) -> Floats:
    if thresholds is None:
        finer = np.arange(1, 10 if rate < 0.05 else 1) / 1000
        return np.concatenate([finer, np.arange(1, 100) / 100])
    cuts = as_numbers(np.atleast_1d(thresholds), "thresholds").astype(np.float64).ravel()
    if (bad := ~((cuts >= 0) & (cuts < 1))).any():
        raise ValueError(
            f"thresholds has the value {cuts[bad][0]:g}. Pass risks of at least 0 and below 1; "
            "if these are percentages, divide by 100."
        )
    return cuts

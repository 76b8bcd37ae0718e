"""How far the smooth calibration curve is from the diagonal: ICI, E50 and E90."""

import numpy as np
from scipy.special import expit, ndtri

from calib_bnn._evaluation.grouped import inflation
from calib_bnn._evaluation.predictions import Events
from calib_bnn._evaluation.rates import normal_quantile
from calib_bnn._evaluation.recalibration import SmoothCurve, smooth_curve
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import assign_bins, equal_mass_edges

_N_POINTS, _N_DRAWS, _N_SIZES = 64, 400, 8
# In standard errors: further from the estimate than any interval reaches.
_REACH = 6.0


def curve_gaps(events: Events, logits: Floats, level: float) -> Floats:
    """The mean, median and 90th percentile of the gaps, each a row of estimate, low and high.

    Noise alone opens gaps, so an interval around the estimate would never hold a true 0. Instead
    the curve's departure from the diagonal is scaled, and a size is in the interval if noise
    could take it as far as the estimate. Scaling keeps the curve's shape, so the interval also
    holds the sizes of most of the plausible curves.
    """
    curve = smooth_curve(events, logits)
    gaps = np.abs(expit(curve.log_odds(logits)) - events.forecasts)
    quantiles = np.quantile(gaps, [0.5, 0.9], weights=events.weights, method="inverted_cdf")
    estimates = np.array([np.average(gaps, weights=events.weights), *quantiles])

    points, forecasts, masses = _condense(events, logits)
    basis = curve.basis(points)
    departure = curve.departure
    noise = _normal_draws(curve.covariance) @ basis.T

    def summarise(shifts: Floats) -> Floats:
        return _summarise(np.abs(expit(points + shifts) - forecasts), masses)

    precision = np.linalg.pinv(curve.covariance, hermitian=True)
    strength = float(np.sqrt(np.abs(departure @ precision @ departure)))
    if strength < 1e-6:  # On the diagonal, any direction will do.
        departure, strength = np.sqrt(curve.covariance.diagonal()), 1.0
    reach = _REACH / strength
    seen = summarise(basis @ curve.departure)
    ends = []
    for last in (max(0.0, 1 - reach), 1 + reach):
        shifts = np.linspace(1, last, _N_SIZES)[:, None] * (basis @ departure)
        sizes = summarise(shifts)
        errors = np.abs(summarise(shifts[:, None] + noise) - sizes[:, :, None])
        margins = np.quantile(errors, level, axis=-1) - np.abs(sizes - seen[:, None])
        ends.append([_last_accepted(*pair) for pair in zip(sizes, margins, strict=True)])
    # Noise inflates these sizes, so their upper tail can be cut sooner.
    plausible = summarise(basis @ curve.departure + noise)
    held = np.vstack([ends, np.quantile(plausible, [(1 - level) / 2, level], axis=1), estimates])
    widths = np.array([estimates - held.min(axis=0), held.max(axis=0) - estimates])
    widths[:, 0] = np.hypot(
        widths[:, 0], normal_quantile(level) * _row_error(events, logits, curve)
    )
    # Rounding must not keep an interval off 0.
    low = np.where(widths[0] < (1 - 1e-12) * estimates, estimates - widths[0], 0.0)
    return np.column_stack([estimates, low, np.minimum(estimates + widths[1], 1.0)])


def _row_error(events: Events, logits: Floats, curve: SmoothCurve) -> float:
    """The mean gap's further standard error, from which rows it is a mean over.

    It matters under sampling weights, where one heavy row both bends the curve and has a wide gap.
    """
    forecasts, outcomes, weights, _ = events
    basis, fitted = curve.basis(logits), expit(curve.log_odds(logits))
    gaps, slopes = np.abs(fitted - forecasts), weights * fitted * (1 - fitted)
    inverse = np.linalg.pinv((basis.T * slopes) @ basis, hermitian=True)
    through_curve = basis @ inverse @ ((np.sign(fitted - forecasts) * slopes) @ basis)
    own = gaps - np.average(gaps, weights=weights)
    variance = events.squares() @ (own * (own + 2 * through_curve * (outcomes - fitted)))
    return float(np.sqrt(np.maximum(variance, 0.0) * inflation(own, events).effect) / weights.sum())


def _condense(events: Events, logits: Floats) -> tuple[Floats, Floats, Floats]:
    """A few points that stand for all rows: their log-odds, forecasts and shares of the weight."""
    weights = events.weights
    information = weights * (expit(logits) * expit(-logits) + 1e-300)
    shares = weights / weights.sum() + information / information.sum() / 2
    bins = assign_bins(logits, equal_mass_edges(logits, shares, _N_POINTS))
    masses = np.bincount(bins, weights)
    points = np.bincount(bins, weights * logits) / masses
    # An exact 0 or 1 is not where its log-odds put it.
    moved = np.bincount(bins, weights * (events.forecasts - expit(logits))) / masses
    return points, expit(points) + moved, masses / masses.sum()


def _normal_draws(covariance: Floats) -> Floats:
    """The same on every call, and stratified, so that few are enough."""
    generator = np.random.RandomState(0)
    strata = ndtri((np.arange(_N_DRAWS) + 0.5) / _N_DRAWS)
    draws = np.column_stack([generator.permutation(strata) for _ in covariance])
    variances, axes = np.linalg.eigh(covariance)
    return draws @ (axes * np.sqrt(variances.clip(min=0))) @ axes.T


def _summarise(gaps: Floats, masses: Floats) -> Floats:
    """The three figures over the last axis, stacked along a new first one."""
    order = gaps.argsort(axis=-1)
    reached = masses[order].cumsum(axis=-1)
    places = np.stack([(reached < share).sum(axis=-1) for share in (0.5, 0.9)], axis=-1)
    quantiles = np.take_along_axis(gaps, np.take_along_axis(order, places, -1), -1)
    return np.stack([gaps @ masses, quantiles[..., 0], quantiles[..., 1]])


def _last_accepted(sizes: Floats, margins: Floats) -> float:
    """The size at which the margin of acceptance reaches 0."""
    last = np.flatnonzero(margins >= 0).max(initial=0)
    if last == len(sizes) - 1 or margins[last] < 0:
        return float(sizes[last])
    return float(np.interp(0, margins[[last + 1, last]], sizes[[last + 1, last]]))

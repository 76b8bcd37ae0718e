"""A scale of its own for a segment whose scores are in other units, as after a new model version.

It comes before the common curve, which would otherwise bend to serve both.
"""

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.base_map import fit_base_map
from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import softmax
from calib_bnn._covariates.effects import Levels
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace
from calib_bnn._inputs.scores import LEAST_SCORED


class SegmentScales(Map, name="segment_scales", version=1):
    """From ``[logits, covariates]`` to the same, with each level's logits times its factor."""

    term: Levels
    factors: Floats
    origin: Floats  # the logits of scores that are all 0

    def apply(self, xp: Namespace, x: Array) -> Array:
        logits, covariates = x[:, : self.origin.shape[0]], x[:, self.origin.shape[0] :]
        factors = xp.take(self.factors, self.term.index(xp, covariates), axis=0)[:, None]
        scaled = (logits - self.origin) * factors + self.origin
        return xp.concat([xp.astype(scaled, x.dtype), covariates], axis=1)


def rescale_segments(
    data: CalibrationSet, covariates: Floats, terms: list[Levels], origin: Floats, *, has_bias: bool
) -> tuple[list[SegmentScales], CalibrationSet]:
    """The scores propose each level's factor, and the labels only accept or refuse it."""
    found = []
    for term in terms:
        levels, n_levels = term.index(np, covariates), len(term.values) + 2
        factors = _to_common_margin(data, origin, levels, n_levels)
        evened = _rescaled(data, covariates, SegmentScales(term, factors, origin))
        scale, bias = fit_base_map(evened, with_bias=has_bias)
        losses = [_log_losses(rows, scale, bias) for rows in (data, evened)]
        gains = np.bincount(levels, data.weights * (losses[0] - losses[1]), n_levels)
        # As in the Bayesian information criterion, for the factor and for the choice of level.
        if np.any(is_accepted := gains > np.log1p(data.total_weight)):
            found.append(SegmentScales(term, np.where(is_accepted, factors, 1.0), origin))
            data = _rescaled(data, covariates, found[-1])
    return found, data


def _to_common_margin(data: CalibrationSet, origin: Floats, levels: Ints, n_levels: int) -> Floats:
    """Factors that give all levels the same median lead of the top class, which ignores masks."""
    margins = np.diff(np.partition(data.logits - origin, -2, axis=1)[:, -2:])[:, 0]
    order = np.lexsort([margins, levels])
    sizes = np.bincount(levels, data.weights, n_levels)
    middles = np.searchsorted(np.cumsum(data.weights[order]), np.cumsum(sizes) - sizes / 2)
    medians = margins[order[middles.clip(max=len(order) - 1)]]
    common = np.quantile(medians, 0.5, weights=sizes, method="inverted_cdf")
    is_known = (sizes > 0) & (medians > 0) & (common > 0)
    return np.divide(common, medians, out=np.ones(n_levels), where=is_known)


def _rescaled(data: CalibrationSet, covariates: Floats, scales: SegmentScales) -> CalibrationSet:
    table = scales.apply(np, np.hstack([data.logits, covariates]))
    return data._replace(logits=table[:, : data.n_classes])


def _log_losses(data: CalibrationSet, scale: float, bias: Floats) -> Floats:
    proba = softmax(np, data.logits.astype(np.float64) * scale + bias)
    return -np.log(proba[np.arange(len(proba)), data.labels].clip(LEAST_SCORED))

"""The mean over draws as a table, where it is a curve in two classes' margin."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from calib_bnn._core.curves import Lines
from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import by_column
from calib_bnn._core.reading import ScoreReader
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_keys
from calib_bnn._records.record import parts_of

# A piece is tried at its quarters, which then become knots too, so the error left is far smaller.
_SHARES = np.linspace(0, 1, 5)
_TOLERANCE, _RELATIVE_TOLERANCE = 1e-6, 1e-4
_ROUNDS, _MOST_PIECES = 12, 20_000
_FIRST_MARGINS = np.sinh(np.linspace(-7, 7, 141))


class _Table(Map):
    """Straight lines in log-odds. Where they hold NaN, and beyond them, the map itself answers."""

    exact: Map
    margins: Floats
    log_odds: Floats
    shared_margin: float | None = None  # of rows off the path too, which the map also answers

    def apply(self, xp: Namespace, logits: Array) -> Array:
        margins = logits[:, 1] - logits[:, 0]
        odds = np.interp(margins, self.margins, self.log_odds, np.nan, np.nan)
        if self.shared_margin is not None:
            odds[np.abs(margins - self.shared_margin) < 1e-9] = np.nan
        np.exp(odds, out=odds)
        first = 1 / (1 + odds)
        proba = np.array([first, first * odds]).T
        if (is_missing := np.isnan(first)).any():
            # Most are copies of a few rows, such as a probability of 0.
            missing = logits[is_missing]
            _, firsts, places = np.unique(row_keys(missing), return_index=True, return_inverse=True)
            proba[is_missing] = self.exact.apply(np, missing[firsts])[places]
        return proba


def logits_by_margin(reader: ScoreReader | None) -> Callable[[Floats], Floats]:
    """The two logits that a reader gives for each log-odds or margin."""
    if reader is None:
        return lambda margins: np.outer(margins, [-0.5, 0.5])
    if reader.input_type == "logits":
        return lambda margins: reader.apply(np, margins[:, None])
    plain = reader.replace(certainty=1.0, is_logarithm=False, rest_rounding=None)
    return lambda log_odds: plain.apply(np, expit(np.outer(log_odds, [-1, 1])))


def tabulate(exact: Map, logits_at: Callable[[Floats], Floats], *, tells_zeros: bool) -> Map:
    """``exact`` is prepared, and its rows all lie on the path ``logits_at``.

    But two probabilities of 0 do not. With ``tells_zeros``, the map tells them from two halves.
    """

    def evaluate(places: Floats) -> Floats:
        logits = by_column(np, logits_at(places.ravel()))
        with np.errstate(divide="ignore"):
            log_odds = np.diff(np.log(exact.apply(np, logits)))[:, 0]
        log_odds[np.abs(log_odds) > 700] = np.nan  # Their odds would overflow.
        return np.reshape([places.ravel(), np.diff(logits)[:, 0], log_odds], (3, *places.shape))

    points = evaluate(_first_places(exact, logits_at))
    kept, ends = [points], np.stack([points[:, :-1], points[:, 1:]], axis=-1)
    for left in reversed(range(_ROUNDS)):
        inner = evaluate(ends[0, :, :1] + np.diff(ends[0]) * _SHARES[1:-1])
        pieces = np.concatenate([ends[..., :1], inner, ends[..., 1:]], axis=-1)
        is_bent = _is_bent(*pieces[1:])
        is_last = not left or not 0 < 4 * is_bent.sum() <= _MOST_PIECES
        inner[2, is_bent & is_last] = np.nan
        kept.append(inner.reshape(3, -1))
        if is_last:
            break
        ends = np.stack([pieces[:, is_bent, :-1], pieces[:, is_bent, 1:]], -1).reshape(3, -1, 2)
    _, margins, log_odds = np.hstack(kept)
    margins, first = np.unique(margins, return_index=True)
    even = np.diff(logits_at(np.zeros(1))).item()
    return _Table(exact, margins, log_odds[first], even if tells_zeros else None)


def _first_places(exact: Map, logits_at: Callable[[Floats], Floats]) -> Floats:
    """The map's own knots follow the rows, so no bump between two first places goes unseen."""
    margins = np.diff(logits_at(_FIRST_MARGINS))[:, 0]
    order = np.argsort(margins)
    own = np.concatenate([[], *(lines.knots for lines in parts_of(exact, Lines))])
    places = np.interp(np.r_[own, -own], margins[order], _FIRST_MARGINS[order])
    return np.union1d(_FIRST_MARGINS, places)


def _is_bent(margins: Floats, log_odds: Floats) -> Array:
    widths = margins[:, -1:] - margins[:, :1]
    shares = (margins - margins[:, :1]) / np.where(widths == 0, 1, widths)
    line = log_odds[:, :1] + shares * (log_odds[:, -1:] - log_odds[:, :1])
    # An error in log-odds moves a probability by this share of it, at most.
    slope = expit(-np.abs(log_odds).min(axis=1)) + (np.ptp(np.sign(log_odds), axis=1) > 0) / 2
    errors = np.abs(log_odds - line).max(axis=1)
    is_straight = (errors * slope <= _TOLERANCE) & (errors <= _RELATIVE_TOLERANCE)
    return ~is_straight & ~np.isnan(log_odds).all(axis=1)

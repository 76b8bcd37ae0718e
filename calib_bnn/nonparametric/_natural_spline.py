"""Natural cubic splines, held as their values at the knots."""

import numpy as np
from scipy.interpolate import CubicSpline

from calib_bnn._inputs.types import Floats


def evaluate(knots: Floats, values: Floats, x: Floats) -> Floats:
    """The splines through each row of ``values``, at ``x``. They are straight beyond the ends."""
    spline = CubicSpline(knots, values, axis=-1, bc_type="natural")
    inside = x.clip(knots[0], knots[-1])
    end_slopes = spline(knots[[0, -1]], 1)
    return spline(inside) + (x - inside) * end_slopes[..., (x > inside).astype(np.intp)]


def bends(knots: Floats) -> Floats:
    """Values at the knots of splines whose roughness is the sum of their squared coefficients.

    Roughness is the integral of the squared second derivative. With a straight line they span all
    the splines, and each is zero at 0, so that far knots cannot spoil the conditioning near it.
    """
    if len(knots) == 2:
        return np.empty((2, 0))
    inner, gaps = knots[1:-1], np.diff(knots)
    # Second derivatives d at the inner knots have the roughness d @ gram @ d, and turn the
    # slope of the chords by gram @ d.
    gram = (
        np.diag(2 * (gaps[:-1] + gaps[1:])) + np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)
    ) / 6
    hinges = np.maximum((knots[:, None] - inner) * np.where(inner < 0, -1, 1), 0)
    return hinges @ np.linalg.cholesky(gram)

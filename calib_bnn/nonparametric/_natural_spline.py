"""Natural cubic splines, held as their values at the knots."""

import numpy as np
from scipy.interpolate import CubicSpline

from calib_bnn._core.curves import find_pieces
from calib_bnn._core.maps import Map
from calib_bnn._inputs.types import Array, Floats, Namespace


class _Cubics(Map):
    """A cubic between each two knots, and a straight line beyond the ends."""

    knots: Floats
    coefficients: Floats  # (4, ..., pieces), from the highest power down

    def apply(self, xp: Namespace, x: Array) -> Array:
        inside = xp.minimum(xp.maximum(x, self.knots[:1]), self.knots[-1:])
        piece = find_pieces(xp, self.knots, inside)
        t = inside - xp.take(self.knots, piece, axis=0)
        a, b, c, d = (xp.take(self.coefficients[power, ...], piece, axis=-1) for power in range(4))
        values = ((a * t + b) * t + c) * t + d
        return values + (x - inside) * ((3 * a * t + 2 * b) * t + c)


def natural_spline(knots: Floats, values: Floats) -> Map:
    """The splines through each row of ``values``."""
    coefficients = CubicSpline(knots, values, axis=-1, bc_type="natural").c
    return _Cubics(knots, np.ascontiguousarray(np.moveaxis(coefficients, 1, -1)))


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

"""Intervals that also allow for an error which a calibrator's own posterior cannot see."""

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._core.draws import PosteriorCalibrator
from calib_bnn._core.fitted import Fitted
from calib_bnn._core.maps import Map
from calib_bnn._inputs.arrays import Floats


def spanning_interval(
    calibrator: PosteriorCalibrator, other: Map, X: ArrayLike, level: float, n_draws: int
) -> tuple[Floats, Floats]:
    """The least interval that holds the calibrator's own, and that of ``other`` in its place."""
    twin = Fitted(calibrator).with_map(other)
    own, others = (
        PosteriorCalibrator.predict_interval(one, X, level, n_draws) for one in (calibrator, twin)
    )
    return np.minimum(own[0], others[0]), np.maximum(own[1], others[1])

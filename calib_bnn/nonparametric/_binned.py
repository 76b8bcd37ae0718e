"""What the calibrators with a Beta posterior in each bin share."""

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._core.draws import INTERVAL_DRAWS
from calib_bnn._core.reductions import BayesianBinaryMapCalibrator
from calib_bnn._inputs.types import Floats


class BinnedCalibrator(BayesianBinaryMapCalibrator):
    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, n_draws: int = INTERVAL_DRAWS
    ) -> tuple[Floats, Floats]:
        """A central credible interval for each probability: ``(lower, upper)``, each (n, K).

        It is about the mean of the score's bin. In a bin of one class the posterior can be so
        skewed that its mean lies outside; the interval is then widened to hold ``predict_proba``.
        """
        lower, upper = super().predict_interval(X, level, n_draws)
        proba = np.asarray(self.predict_proba(X))
        return np.minimum(lower, proba), np.maximum(upper, proba)

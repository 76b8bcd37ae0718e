import numpy as np
import pytest
from scipy import stats

from calib_bnn.regression import GPBetaCalibrator, QuantileCalibrator, VarianceScaling

CALIBRATORS = [VarianceScaling(), QuantileCalibrator(), GPBetaCalibrator(random_state=0)]
for_each_calibrator = pytest.mark.parametrize(
    "template", CALIBRATORS, ids=lambda template: type(template).__name__
)


def skewed(n_rows, seed=0, drift=0.0):
    """Reported moments, targets and their true distribution. ``drift`` ties errors to the mean."""
    rng = np.random.default_rng(seed)
    mean, std = rng.uniform(-3, 3, n_rows), rng.uniform(0.5, 1.5, n_rows)
    truth = stats.gamma(2, mean + drift * np.sin(mean) - std, std * np.exp(0.3 * drift * mean))
    return np.column_stack([mean, std]), truth.rvs(random_state=rng), truth

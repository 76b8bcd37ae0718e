import numpy as np
from scipy.special import expit
from sklearn.frozen import FrozenEstimator

from calib_bnn import OnlineCalibrator, PlattScaling

GRID = np.linspace(-3, 3, 13)


def rows(n_rows, shift=0.0, seed=0):
    """Margins whose true log-odds are half of them, plus ``shift``; and their labels."""
    rng = np.random.default_rng(seed)
    margins = rng.normal(0, 3, n_rows)
    return margins, (rng.random(n_rows) < expit(margins / 2 + shift)).astype(int)


def online(**params):
    return OnlineCalibrator(PlattScaling(), random_state=0, **params)


def frozen(calibrator):
    return OnlineCalibrator(FrozenEstimator(calibrator), random_state=0)


def error(calibrator, shift=0.0, **when):
    """The greatest distance from the true probabilities."""
    return np.abs(calibrator.predict_proba(GRID, **when)[:, 1] - expit(GRID / 2 + shift)).max()


def width(calibrator, **when):
    lower, upper = calibrator.predict_interval(GRID, **when)
    return (upper - lower).mean()


def daily(n_days, shift=0.0, start=0, calibrator=None, n_rows=200):
    calibrator = calibrator or online()
    for day in range(start, start + n_days):
        calibrator.partial_fit(*rows(n_rows, shift, day), time=date(day))
    return calibrator


def date(day):
    return np.datetime64("2025-01-01") + day

from functools import partial

import numpy as np
from scipy.special import expit

from calib_bnn import metrics
from calib_bnn.metrics import expected_calibration_error as ece


def _part(field, metric, *rows, **options):
    return getattr(metrics.decompose_score(*rows, metric=metric, **options), field)


# The public function behind each of ``get_scorer_names``.
METRICS = {
    "ece": ece,
    "classwise_ece": partial(ece, kind="classwise"),
    "positive_ece": partial(ece, kind="positive"),
    "equal_mass_ece": partial(ece, strategy="quantile"),
    "debiased_ece": partial(ece, norm="l2", debias=True),
    "mce": partial(ece, norm="max"),
    "smooth_ece": metrics.smooth_calibration_error,
    "ks": metrics.ks_calibration_error,
    "mmce": metrics.maximum_mean_calibration_error,
    "skce": metrics.squared_kernel_calibration_error,
    "log_loss": partial(_part, "score", "log_loss"),
    "brier": partial(_part, "score", "brier"),
    "log_loss_miscalibration": partial(_part, "miscalibration", "log_loss"),
    "brier_miscalibration": partial(_part, "miscalibration", "brier"),
}


def draw(n_rows=200, n_classes=3, seed=0, sharpen=1.5):
    """Labels, and probabilities whose logits are ``sharpen`` times the true ones."""
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.ones(n_classes), n_rows)
    y = (rng.random((n_rows, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return y, truth**sharpen / (truth**sharpen).sum(axis=1, keepdims=True)


def draw_risks(n_rows, centre, slope=1.0, shift=0.0, seed=0):
    """Outcomes, their predicted risks, and their true risks."""
    rng = np.random.default_rng(seed)
    spread = rng.normal(0, 1.2, n_rows)
    truth = expit(centre + shift + slope * spread)
    return (rng.random(n_rows) < truth).astype(int), expit(centre + spread), truth


def sample_by_label(y, risk):
    """Every event and a tenth of the other rows, with the weights that undo that."""
    kept = (y == 1) | (np.arange(len(y)) % 10 == 0)
    return y[kept], risk[kept], np.where(y[kept], 1.0, 10.0)

"""A density for each class, as a feature of the last layer."""

import numpy as np
from sklearn.metrics import log_loss

from calib_bnn import TemperatureScaling
from tests.bnn.common import bnn


def unequally_wide(n_rows, rng):
    labels = rng.integers(4, size=n_rows)
    widths = np.geomspace(0.3, 2.4, 4)[labels, None]
    return np.eye(4)[labels] + widths * rng.normal(size=(n_rows, 4)), labels


def test_few_rows_show_that_classes_are_unequally_wide(no_networks):
    rng = np.random.default_rng(0)
    rows, (new, labels) = unequally_wide(120, rng), unequally_wide(3000, rng)
    ours, temperature = (
        log_loss(labels, model.fit(*rows).predict_proba(new))
        for model in (bnn(), TemperatureScaling())
    )
    assert ours < 0.6 * temperature  # Without the discriminant it is 0.8.


def test_a_score_beyond_two_separate_classes_stays_sure():
    rng = np.random.default_rng(0)
    y = (rng.random(100) < 0.5).astype(int)
    fitted = bnn().fit(6 * y - 3 + rng.normal(0, 0.5, 100), y)
    assert fitted.predict_proba([5, 10, 100.0])[:, 1].min() > 0.995

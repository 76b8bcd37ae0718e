"""A masked class gets exactly 0, unless the fit saw a label under a mask."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

import calib_bnn as cb
from tests.common import assert_is_distribution, for_each_calibrator, make, overconfident
from tests.export.common import assert_exports_agree


def with_masks(seed, mask=-np.inf):
    logits = overconfident(600, seed=seed)[0]
    logits[::2, 2] = mask
    noise = np.random.default_rng([seed, 1]).gumbel(size=logits.shape)
    return logits, (logits / 2 + noise).argmax(axis=1)


@for_each_calibrator()
def test_a_mask_gets_nothing_and_the_other_classes_are_calibrated(kind):
    model, (new, labels) = make(kind).fit(*with_masks(0)), with_masks(1)
    assert_is_distribution(proba := model.predict_proba(new), new.shape)
    assert proba[::2, 2].max() == 0 < proba[1::2].min()
    if hasattr(model, "predict_interval"):
        assert model.predict_interval(new[:2])[1][0, 2] == 0
    if kind is not cb.IdentityCalibrator:
        assert log_loss(labels, proba) < 1.15 * log_loss(labels, softmax(new / 2, axis=1))


@pytest.mark.parametrize("kind", [cb.BNNCalibrator, cb.VectorScaling])
def test_also_where_the_fit_saw_none(kind):
    model = make(kind).fit(*overconfident()[:2])
    for mask in (-np.inf, np.finfo(np.float32).min):
        assert model.predict_proba(with_masks(1, mask)[0])[::2, 2].max() == 0


def test_a_label_under_a_mask_shows_that_it_only_means_unlikely():
    logits, labels = with_masks(0)
    labels[0] = 2
    assert cb.TemperatureScaling().fit(logits, labels).predict_proba(logits).min() > 0


def test_exports_keep_masks_in_columns_of_any_order():
    logits, labels = with_masks(0)
    model = cb.VectorScaling(classes=[2, 0, 1]).fit(logits[:, [2, 0, 1]], labels)
    assert model.predict_proba(logits[::2, [2, 0, 1]])[:, 2].max() == 0
    assert_exports_agree(model, logits[:20, [2, 0, 1]])


@pytest.mark.parametrize("sentinels", [[-9999], [-65504], [-1e9], [-9999, -65504, -np.inf]])
def test_a_sentinel_gives_the_result_of_minus_infinity(sentinels):
    logits, labels, _ = overconfident(400, 4)
    is_cut = logits < logits.max(axis=1, keepdims=True) - 12

    def result(values):
        scores = np.where(is_cut, np.resize(values, logits.shape), logits)
        return cb.VectorScaling().fit(scores, labels).predict_proba(scores)

    np.testing.assert_allclose(result(sentinels), result([-np.inf]), atol=1e-9)


@pytest.mark.parametrize(
    "form", [lambda z: -np.exp(-z / 2), lambda z: z + np.array([-5e5, 5e5, 0, 0])]
)
def test_logits_that_are_only_very_low_are_no_masks(form):
    logits, labels, _ = overconfident(400, 4)
    model = cb.VectorScaling(classes=range(4)).fit(form(logits), labels)
    assert model.predict_proba(form(logits)).min() > 0

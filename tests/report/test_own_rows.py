"""A calibrator is not judged on the rows that it was fitted to, and always is on others."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from calib_bnn import MultilabelCalibrator, PlattScaling, TemperatureScaling, load, save
from calib_bnn._core.digest import Outcomes, digest_rows
from calib_bnn.report import calibration_report


def risks(n_rows, seed, grades=None, level=-1):
    rng = np.random.default_rng(seed)
    risk = expit(rng.normal(level, 1.5, n_rows))
    if grades:
        risk = (np.floor(risk * grades) + 0.5) / grades
    return risk, (rng.random(n_rows) < risk) * 1


def is_known(old, new):
    old, new = ((risk[:, None], y, np.ones(len(y))) for risk, y in (old, new))
    return any(digest.is_of(Outcomes.of(*new)) for digest in digest_rows(*old))


def refuses(fitted, X, y, **options):
    with pytest.raises(ValueError, match="rows that the calibrator was fitted to"):
        calibration_report(X, y, fitted, refit=False, **options)


@pytest.mark.parametrize("grades", [None, 10])
def test_own_rows_are_refused_however_they_were_kept(tmp_path, grades):
    risk, y = risks(3000, 0, grades)
    save(PlattScaling().fit(risk, y), tmp_path / "m.calib")
    fitted = load(tmp_path / "m.calib")
    for kept in risk, risk.astype(np.float32), risk.round(3), risk.round(5):
        refuses(fitted, kept[::-1], y[::-1])


def test_most_of_the_rows_are_enough():
    risk, y = risks(4000, 0)
    refuses(PlattScaling().fit(risk[:3200], y[:3200]), risk, y)
    refuses(PlattScaling().fit(risk, y), risk[:3200], y[:3200])


def test_classes_in_any_order_labels_and_counts():
    rng = np.random.default_rng(0)
    logits, names = rng.normal(0, 2, (200, 3)), np.array(["c", "a", "b"])
    y = names[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    refuses(TemperatureScaling(classes=names).fit(logits, y), logits, y)
    tags = rng.logistic(size=logits.shape) < logits
    refuses(MultilabelCalibrator(PlattScaling()).fit(logits, tags), logits, tags)
    risk, y, counts = np.repeat([0.1, 0.3, 0.6], 2), [0, 1] * 3, [901, 97, 412, 180, 163, 250]
    refuses(PlattScaling().fit(risk, y, counts), risk, y, sample_weight=counts)


@settings(max_examples=60)
@given(
    st.sampled_from([8, 40, 500, 5000]),
    st.sampled_from([None, 1, 2, 5, 1000, 10_000]),
    st.sampled_from([-1, -3]),
    st.integers(0, 10**6),
)
def test_new_rows_are_never_taken_for_the_old(n_rows, grades, level, seed):
    old = risks(n_rows, seed, grades, level)
    assert not is_known(old, risks(n_rows, seed + 1, grades, level))
    # The same borrowers, a month later.
    later = (np.random.default_rng(seed + 1).random(n_rows) < old[0]) * 1
    assert n_rows < 500 or not is_known(old, (old[0], later))


def test_the_digest_is_small_and_does_not_depend_on_the_order():
    risk, y = risks(100_000, 0)
    digests = [digest_rows(risk[::step, None], y[::step], np.ones(len(y))) for step in (1, -1)]
    assert digests[0] == digests[1]
    assert len(repr(digests[0])) < 1200


def test_a_file_without_a_digest_is_judged():
    rows = risks(100, 0)
    del (fitted := PlattScaling().fit(*rows))._digest
    assert not calibration_report(*rows, fitted, refit=False).to_dict()["miscalibrated"]

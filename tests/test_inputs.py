"""The input rules, seen through the simplest calibrators."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError

from calib_bnn import IdentityCalibrator, TemperatureScaling
from calib_bnn.exceptions import AmbiguousScoresWarning
from tests.common import assert_is_distribution, overconfident

LOGITS, LABELS, _ = overconfident(40)
PROBA = softmax(LOGITS, axis=1)


def unchanged(scores, labels=LABELS, **params):
    return IdentityCalibrator(**params).fit(scores, labels).predict_proba(scores)


def with_value(array, row, value):
    changed = np.array(array, dtype=type(value) if isinstance(value, float) else object)
    changed[row] = value
    return changed


@pytest.mark.parametrize(
    "container",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        jnp.asarray,
        lambda z: jnp.asarray(z, jnp.bfloat16),
        lambda z: z.astype(np.int8),
        lambda z: z.astype(np.longdouble),
        lambda z: pd.DataFrame(z, index=range(500, 460, -1)),
        lambda z: pd.DataFrame(z).astype("Float64"),
    ],
)
def test_containers(container):
    whole = LOGITS.round()
    np.testing.assert_allclose(unchanged(container(whole)), softmax(whole, axis=1))


def test_torch_tensors_that_track_gradients():
    torch = pytest.importorskip("torch")
    scores = torch.tensor(LOGITS, requires_grad=True)
    np.testing.assert_allclose(unchanged(scores, torch.tensor(LABELS)), PROBA)


@pytest.mark.parametrize("scores", [PROBA, 100 * PROBA, np.log(PROBA), LOGITS + 50])
def test_each_form_of_score_is_recognised(scores):
    np.testing.assert_allclose(unchanged(scores), PROBA)


def test_one_column_is_the_score_of_the_second_class():
    margins, labels = LOGITS[:, 0], np.where(LABELS == 0, "yes", "no")
    for scores in (margins, expit(margins)):
        np.testing.assert_allclose(unchanged(scores, labels)[:, 1], expit(margins))


def test_ambiguous_scores_draw_a_warning_that_input_type_silences():
    sigmoids = expit(LOGITS)
    with pytest.warns(AmbiguousScoresWarning, match="read as probabilities"):
        guessed = unchanged(sigmoids)
    np.testing.assert_allclose(guessed, sigmoids / sigmoids.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(unchanged(sigmoids, input_type="probabilities"), guessed)
    np.testing.assert_allclose(unchanged(sigmoids, input_type="logits"), softmax(sigmoids, axis=1))


def test_logits_after_a_fit_on_probabilities_are_refused():
    with pytest.raises(ValueError, match=r"row 0 has the value .* outside \[0, 1\]"):
        IdentityCalibrator().fit(PROBA, LABELS).predict_proba(LOGITS)


def test_a_zero_becomes_half_the_least_positive_probability():
    calibrator = TemperatureScaling(smoothing=False).fit([0, 0.1, 0.1, 0.8, 0.8], [0, 0, 1, 1, 1])
    expected = expit(np.log(0.05 / 1) / calibrator.temperature_)
    assert calibrator.predict_proba([0.0])[0, 1] == pytest.approx(expected)


def test_classes_names_the_columns_in_their_order():
    names = np.array(["dog", "ant", "cat"])
    by_argument = unchanged(LOGITS, names[LABELS % 2], classes=names)
    by_header = unchanged(pd.DataFrame(LOGITS, columns=names), names[LABELS])
    for proba in (by_argument, by_header):
        np.testing.assert_allclose(proba, PROBA[:, [1, 2, 0]])


@pytest.mark.parametrize("headers", [[1, 2, 3], [1, 2, 0], ["1", "2", "3"]])
@pytest.mark.parametrize("label_type", [int, float])
def test_numbered_headers_name_the_columns_when_y_lacks_a_class(headers, label_type):
    names = np.array(headers).astype(label_type)
    table = pd.DataFrame(LOGITS, columns=headers)
    calibrator = IdentityCalibrator().fit(table, names[LABELS % 2])
    np.testing.assert_array_equal(calibrator.predict(table), names[LOGITS.argmax(axis=1)])


def test_numbered_columns_in_another_order_than_in_fit_are_refused():
    table = pd.DataFrame(LOGITS, columns=[7, 5, 6])
    calibrator = IdentityCalibrator().fit(table, table.columns[LABELS])
    np.testing.assert_allclose(calibrator.predict_proba(table), PROBA[:, [1, 2, 0]])
    with pytest.raises(ValueError, match=r"fit saw the classes in the order \[7, 5, 6\]"):
        calibrator.predict_proba(table[[5, 6, 7]])


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        (with_value(LOGITS, 7, np.nan), LABELS, "NaN, first in row 7"),
        (with_value(LOGITS, 8, np.inf), LABELS, "plus infinity .* row 8"),
        (with_value(LOGITS, 9, -np.inf), LABELS, "Every logit in row 9"),
        (np.ma.masked_greater(LOGITS, 5), LABELS, "masked value"),
        (LOGITS[:, :2], LABELS, "2 classes but the labels have 3"),
        (LOGITS[:0], LABELS[:0], "no rows"),
        (LOGITS[None], LABELS, r"shape \(1, 40, 3\)"),
        (LOGITS, LABELS[:30], "30 rows but there are 40"),
        (LOGITS, np.eye(3)[LABELS], "argmax"),
        (LOGITS, with_value(LABELS, 3, 0.5), "continuous. y has 0.5 in row 3"),
        (LOGITS, with_value(LABELS, 4, np.nan), "NaN or infinity in row 4"),
        (LOGITS, with_value(LABELS.astype(str), 5, None), "missing label .* row 5"),
        (LOGITS, ["a", 1] * 20, "mixes types"),
        (LOGITS, ["a", "b"] * 20, "classes="),
        (LOGITS, [1, 3] * 20, "classes="),
    ],
)
def test_bad_input_is_named(scores, labels, message):
    calibrator = IdentityCalibrator().fit(LOGITS, LABELS)
    with pytest.raises(ValueError, match=message):
        calibrator.fit(scores, labels)
    with pytest.raises(NotFittedError):
        calibrator.predict_proba(LOGITS)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (with_value(np.ones(40), 2, -1.0), "-1.0 in row 2"),
        (with_value(np.ones(40), 3, np.nan), "nan in row 3"),
        (np.zeros(40), "zero"),
        (np.ones(39), "39 rows"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        IdentityCalibrator().fit(LOGITS, LABELS, weights)


def test_an_error_counts_rows_across_blocks():
    scores = with_value(np.ones((50_000, 3)), 43_210, np.nan)
    with pytest.raises(ValueError, match="row 43210"):
        IdentityCalibrator().fit(LOGITS, LABELS).predict_proba(scores)


@given(arrays(float, (6, 3), elements=st.floats(0, 1, allow_subnormal=True)))
def test_the_floor_keeps_the_order_of_any_probabilities(new):
    calibrator = TemperatureScaling().fit(PROBA.round(2), LABELS)
    proba = calibrator.predict_proba(new)
    assert_is_distribution(proba, new.shape)
    in_order = np.take_along_axis(proba, new.argsort(axis=1), axis=1)
    assert np.all(np.diff(in_order, axis=1) >= 0)

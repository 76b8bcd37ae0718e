"""Labels that mark padding, columns that the labels contradict, and headers that name classes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import calib_bnn as cb
from calib_bnn.exceptions import AmbiguousScoresWarning, WeakEvidenceWarning
from calib_bnn.metrics import expected_calibration_error
from calib_bnn.report import calibration_report
from tests.common import for_each_calibrator, make, overconfident

LOGITS, CODES, _ = overconfident(400, 4)
NAMES = np.array(["owl", "cat", "eel", "dog"])


@for_each_calibrator()
@pytest.mark.parametrize("sentinel", [-100, 255])
def test_a_sentinel_is_refused_unless_it_is_named(kind, sentinel):
    logits, codes, _ = overconfident()
    labels = np.where(codes == 2, sentinel, codes)
    with pytest.raises(ValueError, match=f"label {sentinel} usually marks padding.*classes="):
        make(kind).fit(logits, labels)
    assert make(kind, classes=[0, 1, sentinel]).fit(logits, labels).score(logits, labels) > 0.6


@pytest.mark.parametrize("labels", [np.where(CODES == 3, -100.0, CODES), np.r_[255, CODES[1:]]])
def test_metrics_and_the_report_refuse_a_sentinel(labels):
    with pytest.raises(ValueError, match=r"marks padding.*labels="):
        expected_calibration_error(labels, softmax(LOGITS, axis=1))
    with pytest.raises(ValueError, match="marks padding"):
        calibration_report(LOGITS, labels)
    with pytest.raises(ValueError, match="If it marks padding, drop"):
        cb.TemperatureScaling(classes=range(4)).fit(LOGITS, labels)


@given(st.just([0, 1, 2]) | st.permutations(range(3)), st.lists(st.integers(-1, 3), min_size=1))
def test_whole_numbers_are_positions_only_among_classes_in_order(classes, labels):
    def error(labels):
        """It is 0 if each label is matched to the column that has its place among the classes."""
        places = [classes.index(label) if label in classes else 0 for label in labels]
        return expected_calibration_error(np.int8(labels), np.eye(3)[places], labels=classes)

    if strays := [row for row, label in enumerate(labels) if label not in classes]:
        with pytest.raises(ValueError, match=f"in row {strays[0]}, which is not one of"):
            error(labels)
    assert error([0, *(label for label in labels if label in classes)]) == 0


@pytest.mark.parametrize("names", [[-1, 0, 1], [-1, 1], [0, 255], [0, 128, 255], [1, 2, 3]])
def test_ordinary_labels_pass_in_silence(names):
    logits, codes, _ = overconfident(400, len(names))
    labels = np.array(names)[codes]
    assert cb.TemperatureScaling().fit(logits, labels).score(logits, labels) > 0.6


@pytest.mark.parametrize(
    ("labels", "better"), [(np.where(CODES == 3, -1, CODES), "0 to 3"), (CODES + 1, "1 to 4")]
)
def test_labels_that_fit_shifted_columns_are_refused(labels, better):
    with pytest.raises(ValueError, match=f"classes {better} far better"):
        cb.TemperatureScaling().fit(LOGITS[labels < 4], labels[labels < 4])
    with pytest.raises(ValueError, match="with labels="):
        expected_calibration_error(labels[labels < 4], softmax(LOGITS[labels < 4], axis=1))


@pytest.mark.parametrize(
    "names",
    [
        ["spam", "ham"],
        ["a", "c", "b", "d"],
        [2, 0, 1],
        [*map(str, range(12))],
        [*map(str, range(200))],
    ],
    ids=len,
)
def test_an_order_that_the_labels_contradict_is_refused_until_it_is_named(names):
    logits, codes, proba = overconfident(max(400, 20 * len(names)), len(names))
    labels = np.array(names)[codes]
    with pytest.raises(ValueError, match=r"far better.*labels="):
        expected_calibration_error(labels, proba)
    with pytest.raises(ValueError, match="classes="):
        cb.TemperatureScaling().fit(logits, labels)
    error = expected_calibration_error(labels, proba, labels=names)
    assert error == expected_calibration_error(codes, proba)
    model = cb.TemperatureScaling(classes=names).fit(logits, labels)
    assert model.score(logits, labels) == np.mean(logits.argmax(axis=1) == codes)


@given(st.integers(0, 999), st.integers(2, 30), st.integers(1, 400), st.sampled_from([0, 0.3, 3]))
def test_a_model_whose_columns_are_in_order_is_never_refused(seed, n_classes, n_rows, signal):
    rng = np.random.default_rng(seed)
    logits, bias = rng.normal(size=(n_rows, n_classes)), rng.normal(0, 2, n_classes)
    labels = (signal * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert 0 <= expected_calibration_error(labels, softmax(logits + bias, axis=1)) <= 1


@pytest.mark.parametrize(
    ("headers", "names"),
    [
        (["p_owl", "p_cat", "p_eel", "p_dog"], NAMES),
        (["Owl score", "Cat score", "Eel score", "Dog score"], NAMES),
        (["logit_0", "logit_10", "logit_2", "logit_3"], [0, 10, 2, 3]),
        (["s4", "s1", "s3", "s2"], [3.0, 0.0, 2.0, 1.0]),
        (["p_yes", "p_no"], [1, 0]),
        (["P(True)", "P(False)"], [True, False]),
    ],
    ids=str,
)
def test_headers_name_the_classes_as_in_a_file(headers, names):
    logits, codes, proba = overconfident(400, len(names))
    scores, labels = pd.DataFrame(proba, columns=headers), np.array(names)[codes]
    predicted = cb.TemperatureScaling().fit(scores, labels).predict(scores)
    np.testing.assert_array_equal(predicted, np.array(names)[logits.argmax(axis=1)])
    assert expected_calibration_error(labels, scores) == expected_calibration_error(codes, proba)


@pytest.mark.parametrize(("header", "names"), [("p_ham", ["ham", "spam"]), ("prob_0", [0, 1])])
def test_a_lone_column_is_of_the_class_that_it_names(header, names):
    _, codes, proba = overconfident(400, 2)
    scores, labels = pd.Series(proba[:, 0], name=header), np.array(names)[codes]
    model = cb.IdentityCalibrator().fit(scores, labels)
    np.testing.assert_allclose(model.predict_proba(scores), proba, atol=1e-12)
    report = calibration_report(scores, labels, cb.PlattScaling(), compare=False).to_dict()
    for when in ("before", "after"):  # The scores are the true probabilities.
        found = report["metrics"]["log_loss"][when]["estimate"]
        assert found == pytest.approx(log_loss(codes, proba), abs=0.02)


@pytest.mark.parametrize(
    ("headers", "names"),
    [
        (["no_show_prob"], ["no", "yes"]),
        (["P(>50K)"], ["<=50K", ">50K"]),
        (["model_a"], ["A", "B"]),
        (["p_show", "p_no_show"], ["no", "yes"]),
        (range(12), sorted(map(str, range(12)))),
        ([f"prob_{place}" for place in range(12)], sorted(map(str, range(12)))),
    ],
    ids=str,
)
def test_a_stray_word_or_a_count_in_a_header_names_no_class(headers, names):
    _, codes, proba = overconfident(400, len(names))
    scores = pd.DataFrame(proba[:, -len(headers) :], columns=headers)
    error = expected_calibration_error(np.array(names)[codes], scores)
    assert error == pytest.approx(expected_calibration_error(codes, proba))


@pytest.mark.parametrize("votes", [[[4, 1], [1, 4]], [[0.8, 0.2], [0.3, 0.7]], [0.8, 0.2]])
def test_soft_labels_are_pointed_to_their_recipe(votes):
    for call in (cb.TemperatureScaling().fit, lambda p, y: expected_calibration_error(y, p)):
        with pytest.raises(ValueError, match="Soft labels") as caught:
            call([[0.9, 0.1], [0.2, 0.8]], np.array(votes))
        assert "argmax" not in str(caught.value)


def test_columns_of_two_models_are_refused():
    both = np.hstack([LOGITS, LOGITS / 3])
    with pytest.raises(ValueError, match="4 of those classes have no row"):
        cb.VectorScaling().fit(both, CODES)
    assert cb.VectorScaling(classes=range(8)).fit(both, CODES).score(both, CODES) > 0.6
    rng = np.random.default_rng(0)
    margins = rng.normal(size=(300, 2))
    for scores in margins, expit(margins):
        with pytest.raises(ValueError, match="covariates"):
            cb.PlattScaling().fit(scores, rng.logistic(size=300) < 1.5 * margins.sum(axis=1))


@for_each_calibrator(but=["BNNCalibratorCV"])
def test_more_classes_than_rows_keep_the_accuracy_or_warn(kind, recwarn):
    logits, labels, _ = overconfident(1030, 40)
    logits[np.arange(1030), labels] += 6
    accuracy = make(kind).fit(logits[:30], labels[:30]).score(logits[30:], labels[30:])
    is_kept = accuracy > np.mean(logits[30:].argmax(axis=1) == labels[30:]) - 0.05
    assert is_kept or [warning.category for warning in recwarn] == [WeakEvidenceWarning]


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table, pa.record_batch, pl.DataFrame])
def test_headers_of_any_table_name_the_classes(table):
    def named(values, names=NAMES):
        return table({str(name): values[:, name == NAMES][:, 0] for name in names})

    model, proba = cb.TemperatureScaling().fit(named(LOGITS), NAMES[CODES]), softmax(LOGITS, axis=1)
    np.testing.assert_array_equal(model.predict(named(LOGITS)), NAMES[LOGITS.argmax(axis=1)])
    error = expected_calibration_error(NAMES[CODES], named(proba))
    assert error == pytest.approx(expected_calibration_error(CODES, proba))
    with pytest.raises(ValueError, match="order"):
        model.predict(named(LOGITS, NAMES[::-1]))


def test_numpy_s_variable_strings_are_labels(tmp_path):
    names = np.sort(NAMES).astype(np.dtypes.StringDType(na_object=None))
    cb.save(cb.TemperatureScaling().fit(LOGITS, names[CODES]), tmp_path / "m.calib")
    model = cb.load(tmp_path / "m.calib")
    assert model.predict(LOGITS).tolist() == names[LOGITS.argmax(axis=1)].tolist()
    assert model.score(LOGITS, names[CODES]) == np.mean(LOGITS.argmax(axis=1) == CODES)
    cb.save(model.set_params(classes=names).fit(LOGITS, names[CODES]), tmp_path / "m.calib")
    names[0] = None
    with pytest.raises(ValueError, match="missing label"):
        model.set_params(classes=None).fit(LOGITS, names[CODES])


class OnGpu:
    """As a CuPy array behaves."""

    __cuda_array_interface__ = None

    def __init__(self, values):
        self.get = lambda: values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


def test_arrays_on_a_gpu_are_fetched():
    model = cb.TemperatureScaling().fit(OnGpu(LOGITS), OnGpu(CODES), OnGpu(np.ones(400)))
    np.testing.assert_array_equal(model.predict(OnGpu(LOGITS)), LOGITS.argmax(axis=1))


@pytest.mark.parametrize("order", [[1, 2, 0], [2, 0, 1], [1, 0, 3, 2], [1, 2, 3, 0]])
def test_an_order_that_leaves_no_column_in_place_is_not_taken_for_falling_scores(order):
    logits, labels, _ = overconfident(2000, len(order))
    with pytest.raises(ValueError, match=r"fit the order.*classes=.*pass -X"):
        cb.VectorScaling().fit(logits[:, order], labels)
    with pytest.warns(AmbiguousScoresWarning, match="lowest score"):
        assert cb.VectorScaling().fit(-logits, labels).score(-logits, labels) > 0.6

"""Covariates against generators whose segments differ in known ways."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, rel_entr, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import calib_bnn as cb
from calib_bnn.exceptions import WeakEvidenceWarning
from tests.bnn.common import unoptimised
from tests.common import assert_is_distribution, events, loss_over_truth, make, overconfident
from tests.export.common import onnx_session, through_jax, through_torch

SHIFTS = {"east": -1.0, "north": 0.0, "south": 1.0, "tiny": 0.5}


def patients(n_rows=3000, seed=0):
    """A margin that knows nothing of region or age, outcomes, and the true log-odds."""
    rng = np.random.default_rng(seed)
    region = rng.choice(list(SHIFTS), n_rows, p=[0.33, 0.33, 0.335, 0.005])
    margin, age = rng.normal(0, 1.5, n_rows), rng.uniform(20, 80, n_rows).astype(np.float32)
    truth = margin * np.where(region == "east", 0.4, 1) + pd.Series(region).map(SHIFTS).to_numpy()
    truth += ((age - 50) / 25) ** 2 - 0.5
    table = pd.DataFrame({"region": region, "margin": margin.astype(np.float32), "age": age})
    return table, (rng.random(n_rows) < expit(truth)).astype(int), truth


def bnn(covariates=("region", "age"), **params):
    return make(cb.BNNCalibrator, covariates=covariates, **params)


def rows(**columns):
    return pd.DataFrame({"region": "north", "margin": 0.0, "age": 50.0} | columns)


@pytest.fixture(scope="module")
def fitted():
    return bnn().fit(*patients()[:2])


def test_segments_shift_and_tilt_and_numbers_bend(fitted):
    X, _, truth = patients(seed=1)
    assert loss_over_truth(fitted.predict_proba(X), truth) < 1.012
    assert loss_over_truth(softmax(np.outer(X["margin"], [0, 1]), axis=1), truth) > 1.15
    lower, upper = (ends[:, 1] for ends in fitted.predict_interval(X))
    assert np.mean((lower < expit(truth)) & (expit(truth) < upper)) > 0.85


def test_less_evidence_gives_a_wider_interval(fitted):
    lower, upper = fitted.predict_interval(rows(region=["north", "tiny", "unseen"]))
    assert np.all(np.diff((upper - lower)[:, 1]) > 0.05)


def test_what_was_not_seen_gets_the_common_curve(fitted):
    proba = fitted.predict_proba(rows(region=["east", "unseen", None, "south"]))[:, 1]
    assert proba[0] + 0.1 < proba[1] < proba[3] - 0.1
    assert proba[1] == pytest.approx(proba[2], abs=0.02)
    far = fitted.predict_proba(rows(age=[80, 1e9, np.inf, np.nan]))
    assert_is_distribution(far, (4, 2))
    assert_array_equal(far[1:3], far[[0, 0]])


def test_being_missing_can_say_something():
    X, y, _ = patients()
    X.loc[(y == 1) & (X.index % 3 == 0), "age"] = np.nan
    assert bnn().fit(X, y).predict_proba(rows(age=[np.nan]))[0, 1] > 0.9


@pytest.mark.parametrize("level", [0, -4])
def test_noise_and_identifiers_leave_the_curve_alone(level):
    margins, y = events(3000, level)
    rng = np.random.default_rng(1)
    noise = np.column_stack([rng.normal(size=(3000, 5)), rng.integers(8, size=(3000, 4))])
    X = pd.DataFrame(noise).assign(name=[f"row {i}" for i in range(3000)], margin=margins)
    with pytest.warns(WeakEvidenceWarning, match="3,000 categories"):
        proba = bnn(range(10), device="cpu").fit(X, y).predict_proba(X.assign(name="new"))
    plain = bnn(None).fit(margins, y).predict_proba(margins)
    assert rel_entr(plain, proba).sum() < 0.003 * -np.sum(plain * np.log(plain))


@pytest.mark.parametrize(
    ("slopes", "offsets"), [([1, 1, 1], [4, -4, 0]), ([1, 0.3, -1], [0, 0, 0])]
)
def test_segments_whose_scores_lie_apart_or_run_backwards(slopes, offsets):
    truth, y = events(3000)
    group = np.arange(3000) % 3
    X = np.column_stack([truth * np.take(slopes, group) + np.take(offsets, group), group])
    assert loss_over_truth(bnn([1]).fit(X, y).predict_proba(X), truth) < 1.01


def test_many_classes_and_dates():
    logits, _, _ = overconfident(3000, 4, temperature=1)
    days = np.random.default_rng(1).integers(700, size=3000)
    truth = softmax(logits + np.outer(days / 350 - 1, [1.5, 0, 0, -1.5]), axis=1)
    y = (np.log(truth) + np.random.default_rng(2).gumbel(size=truth.shape)).argmax(axis=1)
    X = pd.DataFrame(2 * logits, columns=list("dcba")).assign(
        day=np.datetime64("2024-01-01") + days
    )
    model = bnn(["day"]).fit(X, np.array(list("dcba"))[y])
    proba = model.predict_proba(X)
    assert rel_entr(truth[:, ::-1], proba).sum(axis=1).mean() < 0.012
    for dates in (X["day"].dt.strftime("%Y-%m-%d"), X["day"].dt.date):
        assert_allclose(model.predict_proba(X.assign(day=dates)), proba)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
        lambda X: X.astype({"region": "category", "age": "Float32"}),
        lambda X: pl.from_pandas(X).cast({"region": pl.Categorical}),
        pa.table,
        lambda X: X.iloc[:, ::-1],
    ],
    ids=["objects", "lists", "nullable", "polars", "arrow", "reordered"],
)
def test_every_container_reads_alike(fitted, convert):
    X = patients(40, seed=2)[0]
    X.loc[3, "region"], X.loc[4, "age"] = None, np.nan
    assert_allclose(fitted.predict_proba(convert(X)), fitted.predict_proba(X))


def test_weights_are_repeats_and_a_declared_category_may_be_numbers(no_networks):
    X, y, _ = patients(300)
    X["region"] = X["region"].astype("category").cat.rename_categories(range(X["region"].nunique()))
    counts = np.random.RandomState(0).randint(3, size=300)
    weighted = bnn().fit(X, y, counts)
    repeated = bnn().fit(X.loc[X.index.repeat(counts)], y.repeat(counts))
    assert weighted.categories_["region"][:3] == ["0", "1", "2"]
    assert_allclose(weighted.predict_proba(X.astype(float)), repeated.predict_proba(X), atol=1e-5)


@pytest.fixture(scope="module")
def constrained():
    return [bnn(**{name: True}).fit(*patients()[:2]) for name in ("monotone", "preserve_accuracy")]


@given(region=st.sampled_from([*SHIFTS, "unseen"]), age=st.floats(0, 100))
def test_constraints_hold_within_a_segment(constrained, region, age):
    X = rows(region=region, age=age, margin=np.linspace(-30, 30, 40))
    assert np.all(np.diff(constrained[0].sample_proba(X)[..., 1]) >= -1e-15)
    assert_array_equal(constrained[1].predict(X), X["margin"] > 0)


def test_exports_take_the_codes_that_the_metadata_lists():
    X, y, _ = patients(500)
    X["margin"], X.loc[::9, "age"] = expit(X["margin"]), np.nan
    model = bnn(mc_samples=4).fit(X, y)
    X.loc[1, "region"], X.loc[2, "region"] = "unseen", None
    session, expected = onnx_session(model), model.predict_proba(X)
    [region, age] = json.loads(session.get_modelmeta().custom_metadata_map["covariates"])
    assert (region["position"], age["kind"]) == (0, "number")
    codes = {name: code for code, name in enumerate(region["categories"])} | {"unseen": -1}
    coded = X.assign(region=X["region"].map(codes)).to_numpy(np.float32).copy(order="C")
    assert_allclose(session.run(["probabilities"], {"scores": coded})[0], expected, atol=1e-6)
    for export in through_torch, through_jax:
        with unoptimised():
            assert_allclose(export(model)(coded), expected, atol=1e-6)


def test_the_wrapper_passes_columns_of_its_own_input():
    X, y, _ = patients(600)
    blind = make_pipeline(
        make_column_transformer(("passthrough", ["margin"])), LogisticRegression()
    )
    wrapper = cb.CalibratedClassifier(blind, bnn(None), covariates=["region", "age"]).fit(X, y)
    held_out = cb.ClassifierScores(blind).fit_transform(X, y)[:, 0]
    direct = bnn().fit(X.assign(margin=held_out), y)
    expected = direct.predict_proba(X.assign(margin=blind.fit(X, y).decision_function(X)))
    assert_allclose(wrapper.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bnn(["region", "sex"]), r"names 'sex', but X has the columns \['region'"),
        (bnn([0, 3]), "names 3"),
        (bnn(["age", 2]), "twice"),
        (bnn([True, False, True]), "names or positions"),
        (bnn([0, 1, 2]), "Put the scores"),
        (bnn(["age"]), "'region' holds .* List it in covariates"),
        (cb.CalibratedClassifier(LogisticRegression(), bnn()), "Give them to the wrapper"),
        (cb.CalibratedClassifier(LogisticRegression(), cb.PlattScaling(), covariates=[0]), "BNN"),
    ],
)
def test_bad_covariates_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*patients(50)[:2])


def test_a_search_that_would_take_them_for_scores_refuses():
    with pytest.raises(ValueError, match="GridSearchCV"):
        cb.BNNCalibratorCV(bnn([1])).fit(*overconfident()[:2])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (rows(region=["east"]).rename(columns={"age": "sex"}), "in that order"),
        (np.zeros((4, 1)), "but fit saw"),
        (rows(region=[0, 1]), "'region' has 0 in row 0, but fit saw categories"),
        (rows(age=[30, "old"]), "'age' has 'old' in row 1"),
        (rows(age=[datetime.date(1990, 1, 1)]), "fit saw numbers"),
        (rows(margin=[0, np.nan]), "NaN, first in row 1"),
    ],
)
def test_other_input_than_the_fits_is_named(fitted, X, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict_proba(X)


def test_a_saved_model_keeps_its_categories(fitted, tmp_path):
    cb.save(fitted, tmp_path / "model.calib")
    X = rows(region=["south", "unseen", None])
    assert_array_equal(cb.load(tmp_path / "model.calib").predict_proba(X), fitted.predict_proba(X))


def test_an_ensemble_knows_the_categories_of_all_its_folds(no_networks):
    X, y, _ = patients(300)
    X["region"] = np.repeat([*"abcdef"], 50)
    blind = make_pipeline(
        make_column_transformer(("passthrough", ["margin"])), LogisticRegression()
    )
    model = cb.CalibratedClassifier(blind, covariates=["region"], cv=KFold(2), ensemble=True)
    assert_is_distribution(model.fit(X, y).predict_proba(X[:100]), (100, 2))
    with pytest.raises(ValueError, match="saw none of them"):
        model.predict_proba(X[:2].assign(region=["x", "y"]))


def test_a_category_in_another_spelling_is_refused(fitted):
    with pytest.raises(ValueError, match="'North', but fit saw 'north'"):
        fitted.predict_proba(rows(region=["North"]))


def test_a_segment_changes_the_top_class_of_a_fit_without_networks():
    rng = np.random.default_rng(0)
    margins, region = rng.normal(0, 2, 2000), np.arange(2000) % 2
    labels = rng.logistic(size=2000) < margins + 2 * region - 1
    calibrator = cb.BNNCalibrator(covariates=[1], random_state=0)
    # One group cannot be split, so only the simplest members remain.
    calibrator.fit(np.column_stack([margins, region]), labels, groups=np.zeros(2000))
    assert calibrator.predict_proba([[-0.3, 1]])[0, 1] == pytest.approx(0.67, abs=0.06)

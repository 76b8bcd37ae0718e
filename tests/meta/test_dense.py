"""Token and pixel scores give what the same rows give as a flat table."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold

import calib_bnn as cb
from calib_bnn._inputs import dense
from calib_bnn.metrics import get_scorer
from tests.common import events, make, overconfident
from tests.export.common import EXPORTS, through_jax, through_torch


def images(shape=(6, 5, 8), n_classes=3, axis=1, ignored=-100, seed=0):
    """Scores and masks, and the labelled pixels as a table."""
    X, y, _ = overconfident(int(np.prod(shape)), n_classes, seed)
    y[2::5] = ignored
    scores = np.moveaxis(X.astype(np.float32).reshape(*shape, n_classes), -1, axis)
    return scores, y.reshape(shape), (X.astype(np.float32)[y != ignored], y[y != ignored])


def image_of(y):
    """For each labelled pixel."""
    return np.nonzero(y != -100)[0]


def sentences(lengths=(30, 1, 0, 55, 14)):
    X, y, _ = overconfident(sum(lengths))
    return *(np.split(part, np.cumsum(lengths)[:-1]) for part in (X, y)), (X, y)


def wrap(calibrator=None, **params):
    return cb.DenseCalibrator(calibrator or cb.TemperatureScaling(), **{"class_axis": 1} | params)


@given(
    shape=st.lists(st.integers(2, 5), min_size=1, max_size=4),
    axis=st.integers(-5, 4),
    block=st.sampled_from([1, 10, 40, 1 << 20]),
)
@pytest.mark.filterwarnings("ignore::calib_bnn.exceptions.AmbiguousScoresWarning")
def test_any_rank_axis_and_block_equals_the_flat_table(shape, axis, block):
    axis = int(np.fmod(axis, len(shape) + 1))
    X, y, table = images(shape, axis=axis)
    # Where the classes come first, the array is one image.
    flat = cb.TemperatureScaling().fit(*table, groups=image_of(y) if axis % X.ndim else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense, "_BLOCK_SCORES", block)
        fitted = wrap(class_axis=axis).fit(X, y)
        proba, predicted = fitted.predict_proba(X), fitted.predict(X)
    assert proba.shape == X.shape
    assert_allclose(np.moveaxis(proba, axis, -1)[y != -100], flat.predict_proba(table[0]))
    assert_array_equal(predicted, X.argmax(axis))


def test_the_default_is_the_bnn_with_the_same_seed_and_its_posterior():
    X, y, (rows, labels) = images(ignored=255)
    fitted = cb.DenseCalibrator(class_axis=1, ignore_label=255, random_state=0)
    fitted.set_params(calibrator__max_iter=150).fit(X, y.astype(np.uint8))
    kept = y != 255
    flat = make(cb.BNNCalibrator, max_iter=150).fit(rows, labels, groups=np.nonzero(kept)[0])
    for method in ("predict_proba", "sample_proba", "predict_interval"):
        found = np.moveaxis(np.array(getattr(fitted, method)(X)), -3, -1)[..., kept, :]
        assert_allclose(found, getattr(flat, method)(rows))
    assert_allclose(
        fitted.predict_uncertainty(X).epistemic[kept], flat.predict_uncertainty(rows).epistemic
    )
    assert fitted.score(X, y) == flat.score(rows, labels)
    assert not hasattr(wrap(), "sample_proba")


def test_sentences_of_unequal_length_with_a_weight_each():
    X, y, (rows, labels) = sentences()
    weights = [1, 2, 1, 0, 3]
    fitted = wrap(class_axis=-1).fit(X, y, weights)
    flat = cb.TemperatureScaling().fit(rows, labels, np.repeat(weights, list(map(len, y))))
    found = fitted.predict_proba(X)
    assert [part.shape for part in found] == [part.shape for part in X]
    assert_allclose(np.vstack(found), flat.predict_proba(rows))
    assert_allclose(fitted.predict_proba(X[0][None])[0], found[0])


def test_tags_as_text_with_padding_among_them():
    X, y, (rows, labels) = sentences()
    names = ["B", "I", "O"]
    tags = [[names[label] for label in part] for part in y]
    tags[0][0] = -100
    fitted = wrap(class_axis=-1).fit(X, tags)
    assert fitted.calibrator_.temperature_ == pytest.approx(
        cb.TemperatureScaling().fit(rows[1:], labels[1:]).temperature_
    )
    assert fitted.predict(X)[3].tolist() == [names[i] for i in X[3].argmax(axis=1)]


def test_weights_by_pixel_and_by_image():
    X, y, table = images()
    by_image = np.arange(6.0)
    by_pixel = np.broadcast_to(by_image[:, None, None], y.shape)
    expected = (
        cb.TemperatureScaling().fit(*table, by_pixel[y != -100], groups=image_of(y)).temperature_
    )
    for weights in (by_image, by_pixel):
        assert wrap().fit(X, y, weights).calibrator_.temperature_ == pytest.approx(expected)


def test_tensors_and_ignored_scores_that_are_not_numbers():
    X, y, _ = images()
    tensor = torch.tensor(X).bfloat16()
    expected = wrap().fit(tensor.float().numpy(), y).predict_proba(X)
    tensor.movedim(1, -1)[torch.tensor(y == -100)] = torch.nan
    fitted = wrap().fit(tensor.requires_grad_(), torch.tensor(y)[:, None])
    assert_allclose(fitted.predict_proba(torch.tensor(X)), expected)


def test_a_lone_score_keeps_its_shape():
    margins, y = events(240)
    X = margins.reshape(4, 1, 6, 10)
    proba = wrap(cb.PlattScaling()).fit(X, y.reshape(4, 6, 10)).predict_proba(X)
    assert proba.shape == X.shape
    assert_allclose(proba.ravel(), cb.PlattScaling().fit(margins, y).predict_proba(margins)[:, 1])


def test_a_sample_keeps_a_rare_class_and_its_true_rate(monkeypatch):
    monkeypatch.setattr(dense, "_BLOCK_SCORES", 1 << 12)
    margins, y = events(200_000, level=-8)
    X, masks = 2 * margins.reshape(20, 1, 100, 100), y.reshape(20, 100, 100)
    fitted, again = (
        wrap(cb.PlattScaling(), max_rows=3000, random_state=0).fit(X, masks) for _ in range(2)
    )
    assert (fitted.n_labelled_, fitted.n_rows_) == (200_000, 3000)
    assert fitted.predict_proba(X).mean() == pytest.approx(y.mean(), rel=0.15)
    assert_array_equal(fitted.predict_proba(X[:1]), again.predict_proba(X[:1]))


class Spy(cb.TemperatureScaling):
    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight)
        self.seen_ = y, sample_weight
        return self


@given(counts=st.lists(st.integers(20, 3000), min_size=3, max_size=3), size=st.integers(120, 400))
@pytest.mark.filterwarnings("ignore::calib_bnn.exceptions.AmbiguousScoresWarning")
def test_a_sample_gives_each_class_its_weight(counts, size):
    y = np.repeat([0, 1, 2], [500 + counts[0], *counts[1:]])
    X = np.eye(3)[y] * 3 + np.random.RandomState(0).randn(len(y), 3)
    labels, weights = wrap(Spy(), max_rows=size, random_state=0).fit(X, y).calibrator_.seen_
    assert len(labels) == size
    assert_allclose(np.bincount(labels, weights), np.bincount(y))
    is_rare = np.bincount(y) <= size / 6
    assert_array_equal(np.bincount(labels)[is_rare], np.bincount(y)[is_rare])


def test_a_memory_map_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(dense, "_BLOCK_SCORES", 1 << 14)
    X, y, _ = images((1, 500, 500), n_classes=8)
    np.save(tmp_path / "scores.npy", np.ascontiguousarray(X))
    mapped = np.load(tmp_path / "scores.npy", mmap_mode="r")
    tracemalloc.start()
    fitted = wrap(max_rows=4000, random_state=0).fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    assert fitted.calibrator_.temperature_ == pytest.approx(2, rel=0.06)


@pytest.mark.parametrize("groups", [None, list("aabbcc")])
def test_folds_keep_an_image_or_a_group_together(groups):
    X, y, table = images()
    fitted = wrap(make(cb.AutoCalibrator)).fit(X, y, groups=groups)
    owners = np.repeat(groups or range(6), 40)[y.ravel() != -100]
    flat = make(cb.AutoCalibrator).fit(*table, groups=owners)
    assert_allclose(*(m.cv_results_["mean_score"] for m in (fitted.calibrator_, flat)))


@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_search_scores_the_labelled_positions(is_ragged):
    X, y, (rows, labels) = sentences((30, 25, 55, 14)) if is_ragged else images()
    grid = {"calibrator": [cb.IdentityCalibrator(), cb.TemperatureScaling()]}
    search = GridSearchCV(wrap(), grid, scoring=get_scorer("log_loss"), cv=2).fit(X, y)
    owners = np.repeat(range(4), list(map(len, y))) if is_ragged else image_of(y)
    flat = cb.TemperatureScaling().fit(rows, labels, groups=owners)
    assert search.best_index_ == 1
    assert search.score(X, y) == pytest.approx(-log_loss(labels, flat.predict_proba(rows)))


@pytest.mark.parametrize(("axis", "width"), [(1, 3), (-1, 3), (1, 1)])
def test_exports_take_any_size_of_the_same_rank(axis, width):
    X, y, _ = images(axis=axis, n_classes=max(width, 2))
    other = images((2, 9, 3), axis=axis, n_classes=max(width, 2), seed=1)[0]
    if width == 1:
        X, other = (np.diff(scores, axis=axis) for scores in (X, other))
    fitted = wrap(class_axis=axis).fit(X, y)
    for export in EXPORTS:
        served = export(fitted)
        assert_allclose(served(other.copy()), fitted.predict_proba(other), atol=1e-6)
        if export in (through_jax, through_torch):
            with pytest.raises(ValueError, match=r"has shape \(.*\); expected \(any, "):
                served(other[0].copy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y[:, :4]), r"y has shape \(6, 4, 8\); expected \(6, 5, 8\)"),
        (lambda X, y: (X, X), "one-hot"),
        (lambda X, y: (X[0, 0, 0], y), r"X has shape \(8,\)"),
        (lambda X, y: (X[:0], y[:0]), "no scores"),
        (lambda X, y: (X, 0 * y - 100), "Every label"),
        (lambda X, y: (X, np.where(y < 0, 255, y)), "ignore_label=255"),
        (lambda X, y: (X, np.where(y < 0, np.nan, y)), r"position \(0, 0, 2\)"),
        (lambda X, y: (X, y, y[0]), r"sample_weight has shape \(5, 8\)"),
        (lambda X, y: (X, y, None, [0, 1]), r"groups has shape \(2,\), but \(6,\) was expected"),
        (lambda X, y: ([X, X[:, :2]], [y, y]), r"X\[1\] has shape \(6, 2, 5, 8\); expected"),
        (lambda X, y: (X[:2, :, 0], [[0, 1], [1]]), r"y has parts of the unequal lengths \[2, 1\]"),
        (lambda X, y: (X, np.ma.masked_less(y, 0)), "ignore_label"),
        (lambda X, y: ([X, X], [y]), "y has 1 entries"),
        (lambda X, y: (pd.DataFrame(X[0, :, 0]), y[0, 0]), "data frame"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        wrap().fit(*change(*images()[:2]))


def test_bad_scores_at_prediction_are_named():
    X, y, _ = images()
    fitted = wrap().fit(X, y)
    with pytest.raises(ValueError, match=r"\(3, 3, 8\); expected \(any, 3, any, any\)"):
        fitted.predict_proba(X[0, :, :3])
    X[4, 1, 2, 7] = np.nan
    with pytest.raises(ValueError, match=r"NaN, first in position \(4, 2, 7\)"):
        fitted.predict_proba(X)


def test_long_rows_are_sampled_before_max_rows(monkeypatch):
    monkeypatch.setattr("calib_bnn.meta._dense._MOST_SCORES", 300)
    X, y, _ = images()
    assert [wrap(max_rows=most).fit(X, y).n_rows_ for most in (1000, None)] == [100, 192]


def test_folds_that_would_split_an_image_are_refused():
    with pytest.raises(ValueError, match="both sides"):
        wrap(make(cb.AutoCalibrator, cv=KFold(4))).fit(*images()[:2])


@pytest.mark.parametrize("max_rows", [None, 100])
def test_a_language_model_s_labels_must_be_shifted(max_rows):
    rng = np.random.default_rng(0)
    table, ids = rng.normal(0, 3, (30, 30)), np.zeros((20, 40), int)
    for place in range(1, 40):
        ids[:, place] = (table[ids[:, place - 1]] + rng.gumbel(size=(20, 30))).argmax(axis=1)
    logits = table[ids] + rng.normal(0, 0.01, (20, 40, 30))
    with pytest.raises(ValueError, match=r"next position's label.*shift"):
        wrap(max_rows=max_rows, class_axis=-1).fit(logits, ids)
    fitted = wrap(max_rows=max_rows, class_axis=-1, random_state=0).fit(logits[:, :-1], ids[:, 1:])
    assert fitted.calibrator_.temperature_ == pytest.approx(1, abs=0.25)

"""What can be saved, what is refused, and that a failed write harms nothing."""

import os
import stat

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, log_loss, make_scorer
from sklearn.model_selection import RepeatedStratifiedKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline

from calib_bnn import CalibratedClassifier, IdentityCalibrator, TemperatureScaling, metrics
from calib_bnn._records.atomic import atomic_write
from calib_bnn.persistence import StorageError, load, save
from calib_bnn.persistence._tree import Decoder, Encoder

X = np.random.RandomState(0).randn(30, 3)
Y = np.arange(30) % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.calib"


def through_file(calibrator, path):
    save(calibrator, path)
    return load(path)


@pytest.mark.parametrize(
    "names",
    [
        np.array(["b", "é", "<a>"], dtype=object),
        np.array(["b", "c", "a"]),
        np.array([b"b", b"c", b"a"]),
        np.array([-1, 7, 2], dtype=np.int8),
        np.array([1.0, 2.0, 3.0]),
    ],
    ids=lambda names: str(names.dtype),
)
def test_labels_keep_their_type_and_columns_their_order(names, path):
    calibrator = TemperatureScaling(classes=names).fit(X, names[Y])
    loaded = through_file(calibrator, path)
    assert_array_equal(loaded.predict(X), names[X.argmax(axis=1)], strict=True)
    assert_array_equal(loaded.predict_proba(X), calibrator.predict_proba(X))


def test_feature_names_are_still_checked(path):
    frame = pd.DataFrame(X, columns=["x", "y", "z"])
    loaded = through_file(TemperatureScaling(classes=frame.columns).fit(frame, ["x"] * 30), path)
    assert loaded.predict_proba(frame).shape == (30, 3)
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict_proba(frame[["z", "y", "x"]])


@pytest.mark.parametrize(
    "value",
    [
        (64, (1, [2.5, None])),
        range(1, 7, 2),
        {"a": np.float32(0.1), 3: -np.inf, "type": "array"},
        get_scorer("neg_log_loss"),
        metrics.get_scorer("ece", n_bins=7),
        ShuffleSplit(3, test_size=0.2, random_state=1),
        RepeatedStratifiedKFold(n_splits=3, n_repeats=2),
        [("plain", IdentityCalibrator(smoothing=True))],
    ],
    ids=lambda value: type(value).__name__,
)
def test_parameters_come_back_as_given(value, path):
    calibrator = IdentityCalibrator().fit(X, Y).set_params(classes=value)
    assert repr(through_file(calibrator, path).classes) == repr(value)


def test_random_state_continues_its_stream(path):
    stream = np.random.RandomState(3)
    stream.randn(5)
    calibrator = TemperatureScaling().fit(X, Y).set_params(random_state=stream)
    assert_array_equal(through_file(calibrator, path).random_state.randn(4), stream.randn(4))


def test_loaded_calibrator_can_be_cloned_and_saved_to_the_same_bytes(path, tmp_path):
    loaded = through_file(TemperatureScaling().fit(X, Y), path)
    assert clone(loaded).fit(X, Y).temperature_ == loaded.temperature_
    save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text() | hnp.arrays(hnp.scalar_dtypes(), 2),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
        max_leaves=6,
    )
)
def test_decoding_inverts_encoding(value):
    encoder = Encoder()
    tree = encoder.encode(value, "value")
    assert repr(Decoder(encoder.arrays).decode(tree)) == repr(value)


class OwnScaling(TemperatureScaling):
    pass


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        make_pipeline(TemperatureScaling()),
        OwnScaling(),
        CalibratedClassifier(LogisticRegression(), TemperatureScaling()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_other_peoples_estimators_are_refused(estimator, path):
    with pytest.raises(StorageError, match="cannot hold your classifier"):
        save(estimator.fit(X, Y), path)
    assert not path.exists()


@pytest.mark.parametrize("code", [lambda *_: 0.0, make_scorer(log_loss, labels=[0, 1])])
def test_code_is_refused_with_its_place(code, path):
    calibrator = IdentityCalibrator().fit(X, Y).set_params(classes=[0, code])
    with pytest.raises(StorageError, match=r"IdentityCalibrator\.classes\[1\].*set_params"):
        save(calibrator, path)


def test_unfitted_calibrator_and_swapped_arguments_are_refused(path):
    with pytest.raises(NotFittedError):
        save(TemperatureScaling(), path)
    with pytest.raises(StorageError, match=r"save\(calibrator, path\)"):
        save(path, TemperatureScaling().fit(X, Y))


def test_interrupted_write_leaves_the_earlier_file_and_no_other(path):
    def write_half():
        with atomic_write(path) as file:
            file.write(b"new")
            file.flush()
            assert path.read_bytes() == b"old"
            raise KeyboardInterrupt

    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_missing_folder_is_reported_under_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.calib"):
        save(IdentityCalibrator().fit(X, Y), tmp_path / "absent" / "model.calib")


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_links_modes_and_pipes_stay_what_they_are(path, tmp_path):
    calibrator = IdentityCalibrator().fit(X, Y)
    path.touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(path)
    save(calibrator, link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert load(path).n_features_in_ == 3

    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save(calibrator, pipe)
        assert reader.read(2) == b"PK"
    assert pipe.is_fifo()

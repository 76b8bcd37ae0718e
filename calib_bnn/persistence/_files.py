"""Saving and loading."""

import copy
import io
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core.estimator import Calibrator, whole_map
from calib_bnn._core.fitted import Fitted
from calib_bnn.exceptions import StorageError
from calib_bnn.meta import DenseCalibrator, MultilabelCalibrator
from calib_bnn.monitoring import CalibrationMonitor
from calib_bnn.persistence._archive import read_archive, take_archive, write_archive
from calib_bnn.persistence._streams import PathOrFile, name_of, reading, write_whole
from calib_bnn.persistence._tree import Decoder, Encoder


def save(calibrator: BaseEstimator, path: PathOrFile) -> None:
    """Write a fitted calibrator to one file of arrays and JSON; see :doc:`/saving`.

    The write to a path is atomic: if it fails or is killed, an earlier file stays as it was. A
    calibrator that is refused writes nothing, to a path or to a file object.

    Parameters
    ----------
    calibrator : estimator
        Any fitted calibrator of this package, or a ``CalibrationMonitor``.
    path : str, path-like or binary file object
        Where to write. The usual suffix is ``.calib``; none is added. A file object is written
        from its position, flushed and left open.

    Raises
    ------
    StorageError
        If the object holds code, such as your classifier or a scoring function of your own.

    Examples
    --------
    >>> import tempfile
    >>> from calib_bnn import IdentityCalibrator, load, save
    >>> calibrator = IdentityCalibrator().fit([0.2, 0.9], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(calibrator, f"{folder}/model.calib")
    ...     load(f"{folder}/model.calib").predict_proba([0.25])
    array([[0.75, 0.25]])
    """
    if not isinstance(calibrator, BaseEstimator):
        raise StorageError(
            f"Cannot save an object of type {type(calibrator).__name__}: it is not one of "
            "calib_bnn's calibrators. The call is save(calibrator, path)."
        )
    encoder = Encoder()
    tree = encoder.encode(calibrator, type(calibrator).__name__)
    _check_fitted(calibrator)
    write_archive(buffer := io.BytesIO(), tree, encoder.arrays)
    write_whole(path, buffer.getvalue())


def load(path: PathOrFile) -> Any:
    """Read a calibrator that :func:`save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str, path-like or binary file object
        The file. A file object is read from its position, and left open: just after the
        calibrator if it can seek, and otherwise at its end.

    Returns
    -------
    estimator
        The fitted calibrator, which predicts as it did when it was saved.

    Raises
    ------
    StorageError
        If the file is truncated, altered, of another kind, or from a newer release.
    """
    with reading(path) as file:
        try:
            return _decode(take_archive(file, is_whole_file=file is not path))
        except StorageError as error:
            raise StorageError(f"{name_of(path)} {error}") from error.__cause__


def _decode(content: bytes) -> Any:
    try:
        tree, arrays, version = read_archive(content)
        calibrator = Decoder(arrays, version).decode(tree)
        _check_fitted(calibrator)
        _try_predicting(calibrator)
    except StorageError:
        raise
    except Exception as error:  # Damage can surface as any error of zipfile, json or NumPy.
        raise StorageError(
            f"is truncated or damaged ({type(error).__name__}: {error}). Copy it again from its "
            "source in binary mode, or save the calibrator again."
        ) from error
    return calibrator


def _check_fitted(calibrator: Any) -> None:
    if not isinstance(calibrator, CalibrationMonitor):  # A monitor is of use before its first row.
        check_is_fitted(calibrator)


def _try_predicting(calibrator: Any) -> None:
    """State that is intact but makes no sense should fail now, and not on the first request."""
    if isinstance(calibrator, CalibrationMonitor):
        return
    if isinstance(calibrator, DenseCalibrator):
        inner, rank = calibrator.calibrator_, calibrator.rank_
        if (
            calibrator.n_scores_ != inner.n_features_in_
            or not -rank <= calibrator.class_axis_ < rank
        ):
            raise ValueError("its class axis makes no sense")
        calibrator = inner
    if isinstance(calibrator, MultilabelCalibrator):
        for member in calibrator.calibrators_:
            _try_predicting(member)
        fitted = Fitted(calibrator)
        scores = np.full(
            (1, calibrator.n_features_in_), -0.5 if fitted.reader.is_logarithm else 0.5
        )
        if not np.isfinite(fitted.predict_on_host(scores)).all():
            raise ValueError("its parameters give no probabilities")
        return
    if not isinstance(calibrator, Calibrator):
        unnamed = copy.copy(calibrator)
        vars(unnamed).pop("feature_names_in_", None)
        if not np.isfinite(unnamed.predict([[0.0, 1.0]])):
            raise ValueError("its parameters give no distribution")
        return
    scores = np.full((1, calibrator.n_features_in_), 0.5)
    reader = Fitted(calibrator).reader
    low, high, _ = map(float, (*reader.fitted_range, reader.mask_below))
    takes_logarithms = calibrator.input_type_ in ("log_probabilities", "top_k")
    has_stray_rest = (reader.rest_rounding is None) == (calibrator.input_type_ == "top_k")
    if not low <= high or (reader.is_logarithm and not takes_logarithms) or has_stray_rest:
        raise ValueError("its way of reading scores makes no sense")
    proba = whole_map(calibrator, on_host=True).apply(np, scores)
    if proba.shape != (1, len(calibrator.classes_)) or not np.isclose(proba.sum(), 1, atol=1e-4):
        raise ValueError("its parameters give no probabilities")

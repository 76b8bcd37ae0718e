"""The methods that a report compares, and one of them on one fold."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.fitted import describe_method
from calib_bnn._core.folds import fit_and_predict
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.covariates import NamedColumns, listed
from calib_bnn.meta import AutoCalibrator, MultilabelCalibrator
from calib_bnn.nonparametric import IsotonicCalibrator
from calib_bnn.scaling import IdentityCalibrator, PlattScaling


def rivals_of(calibrator: Any, n_observations: float, n_classes: int) -> Iterator[Any]:
    """For classes, those on ``AutoCalibrator``'s list."""
    keeps_order = getattr(calibrator, "preserve_accuracy", False)
    if isinstance(calibrator, MultilabelCalibrator):
        rivals = [MultilabelCalibrator(m) for m in (None, PlattScaling(), IsotonicCalibrator())]
    else:
        rivals = AutoCalibrator.default_candidates(n_observations, n_classes, keeps_order)
    for rival in rivals:
        if describe_method(rival) not in map(describe_method, (calibrator, IdentityCalibrator())):
            if keeps_order and hasattr(rival, "preserve_accuracy"):
                rival.set_params(preserve_accuracy=True)
            yield rival


def predict_classes(
    kinds: list[str], calibrator: Any, train: CalibrationSet, test: CalibrationSet
) -> Floats:
    """The last columns are covariates of these ``kinds``, for a calibrator that takes them."""
    n_scores = train.logits.shape[1] - len(kinds)
    if not listed(getattr(calibrator, "covariates", None)):
        train, test = (rows._replace(logits=rows.logits[:, :n_scores]) for rows in (train, test))
        return fit_and_predict(calibrator, train, test)

    def as_table(rows: CalibrationSet) -> CalibrationSet:
        columns = {f"x{place}": column for place, column in enumerate(rows.logits.T)}
        for name, kind in zip(list(columns)[n_scores:], kinds, strict=True):
            if kind == "category":
                codes = columns[name]
                columns[name] = np.where(np.isnan(codes), "", codes.astype(str)).astype(object)
        table: Any = NamedColumns(columns)
        return rows._replace(logits=table)

    calibrator.set_params(covariates=list(range(-len(kinds), 0)))
    return fit_and_predict(calibrator, as_table(train), as_table(test))


def predict_labels(
    combinations: Floats, calibrator: Any, train: CalibrationSet, test: CalibrationSet
) -> Floats:
    """The rows' classes are places among the ``combinations`` of labels.

    A label that no training row knows cannot have a calibrator of its own, and gets NaN.
    """
    labels: Any = combinations[train.labels]
    is_fitted = slice(None) if calibrator.calibrator is None else ~np.isnan(labels).all(axis=0)
    train = train._replace(logits=train.logits[:, is_fitted], labels=labels[:, is_fitted])
    proba = np.full(test.logits.shape, np.nan)
    test = test._replace(logits=test.logits[:, is_fitted])
    proba[:, is_fitted] = fit_and_predict(calibrator, train, test)
    return proba

"""Covariates go through the folds as columns of numbers, to the right of the scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core import CalibrationSet
from calib_bnn._covariates.layout import covariates_of
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.covariates import NamedColumns, listed


def has_covariates(calibrator: Any) -> bool:
    return bool(listed(getattr(calibrator, "covariates", None)))


def split_columns(fitted: Any, X: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The scores, and the covariates as numbers."""
    table = fitted._read_scores(X, reset=False)
    positions = [covariate.position for covariate in covariates_of(fitted)]
    return np.delete(table, positions, axis=1) if positions else table, table[:, positions]


def for_calibrator(rows: CalibrationSet, kinds: list[str], calibrator: Any) -> CalibrationSet:
    """With the columns that ``calibrator`` takes. Its covariates are the last ones."""
    n_scores = rows.logits.shape[1] - len(kinds)
    if not has_covariates(calibrator):
        return rows._replace(logits=rows.logits[:, :n_scores])
    columns = {f"x{place}": column for place, column in enumerate(rows.logits.T)}
    for name, kind in zip(list(columns)[n_scores:], kinds, strict=True):
        if kind == "category":
            columns[name] = _as_names(columns[name])
    table: Any = NamedColumns(columns)
    return rows._replace(logits=table)


def _as_names(codes: Floats) -> NDArray[Any]:
    return np.where(np.isnan(codes), "", codes.astype(str)).astype(object)

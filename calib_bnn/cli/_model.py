"""A saved calibrator, and the columns of a new table that it takes."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from calib_bnn._core import Calibrator
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.covariates import NamedColumns
from calib_bnn._inputs.scores import warn_if_kind_differs
from calib_bnn.cli._columns import value_checks
from calib_bnn.cli._columns.attributes import Attribute, note_attributes
from calib_bnn.cli._columns.finder import note_columns
from calib_bnn.cli._columns.fitted import match_columns, match_covariates
from calib_bnn.cli._methods import outcome_names
from calib_bnn.cli._tables.cells import NumberReader
from calib_bnn.cli._tables.refusals import Note
from calib_bnn.cli._tables.table import RowBatch, Table
from calib_bnn.meta import MultilabelCalibrator
from calib_bnn.report._covariates import covariates_of

# A file is all the rows that there are, so a small one is judged too.
_TELLING_ROWS = 20


def expected_names(calibrator: Any, options: Namespace) -> list[str]:
    """What the header should hold."""
    return options.scores or list(getattr(calibrator, "feature_names_in_", ()))


class ModelColumns:
    """``taken`` columns are not the calibrator's, and ``spare`` ones are none of its scores."""

    def __init__(
        self,
        calibrator: Any,
        table: Table,
        options: Namespace,
        note: Note,
        taken: Sequence[int] = (),
        spare: Sequence[int] = (),
    ) -> None:
        self._calibrator, self._table, self._is_first = calibrator, table, True
        covariates, width = covariates_of(calibrator), calibrator.n_features_in_
        self._positions = [covariate.position for covariate in covariates]
        names = list(getattr(calibrator, "feature_names_in_", ()))
        described = match_covariates(table, names, self._positions, width, [*taken])
        names = [name for place, name in enumerate(names) if place not in self._positions]
        classes, self._noun = _column_meanings(calibrator)
        taken = [*taken, *described, *(() if names or options.scores else spare)]
        self.scores = match_columns(
            table, names, classes, width - len(covariates), options.scores, self._noun, taken
        )
        note_columns(table, self.scores, classes, [*taken, *spare], note, self._noun)
        n_percent = len(self.scores) * (calibrator.input_type_ == "percent")
        self._numbers = NumberReader(table, self.scores, options.decimal, n_percent)
        self._attributes = [
            Attribute(table, column, covariate.kind, self._numbers.mark, covariate.categories)
            for column, covariate in zip(described, covariates, strict=True)
        ]
        note_attributes("Covariates", self._attributes, note)

    def read(self, batch: RowBatch) -> tuple[Floats, list[NDArray[Any]]]:
        """The scores, and each covariate."""
        scores, fitted = self._numbers.read(batch), self._calibrator
        value_checks.check_readable(self._table, self.scores, scores, batch.rows, fitted._reader)
        if self._is_first and len(scores) >= (_TELLING_ROWS if len(self.scores) == 1 else 1):
            cells = scores.reshape(-1, 1) if self._noun == "label" else scores
            seen = fitted.input_type_, fitted._reader.fitted_range, fitted.total_weight_
            warn_if_kind_differs(cells, *seen)
        self._is_first = False
        return scores, [attribute.read(batch) for attribute in self._attributes]

    def joined(self, scores: Floats, covariates: list[NDArray[Any]]) -> Any:
        """The ``X`` of ``predict_proba``."""
        if not covariates:
            return scores
        columns = list(scores.T)
        for position, column in sorted(zip(self._positions, covariates, strict=True)):
            columns.insert(position, column)
        numbered = [f"x{place}" for place in range(len(columns))]
        names = getattr(self._calibrator, "feature_names_in_", numbered)
        return NamedColumns(dict(zip(names, columns, strict=True)))


def _column_meanings(calibrator: Calibrator | MultilabelCalibrator) -> tuple[list[Any], str]:
    """What each score column is for, and whether that is a class, a rank or a label."""
    if isinstance(calibrator, MultilabelCalibrator):
        return outcome_names(calibrator), "label"
    classes = calibrator._column_classes().tolist()
    return (classes[:-1], "rank") if calibrator.input_type_ == "top_k" else (classes, "class")

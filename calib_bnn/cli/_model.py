"""A saved calibrator, and the columns of a new table that it takes."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core import Calibrator
from calib_bnn._core.fitted import Fitted
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.categories import check_categories, check_spellings
from calib_bnn._inputs.covariates import NamedColumns
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._columns import value_checks
from calib_bnn.cli._columns.attributes import Attribute, note_attributes
from calib_bnn.cli._columns.finder import note_columns
from calib_bnn.cli._columns.fitted import match_columns, match_covariates
from calib_bnn.cli._columns.winners import Winners
from calib_bnn.cli._methods import outcome_names
from calib_bnn.cli._tables.cells import NumberReader
from calib_bnn.cli._tables.refusals import InputError, Note
from calib_bnn.cli._tables.table import RowBatch, Table
from calib_bnn.exceptions import AmbiguousScoresWarning
from calib_bnn.meta import MultilabelCalibrator


def expected_names(calibrator: Any, options: Namespace) -> list[str]:
    """What the header should hold."""
    return options.scores or _column_names(calibrator)


def _column_names(calibrator: Any) -> list[str]:
    names = list(getattr(calibrator, "feature_names_in_", ()))
    if names and (winners := getattr(calibrator, "winner_columns_", None)):
        names[0] = winners["confidence"]
    return names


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
        self._reader = Fitted(calibrator).reader
        covariates, width = Fitted(calibrator).covariates, calibrator.n_features_in_
        self._positions = [covariate.position for covariate in covariates]
        names = _column_names(calibrator)
        if options.input_type not in ("auto", calibrator.input_type_):
            raise InputError(
                f"The calibrator was fitted on {calibrator.input_type_}, and cannot read "
                f"{options.input_type}. Give it the same kind of score."
            )
        self._is_stated = options.input_type != "auto"
        if options.unseen_categories and covariates:
            calibrator.unseen_categories = options.unseen_categories
        self._judges_categories = bool(covariates) and calibrator.unseen_categories != "common"
        described = match_covariates(table, names, self._positions, width, [*taken])
        names = [name for place, name in enumerate(names) if place not in self._positions]
        classes, self._noun = _column_meanings(calibrator)
        taken = [*taken, *described, *(() if names or options.scores else spare)]
        self.scores = match_columns(
            table, names, classes, width - len(covariates), options.scores, self._noun, taken
        )
        self.winners = _match_winners(calibrator, table, self.scores, options.predicted)
        if self.winners:
            self.winners.note(note)
        else:
            note_columns(table, self.scores, classes, [*taken, *spare], note, self._noun)
        n_percent = len(self.scores) * (calibrator.input_type_ == "percent")
        self._numbers = NumberReader(table, self.scores, options.decimal, n_percent)
        self._attributes = [
            Attribute(
                table, column, covariate.kind, self._numbers.mark, covariate.categories
            ).with_date_order(covariate.date_order)
            for column, covariate in zip(described, covariates, strict=True)
        ]
        note_attributes("Covariates", self._attributes, note)
        for attribute in self._attributes * self._judges_categories:
            if attribute.kind == "category":
                _check_some_category_is_known(attribute)

    def read(self, batch: RowBatch) -> tuple[Floats, list[NDArray[Any]]]:
        """The scores, and each covariate."""
        scores = self._numbers.read(batch)
        value_checks.check_readable(self._table, self.scores, scores, batch.rows, self._reader)
        if self.winners:
            scores = self.winners.scores(batch, scores)
        if self._is_first:
            cells = scores.reshape(-1, 1) if self._noun == "label" else scores
            with value_checks.about(self._table, self.scores):
                self._reader.check_kind(cells, self._calibrator.input_type_, self._is_stated)
        self._is_first = False
        covariates = [attribute.read(batch) for attribute in self._attributes]
        for attribute, values in zip(self._attributes, covariates, strict=True):
            if attribute.kind == "category" and self._judges_categories:
                self._judge_new(attribute, set(values).difference([None, *attribute.categories]))
        return scores, covariates

    def _judge_new(self, attribute: Attribute, new: set[str]) -> None:
        name = self._table.names[attribute.column]
        check_spellings(name, new, attribute.categories)
        if new:
            warnings.warn(
                f"{quote(name)} has {listing(map(quote, sorted(new)), 6)}, which fit did not see. "
                "Those rows get the common curve.",
                stacklevel=2,
            )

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


def predict_matched(calibrator: Any, X: Any) -> Floats:
    """For what ``ModelColumns`` has read, whose kind and categories it has judged already."""
    fitted = Fitted(calibrator)
    with already_judged(AmbiguousScoresWarning, "categories"):
        table = fitted.read(X) if fitted.covariates else X
    return fitted.predict_on_host(table)


def _match_winners(
    calibrator: Any, table: Table, scores: list[int], name: str | None
) -> Winners | None:
    if not (saved := getattr(calibrator, "winner_columns_", None)):
        if name is not None:
            raise InputError(
                "The calibrator was fitted without a predicted class. Drop --predicted."
            )
        return None
    predicted = table.require(name or saved["predicted"], "--predicted")
    classes = [] if saved["top_label"] else calibrator.classes_.tolist()
    return Winners(table, predicted, scores[0], classes, calibrator.input_type_)


def _check_some_category_is_known(attribute: Attribute) -> None:
    """The file is the batch, since a sorted one may well begin with new categories."""
    seen: set[str] = set()
    for batch in attribute.table.batches():
        if not (values := set(attribute.read(batch)) - {None}).isdisjoint(attribute.categories):
            return
        seen = set(sorted(seen | values)[:8])
    check_categories(attribute.table.names[attribute.column], seen, attribute.categories)


def _column_meanings(calibrator: Calibrator | MultilabelCalibrator) -> tuple[list[Any], str]:
    """What each score column is for, and whether that is a class, a rank or a label."""
    if isinstance(calibrator, MultilabelCalibrator):
        reader: Any = Fitted(calibrator).reader
        names, columns = outcome_names(calibrator), reader.label_columns
        return names if columns is None else [names[i] for i in np.argsort(columns)], "label"
    classes = Fitted(calibrator).column_classes.tolist()
    return (classes[:-1], "rank") if calibrator.input_type_ == "top_k" else (classes, "class")

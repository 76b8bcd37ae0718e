"""New labelled rows, read as a saved calibrator expects them."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn.cli._columns import labelled
from calib_bnn.cli._columns.attributes import read_attributes
from calib_bnn.cli._columns.fitted import match_label_columns
from calib_bnn.cli._columns.groups import groups_column, read_group_codes
from calib_bnn.cli._columns.label_matrix import read_label_columns
from calib_bnn.cli._columns.winners import Winners
from calib_bnn.cli._console import Console
from calib_bnn.cli._model import ModelColumns, expected_names
from calib_bnn.cli._reading import label_names, open_input, with_progress
from calib_bnn.cli._tables.cells import NumberReader
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import Table
from calib_bnn.meta import MultilabelCalibrator


class NewRows(NamedTuple):
    X: Any
    scores: Floats
    labels: NDArray[Any]
    weights: Floats | None
    by: dict[str, NDArray[Any]]
    groups: Ints | None
    names: list[str]  # of the score columns
    mark: str  # the decimal mark of the file


def open_new_rows(
    calibrator: Any, options: Namespace, console: Console
) -> AbstractContextManager[Table]:
    expected = [*label_names(options), *expected_names(calibrator, options)]
    return open_input(options, expected, console)


def read_new_rows(
    calibrator: Any, table: Table, options: Namespace, console: Console, spare: Sequence[int] = ()
) -> NewRows:
    """``spare`` columns are none of the scores."""
    label, weight, by = labelled.named_columns(table, options)
    grouping = groups_column(table, options.groups, label)
    columns = ModelColumns(
        calibrator, table, options, console.note, label + weight, [*by, *grouping, *spare]
    )
    labels = _read_labels(calibrator, table, label, options, columns.winners)
    scores, X = read_scores(columns, table, console)
    labelled.check_label_count(table, options.label, len(labels), len(scores))
    mark = NumberReader(table, columns.scores + weight, options.decimal).mark
    weights = labelled.read_weights(table, weight[0], mark) if weight else None
    segments = read_attributes(table, by, mark, "Segments", console.note, options.categorical)
    names = [table.names[column] for column in columns.scores]
    console.note(f"Read {len(scores):,} rows.")
    return NewRows(
        X, scores, labels, weights, segments.values, read_group_codes(table, grouping), names, mark
    )


def read_scores(columns: ModelColumns, table: Table, console: Console) -> tuple[Floats, Any]:
    """Alone, and as the calibrator's ``X``."""
    with closing(with_progress("Reading", table, console)) as batches:
        parts = [columns.read(b) for b in labelled.limited(table, batches, len(columns.scores))]
    scores = np.concatenate([scores for scores, _ in parts])
    covariates = list(map(np.concatenate, zip(*(rest for _, rest in parts), strict=True)))
    return scores, columns.joined(scores, covariates)


def _read_labels(
    calibrator: Any, table: Table, label: list[int], options: Namespace, winners: Winners | None
) -> Any:
    if isinstance(calibrator, MultilabelCalibrator):
        names = list(getattr(calibrator, "label_names_", ()))
        label = match_label_columns(table, label, names, len(calibrator.classes_))
        return read_label_columns(
            table, label, labelled.limited(table, table.batches(), len(label))
        )
    if len(label) > 1:
        raise InputError(
            f"--label gives the columns {table.quote(label)}, but the calibrator takes one class a "
            "row. Name the one column that holds it."
        )
    found = labelled.read_labels(table, label, options, calibrator.n_features_in_)
    if winners:
        return winners.outcomes(found)
    return calibrator.classes_[found.places_among(calibrator.classes_.tolist())]

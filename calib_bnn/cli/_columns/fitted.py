"""The columns of a new table that are the scores of a fitted calibrator."""

from collections.abc import Collection
from typing import Any

import numpy as np

from calib_bnn._inputs.headers import label_stems, numbered_families
from calib_bnn._inputs.named_columns import class_families
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._columns.finder import ColumnFinder, columns_by_pattern
from calib_bnn.cli._columns.label_column import as_labels
from calib_bnn.cli._tables.cells import sample_numbers
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import Table


def match_columns(
    table: Table,
    names: list[str],
    classes: list[Any],
    n_columns: int,
    patterns: list[str] | None,
    noun: str = "class",
    taken: Collection[int] = (),
) -> list[int]:
    """The table's columns in the order of the calibrator's, which are for ``classes``.

    ``noun`` says what those are: a class, a rank or a label. ``taken`` columns are no scores.
    """
    found = [table.find(name) if table.has_header or not name.isdigit() else None for name in names]
    by_name = [column for column in found if column is not None]
    if patterns:
        columns = columns_by_pattern(table, patterns, taken)
        if len(patterns) < len(columns) == n_columns:  # A pattern gives no order of its own.
            is_named = sorted(by_name) == sorted(columns)
            columns = by_name if is_named else _by_meaning(table, classes, columns, noun, taken)
    elif names and len(set(by_name)) == len(names):
        columns = by_name
    elif names and table.has_header:
        missing = [quote(name) for name, column in zip(names, found, strict=True) if column is None]
        raise InputError(
            f"{table.name} lacks the score column{'s' * (len(missing) != 1)} {listing(missing)} "
            f"that fit saw; it has {table.quote(table.others())}. If they are named otherwise, "
            f"list them with --scores in the order of {listing(map(quote, names))}."
        )
    else:
        columns = _by_meaning(table, classes, None, noun, taken)
    if len(columns) != n_columns:
        raise InputError(
            f"The calibrator takes {n_columns} score column{'s' * (n_columns > 1)}, but "
            f"{table.name} gives {len(columns)}: {table.quote(columns)}. Name them with --scores."
        )
    if table.has_header and not patterns and noun == "class" and n_columns > 1:
        _check_for_further_classes(table, columns, classes, taken)
    return columns


def match_covariates(
    table: Table, names: list[str], positions: list[int], width: int, taken: list[int]
) -> list[int]:
    """The columns that stood at these ``positions`` among the ``width`` of a fit."""
    if positions and not names:
        if table.has_header or len(free := table.others(*taken)) != width:
            raise InputError(
                f"The calibrator was fitted on {width} columns without names, so its covariates "
                f"cannot be found in {table.name}. Fit it on a data frame, or give a file of just "
                "those columns, in their order and without a header."
            )
        return [free[position] for position in positions]
    found = {names[position]: table.find(names[position]) for position in positions}
    if missing := [quote(name) for name, column in found.items() if column is None]:
        raise InputError(
            f"{table.name} lacks the covariate{'s' * (len(missing) > 1)} {listing(missing)} that "
            f"fit saw; it has {table.quote(table.others())}. Add or rename the column. Its cells "
            "may be empty."
        )
    return [column for column in found.values() if column is not None]


def match_label_columns(table: Table, given: list[int], names: list[str], count: int) -> list[int]:
    """The columns of ``--label`` in the order of a calibrator's yes-or-no labels."""
    found = [column for name in names if (column := table.find(name)) is not None]
    if len(given) != count or (names and sorted(found) != sorted(given)):
        known = f", {listing(map(quote, names))}" if names else ""
        raise InputError(
            f"The calibrator is for {count} labels{known}, but --label gives "
            f"{table.quote(given)}. Name a column for each, as fit saw them."
        )
    return found or given


def _by_meaning(
    table: Table, classes: list[Any], given: list[int] | None, noun: str, taken: Collection[int]
) -> list[int]:
    if noun == "class":
        return _by_class(table, classes, given, taken)
    if not given and len(table.others(*taken)) == len(classes) and not table.has_header:
        return table.others(*taken)
    if noun == "rank":
        return given or ColumnFinder(table, [0, 1], taken).find_ranked()
    try:
        return _by_class(table, label_stems(classes), given, taken)
    except InputError:  # Its reasons and remedies are about classes.
        raise InputError(
            f"{table.name}: cannot tell which of {table.quote(given or table.others())} are the "
            f"scores of the labels {listing(map(quote, classes))}. List them with --scores, name "
            "by name and in that order."
        ) from None


def _by_class(
    table: Table, classes: list[Any], columns: list[int] | None, taken: Collection[int]
) -> list[int]:
    labels = as_labels([str(label) for label in classes])
    choice = ColumnFinder(table, labels, taken).find(columns)
    if choice.matched_by == "order" or not table.has_header or set(choice.classes) != set(labels):
        return choice.columns
    if len(choice.columns) > 1:
        return [choice.columns[choice.classes.index(label)] for label in labels]
    if choice.classes[1] != labels[1]:
        raise InputError(
            f"{table.name}: {table.quote(choice.columns)} seems to be the score of class "
            f"{quote(choice.classes[1])}, but the calibrator takes that of {quote(labels[1])}. If "
            "it is the right column, name it with --scores."
        )
    return choice.columns


def _check_for_further_classes(
    table: Table, columns: list[int], classes: list[Any], taken: Collection[int]
) -> None:
    """Without them, the other classes' probabilities would be made to sum to 1."""
    names = {column: table.names[column] for column in table.others(*taken)}
    families = [list(numbers.values()) for numbers in numbered_families(names)]
    # Where the headers are the bare classes, any other column has their pattern.
    if isinstance(classes[0], str) and len(names[columns[0]]) > len(classes[0]):
        families += map(list, class_families(names, classes))
    sample = sample_numbers(table)
    if np.allclose(sample[:, columns].sum(axis=1), 1, atol=1e-3):  # They leave nothing to others.
        return
    is_numeric = np.mean(~np.isnan(sample), axis=0) >= 0.5
    for family in families:
        extras = [column for column in family if column not in columns and is_numeric[column]]
        if extras and set(columns) < set(family):
            raise InputError(
                f"{table.name}: the calibrator has no class for {table.quote(extras)}, named like "
                f"its score columns {table.quote(columns)}. If the model has gained a class, fit "
                "again; if these are no scores, name those that are with --scores."
            )

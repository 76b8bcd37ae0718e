"""The score columns for a column of labels, or why those labels fit none."""

import re

import numpy as np

from calib_bnn._inputs.labels import find_sentinel
from calib_bnn._inputs.named_columns import ColumnChoice
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._columns.finder import ColumnFinder, NoColumnError
from calib_bnn.cli._columns.label_column import LabelColumn, as_label, as_labels
from calib_bnn.cli._tables.refusals import InputError, Note
from calib_bnn.cli._tables.table import NameIndex, Table

_OWN_CLASS = "If it is a class of its own, name all the classes with --classes."
AS_LABEL_COLUMNS = "give each label a column of 0 and 1, and name them all, as in --label 'y_*'."


def choose_columns(
    table: Table, labels: LabelColumn, taken: list[int], given: list[int], note: Note
) -> ColumnChoice:
    spellings, placeholder = labels.usual_spellings(), labels.placeholder()
    try:
        choice = ColumnFinder(table, labels.commonest_first(), taken).find(given)
    except InputError as error:
        if spellings != labels.values:
            note("Labels that differ only in letter case are taken as one class.")
            labels.rename(spellings)
            return choose_columns(table, labels, taken, given, note)
        _refuse_sentinel(labels, len(labels.values))
        if isinstance(error, NoColumnError):
            suspect = placeholder if placeholder in error.labels else error.labels[-1]
            is_list = re.search(r"[,;|]", str(suspect))
            hint = f" If a row has several labels, {AS_LABEL_COLUMNS}" if is_list else ""
            raise labels.refuse(suspect, error.reason + hint) from None
        raise
    if choice.matched_by != "name":
        refuse_placeholders(labels, len(choice.classes))
        for value, usual in zip(labels.values, spellings, strict=True):
            if value != usual:
                raise labels.refuse(
                    value, f"differs from {quote(usual)} only in case. {_OWN_CLASS}"
                )
    return choice


def choose_ranks(
    table: Table, labels: LabelColumn, taken: list[int], given: list[int], classes: list[str] | None
) -> ColumnChoice:
    columns = given or ColumnFinder(table, [0, 1], taken).find_ranked()
    ranks = list(range(len(columns) + 1))
    if classes and as_labels(classes) != ranks:
        raise InputError(
            f"With --input-type top_k the classes are the ranks 0 to {ranks[-1]}. "
            "Leave out --classes."
        )
    # One stray word turns every label into text, so each is read alone.
    for value in labels.values:
        if (rank := as_label(str(value))) not in ranks or isinstance(rank, bool):
            raise labels.refuse(
                value,
                f"is no rank among {table.quote(columns)}. Give the rank of the right answer from "
                f"0, or {ranks[-1]} where it is none of them.",
            )
    return ColumnChoice(columns, ranks, "name")


def refuse_placeholders(labels: LabelColumn, n_classes: int) -> None:
    if (placeholder := labels.placeholder()) is not None:
        raise labels.refuse(placeholder, f"looks like a missing value. {_OWN_CLASS}")
    _refuse_sentinel(labels, n_classes)


def _refuse_sentinel(labels: LabelColumn, n_classes: int) -> None:
    if (sentinel := find_sentinel(np.array(labels.values), n_classes)) is not None:
        remedy = "Remove those rows, or if it is a class, name all the classes with --classes."
        raise labels.refuse(sentinel, f"usually marks padding. {remedy}") from None


def choose_for_classes(
    table: Table, labels: LabelColumn, taken: list[int], given: list[int], names: list[str]
) -> ColumnChoice:
    classes = as_labels(names)
    if len(set(classes)) < max(2, len(classes)):
        raise InputError("--classes must name two or more classes, each once.")
    index = NameIndex(map(str, classes))
    for value in labels.values:
        if len(index.find(str(value))) != 1:
            raise labels.refuse(value, f"is not among --classes {listing(map(quote, classes))}.")
    labels.rename([classes[index.find(str(value))[0]] for value in labels.values])
    if not given:
        found = ColumnFinder(table, classes, taken).find()
        if found.matched_by == "name":
            return found
        given = found.columns
    if max(2, len(given)) != len(classes):
        raise InputError(
            f"--classes names {len(classes)} classes, but the {len(given)} score columns are "
            f"{table.quote(given)}. Name one class for each column."
        )
    return ColumnChoice(given, classes, "order")

"""Reading a whole table of scores with its labels, for ``fit`` and ``report``."""

from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.reading import learn_reader
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn.cli._columns import Choice, ColumnFinder, NoColumnError, columns_by_pattern
from calib_bnn.cli._console import Console, InputError, listing, quote
from calib_bnn.cli._guesses import (
    check_one_model,
    check_order,
    check_stray_cell,
    separation,
    warn_if_no_margin,
)
from calib_bnn.cli._inputs import check_scores, note_columns, open_input
from calib_bnn.cli._labels import LabelColumn, as_labels
from calib_bnn.cli._limits import MAX_SCORES
from calib_bnn.cli._tables._cells import NumberReader
from calib_bnn.cli._tables._open import open_table
from calib_bnn.cli._tables._table import Block, NameIndex, Table
from calib_bnn.cli._tables._text import TextOptions

_LABEL_HEADERS = ("label", "labels", "class", "target", "y_true")


class Dataset(NamedTuple):
    scores: Floats  # (n, K); or (n, 1), the score of the second of the sorted classes
    labels: NDArray[Any]
    weights: Floats | None
    classes: list[Any]  # of the columns
    input_type: str
    names: list[str]
    has_names: bool  # whether they are more than positions
    is_mirrored: bool  # whether the file's lone column is the score of the first class


def read_dataset(options: Namespace, console: Console) -> Dataset:
    expected = [options.label, *(options.scores or ())]
    with open_input(options.table, expected, options, console) as table:
        label_column = table.find(options.label)
        if label_column is None and not Path(options.label).is_file():
            table.require(options.label, "--label")
        weight_column = table.require(options.weight, "--weight") if options.weight else None
        taken = {column for column in (label_column, weight_column) if column is not None}
        n_others = len(table.names) - len(taken)
        given = options.scores and columns_by_pattern(table, options.scores, taken)
        _check_size(table, table.n_rows, len(given) if given else n_others, is_estimate=True)

        if label_column is None:
            labels = _read_label_file(options)
        else:
            labels = _read_labels(table, label_column, len(given) if given else n_others)
        choice = _choose(table, labels, taken, given, options.classes, console)
        note_columns(table, choice.columns, choice.classes, taken, console)
        scores, weights, rows = _read_numbers(
            table, choice.columns, weight_column, options, console
        )
    if len(rows) != len(labels.codes):
        raise InputError(
            f"{options.label} has {len(labels.codes):,} labels, but {table.name} has {len(rows):,} "
            "rows. Give one label for each row, in the same order."
        )

    reader = learn_reader(scores, options.input_type)
    check_scores(reader, scores, table, choice.columns, rows)
    is_logit = reader.input_type == "logits"
    if is_logit and options.input_type == "auto":
        check_stray_cell(table, choice.columns, scores, rows)
        if scores.shape[1] == 1:
            warn_if_no_margin(scores, console)
    console.note(f"Read {len(rows):,} rows of {reader.input_type}.")
    if not options.classes and choice.matched_by != "name":
        column_of = {label: column for column, label in enumerate(choice.classes)}
        codes = np.array([column_of[label] for label in labels.values])[labels.codes]
        if is_logit and not given and choice.matched_by == "order":
            check_one_model(table, choice, reader.logits(scores), codes)
        # A lone "logit_0" may be class 0's, or just the first output of a network that has one.
        is_first = scores.shape[1] == 1 and choice.classes == [1, 0]
        if is_first and separation(scores[:, 0], codes) < -2:
            choice = choice._replace(classes=choice.classes[::-1])
            console.note(
                f"The labels show it to be the score of {quote(choice.classes[1])} instead."
            )
        else:
            check_order(table, choice, scores, codes)
    is_mirrored = len(choice.columns) == 1 and choice.classes[0] > choice.classes[1]
    if is_mirrored:
        scores = np.diff(-reader.logits(scores), axis=1) if is_logit else 1 - scores
    names = [table.names[column] for column in choice.columns]
    return Dataset(
        scores,
        np.array(labels.values)[labels.codes],
        weights,
        choice.classes,
        reader.input_type,
        names,
        table.has_header or not names[0].isdigit(),
        is_mirrored,
    )


def _check_size(table: Table, n_rows: int, n_columns: int, *, is_estimate: bool = False) -> None:
    # An estimate counts every column, and the first lines of a file may be its shortest.
    if n_rows * n_columns > MAX_SCORES * (2 if is_estimate else 1):
        raise InputError(
            f"{table.name} has {'about' if is_estimate else 'at least'} {n_rows:,} rows of "
            f"{n_columns:,} columns; the limit is {MAX_SCORES:,} scores. Use a random sample of "
            "the rows: a calibrator gains little from more. calib-bnn apply has no such limit."
        )


def _read_labels(table: Table, column: int, width: int) -> LabelColumn:
    cells, rows, n_rows = [], [], 0
    for block in table.blocks():
        cells.append(block.columns[column])
        rows.append(block.rows)
        n_rows += len(block.rows)
        _check_size(table, n_rows, width, is_estimate=True)
    return LabelColumn(table, column, cells, np.concatenate(rows))


def _read_label_file(options: Namespace) -> LabelColumn:
    """Labels cannot be told from a header by their form, so only the usual headers count."""
    with open_table(options.label, (), TextOptions("\t", options.encoding, 0)) as table:
        if len(table.names) != 1:
            raise InputError(f"{table.name} has {len(table.names)} columns; --label needs one.")
        top = table.first_block
        if str(top.columns[0][0]).strip().lower() not in _LABEL_HEADERS or table.has_header:
            return _read_labels(table, 0, 1)
    with open_table(options.label, (), TextOptions("\t", options.encoding, top.rows[0])) as table:
        return _read_labels(table, 0, 1)


def _choose(
    table: Table,
    labels: LabelColumn,
    taken: set[int],
    given: list[int] | None,
    classes: list[str] | None,
    console: Console,
) -> Choice:
    if classes:
        return _choose_for_classes(table, labels, taken, given, classes)
    spellings = labels.usual_spellings()
    try:
        finder = ColumnFinder(table, [label for label, _ in labels.counts().most_common()], taken)
        choice = finder.match(given) if given else finder.find()
    except InputError as error:
        if spellings != labels.values:
            console.note("Labels that differ only in letter case are taken as one class.")
            labels.rename(spellings)
            return _choose(table, labels, taken, given, classes, console)
        if isinstance(error, NoColumnError):
            suspect = labels.placeholder()
            raise labels.unknown(
                suspect if suspect in error.labels else error.labels[-1],  # type: ignore[arg-type]
                error.reason,
            ) from None
        raise
    if choice.matched_by != "name":
        remedy = "If it is a class of its own, name all the classes with --classes."
        if (placeholder := labels.placeholder()) is not None:
            raise labels.unknown(placeholder, f"looks like a missing value. {remedy}")
        for value, usual in zip(labels.values, spellings, strict=True):
            if value != usual:
                raise labels.unknown(value, f"differs from {quote(usual)} only in case. {remedy}")
    return choice


def _choose_for_classes(
    table: Table, labels: LabelColumn, taken: set[int], given: list[int] | None, names: list[str]
) -> Choice:
    classes: list[Any] = as_labels(names)
    if len(set(classes)) < max(2, len(classes)):
        raise InputError("--classes must name two or more classes, each once.")
    index = NameIndex([str(label) for label in classes])
    for value in labels.values:
        if len(index.find(str(value))) != 1:
            raise labels.unknown(value, f"is not among --classes {listing(map(quote, classes))}.")
    labels.rename([classes[index.find(str(value))[0]] for value in labels.values])
    if given is None:
        found = ColumnFinder(table, classes, taken).find()
        if found.matched_by == "name":
            return found
        given = found.columns
    if max(2, len(given)) != len(classes):
        raise InputError(
            f"--classes names {len(classes)} classes, but the {len(given)} score columns are "
            f"{table.quote(given)}. Name one class for each column."
        )
    return Choice(given, classes, "order")


def _read_numbers(
    table: Table, columns: list[int], weight: int | None, options: Namespace, console: Console
) -> tuple[Floats, Floats | None, Ints]:
    reader = NumberReader(table, columns if weight is None else [*columns, weight], options.decimal)
    parts, rows, n_rows = [], [], 0
    with console.row_bar("Reading", table.n_rows) as bar:
        for block in table.blocks():
            n_rows += len(block.rows)
            _check_size(table, n_rows, len(columns))
            parts.append(reader.read(block))
            rows.append(block.rows)
            if weight is not None:
                _check_weights(table, block, weight, parts[-1][:, -1])
            bar.update(len(block.rows))
    values = np.concatenate(parts)
    weights = None if weight is None else values[:, -1]
    return values[:, : len(columns)], weights, np.concatenate(rows)


def _check_weights(table: Table, block: Block, column: int, weights: Floats) -> None:
    if weights.min() < 0:
        row = np.argmax(weights < 0)
        cause = f"the weight {weights[row]:g} is negative. Weights count rows."
        raise table.cell_error(block.rows[row], column, cause)

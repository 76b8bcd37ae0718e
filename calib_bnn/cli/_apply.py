"""``calib-bnn apply``."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from calib_bnn._core.estimator import Calibrator
from calib_bnn._inputs.scores import sum_tolerance
from calib_bnn._inputs.types import Floats
from calib_bnn.cli._columns import ColumnFinder, columns_by_pattern
from calib_bnn.cli._console import Console, InputError, listing, quote
from calib_bnn.cli._headers import numbered_families, words
from calib_bnn.cli._inputs import check_output, check_scores, note_columns, open_input
from calib_bnn.cli._labels import as_labels
from calib_bnn.cli._tables._cells import NumberReader, as_text
from calib_bnn.cli._tables._table import Block, Table
from calib_bnn.cli._tables._write import Part, keeps_other_columns, write_table
from calib_bnn.persistence import load

_SUMMARY_WORDS = {"total", "totals", "sum", "mean", "average"}


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if options.output != "-":
        check_output(options.output, options.table, options.model)
    elif options.json:
        raise InputError("--json and -o - would both write to standard output. Drop one.")
    calibrator = load(options.model)
    if not isinstance(calibrator, Calibrator):
        raise InputError(
            f"{options.model} holds a {type(calibrator).__name__}, which is for regression. Use it "
            "from Python, with calib_bnn.load."
        )
    # The columns are matched here, so the calibrator gets bare arrays.
    names = list(calibrator.__dict__.pop("feature_names_in_", ()))
    order = calibrator._reader.column_order
    classes = calibrator.classes_[slice(None) if order is None else np.argsort(order)].tolist()

    with open_input(options.table, options.scores or names, options, console) as table:
        columns = _match_columns(table, names, classes, calibrator.n_features_in_, options.scores)
        note_columns(table, columns, classes, (), console)
        if not options.scores:
            _warn_of_further_classes(table, columns, console)
        kept = sorted(set(range(len(table.names))).difference(columns))
        if kept and not keeps_other_columns(options.output):
            console.warn(f"A .npy file holds the probabilities alone, without {table.quote(kept)}.")
            kept = []
        outputs = _output_names(calibrator, [table.names[column] for column in kept])
        reader, n_rows = NumberReader(table, columns, options.decimal), 0

        def parts() -> Iterator[Part]:
            nonlocal n_rows
            sums = np.zeros(len(columns))
            with console.row_bar("Calibrating", table.n_rows) as bar:
                for block in table.blocks():
                    scores = reader.read(block)
                    check_scores(calibrator._reader, scores, table, columns, block.rows)
                    if not n_rows:
                        _warn_if_probabilities(calibrator, scores, console)
                    yield [block.columns[c] for c in kept], calibrator.predict_proba(scores)
                    n_rows += len(scores)
                    sums += scores.sum(axis=0)
                    bar.update(len(scores))
            _refuse_summary(table, block, kept, scores[-1], sums, n_rows)

        write_table(options.output, [table.names[column] for column in kept] + outputs, parts())
    target = "standard output" if options.output == "-" else options.output
    console.note(f"Wrote {n_rows:,} rows to {target}, with {listing(map(quote, outputs))}.")
    result = {
        "output": options.output,
        "n_rows": n_rows,
        "score_columns": [table.names[column] for column in columns],
        "kept_columns": [table.names[column] for column in kept],
        "probability_columns": outputs,
    }
    return result, ""


def _match_columns(
    table: Table, names: list[str], classes: list[Any], n_columns: int, patterns: list[str] | None
) -> list[int]:
    """The table's columns in the order of the calibrator's, which are for ``classes``."""
    found = [table.find(name) if table.has_header or not name.isdigit() else None for name in names]
    by_name = [column for column in found if column is not None]
    if patterns:
        columns = columns_by_pattern(table, patterns, ())
        # A pattern gives no order of its own.
        if len(patterns) < len(columns) == n_columns:
            columns = (
                by_name
                if sorted(by_name) == sorted(columns)
                else _by_class(table, classes, columns)
            )
    elif names and len(set(by_name)) == len(names):
        columns = by_name
    elif names and table.has_header:
        missing = [quote(name) for name, column in zip(names, found, strict=True) if column is None]
        raise InputError(
            f"{table.name} lacks the score column{'s' * (len(missing) != 1)} {listing(missing)} "
            f"that fit saw; it has {table.quote(range(len(table.names)))}. If they are named "
            f"otherwise, list them with --scores in the order of {listing(map(quote, names))}."
        )
    else:
        columns = _by_class(table, classes, None)
    if len(columns) != n_columns:
        raise InputError(
            f"The calibrator takes {n_columns} score column{'s' * (n_columns > 1)}, but "
            f"{table.name} gives {len(columns)}: {table.quote(columns)}. Name them with --scores."
        )
    return columns


def _by_class(table: Table, classes: list[Any], columns: list[int] | None) -> list[int]:
    labels = as_labels(map(str, classes))
    finder = ColumnFinder(table, labels)
    choice = finder.match(columns) if columns else finder.find()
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


def _output_names(calibrator: Calibrator, kept: list[str]) -> list[str]:
    """The prefix keeps a class such as ``=1+1`` from being a formula, and the names distinct."""
    prefix = "p_"
    while not set(kept).isdisjoint(f"{prefix}{label}" for label in calibrator.classes_):
        prefix = f"calibrated_{prefix}"
    return [f"{prefix}{label}" for label in calibrator.classes_]


def _refuse_summary(
    table: Table, block: Block, kept: list[int], last: Floats, sums: Floats, n_rows: int
) -> None:
    """A spreadsheet's row of totals looks like any other row of logits, but for its sums."""
    if n_rows < 3 or not np.isfinite(sums).all():
        return
    summaries = [sums - last, (sums - last) / (n_rows - 1)]
    if any(np.allclose(last, summary, rtol=0.01, atol=0.01) for summary in summaries):
        for column in kept:
            cell = as_text(block.columns[column][-1:])[0].as_py()
            if _SUMMARY_WORDS.intersection(words(cell)):
                cause = f"{quote(cell)} sums up the other rows, and is no example. Remove the row."
                raise table.cell_error(block.rows[-1], column, cause)


def _warn_of_further_classes(table: Table, columns: list[int], console: Console) -> None:
    families = numbered_families(dict(enumerate(table.names))) if table.has_header else []
    for numbers in families:
        if set(columns) < set(numbers.values()):
            extras = table.quote([column for column in numbers.values() if column not in columns])
            console.warn(
                f"The calibrator has no class for {extras}, named like its score columns. Check "
                "that the file is from the model that it was fitted on."
            )


def _warn_if_probabilities(calibrator: Calibrator, scores: Floats, console: Console) -> None:
    if calibrator.input_type_ != "logits" or scores.min() < 0 or scores.max() > 1:
        return
    width = scores.shape[1]
    sum_to_one = np.all(np.abs(scores.sum(axis=1) - 1) <= sum_tolerance(width))
    if sum_to_one if width > 1 else len(scores) >= 20:
        console.warn(
            "These scores look like probabilities, but the calibrator was fitted on logits and "
            "reads them as logits. Give fit and apply the same kind of score."
        )

"""``calib-bnn apply``."""

from argparse import Namespace
from typing import Any

import numpy as np

from calib_bnn._core import Calibrator
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.columns import value_checks
from calib_bnn._inputs.columns.finder import note_columns
from calib_bnn._inputs.columns.fitted import match_columns
from calib_bnn._inputs.scores import warn_if_kind_differs
from calib_bnn._inputs.tables.cells import NumberReader
from calib_bnn._inputs.tables.refusals import InputError, listing, quote
from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import outcome_names
from calib_bnn.cli._output import OutputBatches, PassedColumns, keeps_other_columns, write_table
from calib_bnn.cli._reading import check_output, load_calibrator, open_input, with_progress
from calib_bnn.meta import MultilabelCalibrator

# A file is all the rows that there are, so a small one is judged too.
_TELLING_ROWS = 20


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if options.output != "-":
        check_output(options.output, options.table, options.model)
    elif options.json:
        raise InputError("--json and -o - would both write to standard output. Drop one.")
    calibrator = load_calibrator(options.model)
    names = list(getattr(calibrator, "feature_names_in_", ()))
    classes, noun = _column_meanings(calibrator)

    with open_input(options, options.scores or names, console) as table:
        width = calibrator.n_features_in_
        columns = match_columns(table, names, classes, width, options.scores, noun)
        note_columns(table, columns, classes, [], console.note, noun)
        kept = table.others(*([] if options.keep_scores else columns))
        if kept and not keeps_other_columns(options.output):
            console.warn(f"A .npy file holds the probabilities alone, without {table.quote(kept)}.")
            kept = []
        passed = PassedColumns(table, kept, options.output)
        outputs = _output_names(calibrator, passed.names)
        n_percent = len(columns) * (calibrator.input_type_ == "percent")
        numbers, n_rows = NumberReader(table, columns, options.decimal, n_percent), 0

        def calibrated() -> OutputBatches:
            nonlocal n_rows
            sums = np.zeros(len(columns))
            for batch in with_progress("Calibrating", table, console):
                scores = numbers.read(batch)
                value_checks.check_readable(table, columns, scores, batch.rows, calibrator._reader)
                if not n_rows and len(scores) >= (_TELLING_ROWS if len(columns) == 1 else 1):
                    seen = calibrator._reader.fitted_range
                    cells = scores.reshape(-1, 1) if noun == "label" else scores
                    warn_if_kind_differs(
                        cells, calibrator.input_type_, seen, calibrator.total_weight_
                    )
                yield passed.of(batch), _predict_on_host(calibrator, scores)
                n_rows += len(scores)
                sums += scores.sum(axis=0)
            value_checks.check_last_row(table, batch, kept, scores[-1], sums, n_rows)

        write_table(options.output, outputs, calibrated())
    target = "standard output" if options.output == "-" else options.output
    console.note(f"Wrote {n_rows:,} rows to {target}, with {listing(map(quote, outputs))}.")
    result = {
        "output": options.output,
        "n_rows": n_rows,
        "score_columns": [table.names[column] for column in columns],
        "kept_columns": passed.names,
        "probability_columns": outputs,
    }
    return result, ""


def _predict_on_host(calibrator: Calibrator | MultilabelCalibrator, scores: Floats) -> Floats:
    if isinstance(calibrator, Calibrator):
        return calibrator._predict_rows(scores, on_host=True)
    if not calibrator.calibrators_:
        return calibrator._predict_rows(scores)
    pairs = zip(calibrator.calibrators_, scores.T, strict=True)
    return np.column_stack([_predict_on_host(each, own[:, None])[:, 1] for each, own in pairs])


def _column_meanings(calibrator: Calibrator | MultilabelCalibrator) -> tuple[list[Any], str]:
    """What each score column is for, and whether that is a class, a rank or a label."""
    if isinstance(calibrator, MultilabelCalibrator):
        return outcome_names(calibrator), "label"
    classes = calibrator._column_classes().tolist()
    return (classes[:-1], "rank") if calibrator.input_type_ == "top_k" else (classes, "class")


def _output_names(calibrator: Calibrator | MultilabelCalibrator, kept: list[str]) -> list[str]:
    """The prefix keeps a class such as ``=1+1`` from being a formula, and the names distinct."""
    prefix, names = "p_", outcome_names(calibrator)
    while not set(kept).isdisjoint(f"{prefix}{label}" for label in names):
        prefix = f"calibrated_{prefix}"
    return [f"{prefix}{label}" for label in names]

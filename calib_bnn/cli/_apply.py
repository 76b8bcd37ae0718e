"""``calib-bnn apply``."""

from argparse import Namespace
from typing import Any

import numpy as np

from calib_bnn._core import Calibrator
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._acceptance import acceptance_to_apply
from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import outcome_names
from calib_bnn.cli._model import ModelColumns, expected_names, predict_matched
from calib_bnn.cli._output import OutputBatches, PassedColumns, keeps_other_columns, write_table
from calib_bnn.cli._reading import check_output, load_calibrator, open_input, with_progress
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.totals import check_last_row
from calib_bnn.meta import MultilabelCalibrator


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if options.output != "-":
        check_output(options.output, options.table, options.model)
    elif options.json:
        raise InputError("--json and -o - would both write to standard output. Drop one.")
    calibrator: Any = load_calibrator(options.model)
    acceptance = acceptance_to_apply(calibrator, options)
    if acceptance and not keeps_other_columns(options.output):
        lack = "A .npy file holds the probabilities alone, and cannot mark rows as accepted."
        if options.max_error is not None:
            raise InputError(f"{lack} For --max-error, end -o in .csv, .tsv or .parquet.")
        console.warn(lack)
        acceptance = None
    with open_input(options, expected_names(calibrator, options), console) as table:
        model = ModelColumns(calibrator, table, options, console.note)
        columns = model.scores
        kept = table.others(*([] if options.keep_scores else columns))
        if kept and not keeps_other_columns(options.output):
            console.warn(f"A .npy file holds the probabilities alone, without {table.quote(kept)}.")
            kept = []
        passed = PassedColumns(table, kept, options.output)
        outputs = _output_names(calibrator, passed.names)
        marks = {_decision_name(passed.names): acceptance.mark} if acceptance else {}
        n_rows = 0

        def calibrated() -> OutputBatches:
            nonlocal n_rows
            sums = np.zeros(len(columns))
            for batch in with_progress("Calibrating", table, console):
                scores, covariates = model.read(batch)
                X = model.joined(scores, covariates)
                yield passed.of(batch), predict_matched(calibrator, X)
                n_rows += len(scores)
                sums += np.einsum("ij->j", scores)  # Quicker than sum on few columns.
            check_last_row(table, batch, columns, scores, sums, n_rows)

        n_escaped = write_table(options.output, outputs, calibrated(), options.verbatim, marks)
    target = "standard output" if options.output == "-" else options.output
    console.note(f"Wrote {n_rows:,} rows to {target}, with {listing(map(quote, outputs))}.")
    if n_escaped:
        console.warn(
            f"{n_escaped:,} cell{'s' * (n_escaped > 1)} got a leading apostrophe, so that no "
            "spreadsheet runs the text as a formula. --verbatim turns that off."
        )
    result = {
        "output": options.output,
        "n_rows": n_rows,
        "score_columns": [table.names[column] for column in columns],
        "kept_columns": passed.names,
        "probability_columns": outputs,
        "n_escaped_cells": n_escaped,
    }
    if acceptance:
        (name,), n_accepted = marks, acceptance.n_accepted
        acceptance.tell(console)
        console.note(f"{quote(name)}: {n_accepted:,} accepted, {n_rows - n_accepted:,} referred.")
        result["acceptance"] = acceptance.summary() | {"column": name, "n_accepted": n_accepted}
    return result, ""


def _decision_name(kept: list[str]) -> str:
    name = "decision"
    while name in kept:
        name = f"calibrated_{name}"
    return name


def _output_names(calibrator: Calibrator | MultilabelCalibrator, kept: list[str]) -> list[str]:
    """The prefix keeps a class such as ``=1+1`` from being a formula, and the names distinct."""
    prefix, names = "p_", outcome_names(calibrator)
    while not set(kept).isdisjoint(f"{prefix}{label}" for label in names):
        prefix = f"calibrated_{prefix}"
    return [f"{prefix}{label}" for label in names]

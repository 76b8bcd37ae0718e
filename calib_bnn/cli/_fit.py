"""``calib-bnn fit``."""

from argparse import Namespace
from typing import Any

import numpy as np

from calib_bnn._core.fitted import Fitted, describe_method
from calib_bnn.cli._acceptance import Acceptance, fit_and_test
from calib_bnn.cli._columns.labelled import LabelledScores
from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import make_calibrator, suit_to_data
from calib_bnn.cli._reading import check_output, read_dataset
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.persistence import save


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if options.output == "-":
        raise InputError("A calibrator is saved to a file. Name one, as in -o model.calib.")
    if options.accept and options.max_error is None:
        raise InputError("--accept says which rows --max-error may accept. Give that limit too.")
    check_output(options.output, options.table, options.label)
    method = make_calibrator(options, verbose=console.shows_bars)
    data = read_dataset(options, console)
    calibrator = suit_to_data(method, data, options)
    name = describe_method(calibrator)
    if options.max_error is None:
        console.note(f"Fitting {name}...")
        calibrator.fit(data.X, data.labels, data.weights, groups=data.groups)
    else:
        console.note(f"Fitting {name} to half of the rows, and testing it on the others...")
        fit_and_test(calibrator, data, options)
    if calibrator.input_type_ != data.input_type:
        console.note(f"For this method, the labels show them to be {calibrator.input_type_}.")
    n_observations = round(calibrator.n_observations_)
    console.note(f"Independent observations: {n_observations:,}.")
    expect_table(calibrator, data, options)
    save(calibrator, options.output)
    console.note(f"Wrote {options.output}.")
    result = {
        "output": options.output,
        "method": name,
        "n_rows": len(data.labels),
        "n_observations": n_observations,
        "input_type": calibrator.input_type_,
        "score_columns": data.names,
        "classes": data.classes,
    }
    if data.covariates:
        result["covariates"] = {each.name: each.kind for each in Fitted(calibrator).covariates}
    if options.max_error is not None:
        acceptance = Acceptance(calibrator)
        acceptance.tell(console)
        result["acceptance"] = acceptance.summary()
    return result, ""


def expect_table(calibrator: Any, data: LabelledScores, options: Namespace) -> None:
    """Tell a fitted calibrator how later files will hold what this one held."""
    fitted = Fitted(calibrator)
    if data.labels.ndim == 1:
        names = data.feature_names if data.has_names and not data.covariates else None
        fitted.expect_columns(names, mirrored=data.is_mirrored)
    elif data.has_names:
        calibrator.feature_names_in_ = np.array(data.names, dtype=object)
        calibrator.label_names_ = np.array(data.classes, dtype=object)
    # What was found is no statement of the user's, so new scores of another kind are still noticed.
    calibrator.set_params(input_type=options.input_type)
    if data.winners:
        calibrator.winner_columns_ = data.winners.record()
    if data.attributes:
        fitted.expect_dates([each.date_order for each in data.attributes])

"""``calib-bnn report``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import pyarrow as pa

from calib_bnn._inputs.tables.refusals import InputError
from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import make_calibrator, suit_to_data
from calib_bnn.cli._reading import check_output, read_dataset
from calib_bnn.report import calibration_report
from calib_bnn.report._held_out import describe_method
from calib_bnn.report._page import require_page_packages


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if options.output == "-":
        raise InputError("The page is written to a file. Name one, as in -o report.html.")
    if options.output:
        require_page_packages()
        check_output(options.output, options.table, options.label)
    method = make_calibrator(options)
    data = read_dataset(options, console)
    calibrator = suit_to_data(method, data, options)
    # The headers of a table name the labels in the report.
    labels = pa.table([*data.labels.T], data.classes) if data.labels.ndim == 2 else data.labels
    console.note(f"Cross-validating {describe_method(calibrator)} and other methods...")
    report = calibration_report(
        data.scores,
        labels,
        calibrator,
        sample_weight=data.weights,
        random_state=options.seed,
        verbose=console.shows_bars,
    )
    if options.output:
        name = Path(options.table).name.encode(errors="replace").decode()
        report.save(options.output, title=f"Calibration report: {name}")
        console.note(f"Wrote {options.output}.")
    elif not options.json:
        console.note("For the diagrams and the comparison of methods, add -o report.html.")
    return report.to_dict(), str(report)

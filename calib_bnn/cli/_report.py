"""``calib-bnn report``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from calib_bnn._inputs.tables.refusals import InputError
from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import make_calibrator
from calib_bnn.cli._reading import check_output, read_dataset
from calib_bnn.report import calibration_report
from calib_bnn.report._page import require_page_packages


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if options.output == "-":
        raise InputError("The page is written to a file. Name one, as in -o report.html.")
    if options.output:
        require_page_packages()
        check_output(options.output, options.table, options.label)
    calibrator = make_calibrator(options)
    data = read_dataset(options, console)
    console.note(f"Cross-validating {type(calibrator).__name__} and other methods...")
    report = calibration_report(
        data.scores,
        data.labels,
        calibrator.set_params(classes=data.classes, input_type=data.input_type),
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

"""``calib-bnn fit``."""

from argparse import Namespace
from typing import Any

from calib_bnn._inputs.tables.refusals import InputError
from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import make_calibrator
from calib_bnn.cli._reading import check_output, read_dataset
from calib_bnn.persistence import save


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if options.output == "-":
        raise InputError("A calibrator is saved to a file. Name one, as in -o model.calib.")
    check_output(options.output, options.table, options.label)
    calibrator = make_calibrator(options, verbose=console.shows_bars)
    data = read_dataset(options, console)
    name = type(calibrator).__name__
    console.note(f"Fitting {name}...")
    calibrator.set_params(classes=data.classes, input_type=data.input_type)
    calibrator.fit(data.scores, data.labels, data.weights)
    calibrator._expect_columns(data.names if data.has_names else None, mirrored=data.is_mirrored)
    save(calibrator, options.output)
    console.note(f"Wrote {options.output}.")
    result = {
        "output": options.output,
        "method": name,
        "n_rows": len(data.labels),
        "input_type": data.input_type,
        "score_columns": data.names,
        "classes": data.classes,
    }
    return result, ""

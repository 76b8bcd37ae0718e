"""``calib-bnn report``."""

from argparse import Namespace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from calib_bnn._core.fitted import Fitted, describe_method
from calib_bnn._inputs.extras import require_extra
from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import make_calibrator, outcome_names, suit_to_data
from calib_bnn.cli._new_rows import open_new_rows, read_new_rows
from calib_bnn.cli._reading import (
    check_output,
    load_calibrator,
    open_input,
    read_dataset,
    stamps_of,
)
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.report import CalibrationReport, calibration_report

_Columns: TypeAlias = dict[str, list[str]]

# The other options show in the calibrator's parameters, or among the columns.
_READING_OPTIONS = ("sheet", "header_row", "delimiter", "decimal", "encoding", "categorical")
_FIT_OPTIONS = {
    "method": "--method",
    "settings": "--set",
    "preserve_accuracy": "--preserve-accuracy",
    "covariates": "--covariates",
    "classes": "--classes",
}


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if options.output == "-":
        raise InputError("The page is written to a file. Name one, as in -o report.html.")
    if options.output:
        require_extra("The report's page", "plot", "jinja2", "matplotlib")
        check_output(options.output, options.table, options.label, options.model or options.table)
    files = _files(options)
    stamps = stamps_of(*files.values())
    report, columns = (_of_scores if options.model is None else _of_saved_model)(options, console)
    if "label" in files:
        del columns["labels"]
    columns["weights"] = [options.weight] if options.weight else []
    columns["groups"] = [options.groups] if options.groups else []
    given = {name: value for name in _READING_OPTIONS if (value := getattr(options, name))}
    report = report.with_sources(files, columns, given)
    if stamps_of(*files.values()) != stamps:
        raise InputError("A file changed while it was being judged. Run again once it is complete.")
    if options.output:
        name = Path(options.table).name.encode(errors="replace").decode()
        report.save(options.output, title=f"Calibration report: {name}")
        console.note(f"Wrote {options.output}.")
    elif not options.json:
        console.note("For the page with its diagrams, add -o report.html.")
    return report.to_dict(), str(report)


def _files(options: Namespace) -> dict[str, str]:
    label = options.label if _is_label_file(options) else None
    names = {"table": options.table, "label": label, "model": options.model}
    return {role: name for role, name in names.items() if name is not None}


def _is_label_file(options: Namespace) -> bool:
    """A column of the same name comes first. A pipe cannot be opened twice to look for one."""
    if not Path(options.label).is_file():
        return False
    if options.table == "-" or not Path(options.table).is_file():
        return True
    with open_input(
        options, [options.label, *(options.scores or ())], Console(quiet=True)
    ) as table:
        return table.find(options.label) is None


def _of_scores(options: Namespace, console: Console) -> tuple[CalibrationReport, _Columns]:
    method = make_calibrator(options)
    data = read_dataset(options, console)
    calibrator = suit_to_data(method, data, options)
    # The headers of a table name the labels in the report.
    labels = pa.table([*data.labels.T], data.classes) if data.labels.ndim == 2 else data.labels
    console.note(f"Cross-validating {describe_method(calibrator)} and other methods...")
    report = calibration_report(
        data.X,
        labels,
        calibrator,
        by=_segments(data.by),
        pos_label=_event(options, data.classes, data.scores.shape[1]),
        sample_weight=data.weights,
        groups=data.groups,
        random_state=options.seed,
        verbose=console.shows_bars,
    )
    return report, {
        "scores": data.names,
        "predicted": [data.winners.record()["predicted"]] if data.winners else [],
        "labels": data.classes if data.labels.ndim == 2 else [options.label],
        "covariates": list(data.covariates),
        "by": list(data.by),
    }


def _of_saved_model(options: Namespace, console: Console) -> tuple[CalibrationReport, _Columns]:
    if given := [flag for name, flag in _FIT_OPTIONS.items() if getattr(options, name)]:
        raise InputError(
            f"{given[0]} is for a new fit, but --model judges {options.model} as it was fitted. "
            "Leave out one of them."
        )
    calibrator: Any = load_calibrator(options.model)
    fitted = Fitted(calibrator)
    with open_new_rows(calibrator, options, console) as table:
        rows = read_new_rows(calibrator, table, options, console)
    if options.input_type != "auto":
        calibrator.set_params(input_type=options.input_type)
    event, winners = options.event, getattr(calibrator, "winner_columns_", None)
    if rows.labels.ndim == 1:
        width = calibrator.n_features_in_ - len(fitted.covariates)
        event = _event(options, fitted.column_classes.tolist(), width)
    else:
        calibrator.label_names_ = np.array(outcome_names(calibrator), dtype=object)
    if isinstance(rows.X, np.ndarray):  # Its columns have been matched, and have no names.
        vars(calibrator).pop("feature_names_in_", None)
    report = calibration_report(
        rows.X,
        rows.labels,
        calibrator,
        by=_segments(rows.by),
        refit=False,
        pos_label=event,
        sample_weight=rows.weights,
        groups=rows.groups,
        weight_type=options.weight_type,
        random_state=options.seed,
    )
    return report, {
        "scores": rows.names,
        "predicted": [options.predicted or winners["predicted"]] if winners else [],
        "labels": outcome_names(calibrator) if rows.labels.ndim == 2 else [options.label],
        "covariates": [str(each.name) for each in fitted.covariates],
        "by": list(rows.by),
    }


def _segments(columns: dict[str, Any]) -> dict[str, Any]:
    """What has been read as a category must not be taken for dates again."""
    return {
        name: pa.array(values, pa.string()).dictionary_encode()
        if values.dtype == object
        else values
        for name, values in columns.items()
    }


def _event(options: Namespace, classes: list[Any], n_scores: int) -> Any:
    """The alphabet says nothing of which is the event, but a lone score does."""
    is_scored = n_scores == 1 and len(classes) == 2 and isinstance(classes[1], str)
    return options.event or (classes[1] if is_scored else None)

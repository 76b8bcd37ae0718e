"""``calib-bnn monitor``."""

import math
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from calib_bnn._core.fitted import Fitted
from calib_bnn._inputs.arrays import Floats
from calib_bnn.cli._columns.groups import groups_column, read_group_codes, read_group_names
from calib_bnn.cli._columns.labelled import read_labelled
from calib_bnn.cli._console import Console
from calib_bnn.cli._daily import (
    Ledger,
    already_counted,
    has_learned,
    load_for_one_class,
    read_day,
    replace_state,
    time_column,
)
from calib_bnn.cli._fit import expect_table
from calib_bnn.cli._methods import outcome_names, suit_to_data
from calib_bnn.cli._model import ModelColumns, predict_matched
from calib_bnn.cli._new_rows import open_new_rows, read_scores
from calib_bnn.cli._reading import check_output, stamps_of, with_progress
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import Table
from calib_bnn.monitoring import CalibrationMonitor, check_shift
from calib_bnn.persistence import load
from calib_bnn.scaling import IdentityCalibrator


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    _check_options(options)
    stamps, monitor = stamps_of(options.state), _load_monitor(options)
    if options.label:
        Ledger.of(monitor).check_options(options, options.state)
    model = load_for_one_class(options.model, "monitor") if options.model else None
    model = model or getattr(monitor, "as_given_", None)
    if model is None and not options.label:
        raise InputError(
            "Without --label, only a calibrator can tell which columns are the scores. Add "
            "--model; 'calib-bnn fit --method identity' makes one that changes nothing."
        )
    result: dict[str, Any] = {"state": options.state, "alarm": getattr(monitor, "alarm_", False)}
    lines = [monitor.summary_] if result["alarm"] and not options.label else []
    with open_new_rows(model, options, console) as table:
        if model is None:
            model = monitor.as_given_ = _read_as_given(table, options, console)
        if options.label:
            result |= _watch(monitor, model, table, options, console)
            lines.append(monitor.summary_)
        if options.reference:
            result["shift"], line = _compare(monitor, model, table, options, console)
            result["alarm"] |= result["shift"]["alarm"]
            lines.append(line)
    replace_state(monitor, options.state, stamps)
    console.note(f"{'Updated' if stamps else 'Started a new monitor in'} {options.state}.")
    if getattr(monitor, "alarm_", False):
        console.note(f"The alarm stays on. After recalibrating, delete {options.state}.")
    return result, "\n".join(lines)


def _check_options(options: Namespace) -> None:
    if not (options.label or options.reference):
        raise InputError("Give --label, or --reference to compare with scores that have no labels.")
    if len(set(options.by)) > 1:
        raise InputError("A monitor takes one --by. For a second, use another --state.")
    if options.reference and options.weight:
        raise InputError("--reference compares rows as they were drawn. Leave out --weight.")
    if options.by and not options.label:
        raise InputError("--by needs --label. To compare one segment, give its rows alone.")
    if options.state == "-":
        raise InputError("The state is saved to a file. Name one, as in --state watch.calib.")
    inputs = options.table, options.label, options.model, options.reference
    check_output(options.state, *filter(None, inputs), flag="--state")
    options.categorical = options.by  # Ranges of numbers would differ from file to file.


def _load_monitor(options: Namespace) -> Any:
    monitor = load(options.state) if Path(options.state).exists() else CalibrationMonitor()
    if not isinstance(monitor, CalibrationMonitor):
        raise InputError(
            f"--state {options.state} holds a {type(monitor).__name__}, and no monitor. Give that "
            "as --model, and name a new file for the state."
        )
    for name in ("level", "tolerance"):
        if (value := getattr(options, name)) is None or value == getattr(monitor, name):
            continue
        if Path(options.state).exists():
            raise InputError(
                f"{options.state} was started with --{name} {getattr(monitor, name):g}, which "
                "cannot be changed. Leave that option out, or name a new --state."
            )
        setattr(monitor, name, value)
    return monitor


def _read_as_given(table: Table, options: Namespace, console: Console) -> Any:
    """A calibrator that changes nothing, but knows the columns and the classes from now on."""
    spare = options.by + [table.names[column] for column in time_column(table, options)]
    settings = {"covariates": None, "multilabel": False, "by": spare, "categorical": spare}
    with closing(with_progress("Reading", table, console)) as batches:
        data = read_labelled(
            table, batches, Namespace(**vars(options) | settings), Console(quiet=True).note
        )
    if data.labels.ndim > 1:
        raise InputError("monitor is for one class a row. Give --label one column.")
    identity = suit_to_data(IdentityCalibrator(), data, options).fit(data.X, data.labels)
    expect_table(identity, data, options)
    Fitted(identity).digests = ()  # It has learned nothing from them.
    return identity


def _watch(
    monitor: Any, model: Any, table: Table, options: Namespace, console: Console
) -> dict[str, Any]:
    ledger, fitted = Ledger.of(monitor), Fitted(model)
    day = read_day(model, table, options, console, ledger.date_order)
    if ledger.has(day, fitted):
        raise already_counted(options.table, options.state)
    if not isinstance(model, IdentityCalibrator) and has_learned(model, day):
        raise InputError(
            f"{options.model} has learned from the rows of {options.table}, so on them it looks "
            "right whatever it is worth. Give new rows, and run monitor before update."
        )
    groups = read_group_names(table, groups_column(table, options.groups, []))
    monitor.update(
        day.rows.labels,
        predict_matched(model, day.rows.X),
        labels=model.classes_,
        sample_weight=day.rows.weights,
        weight_type=options.weight_type or "auto",
        groups=None if groups is None else groups.to_pylist(),
        segments=next(iter(day.rows.by.values()), None),
        time=day.times,
    )
    monitor.files_ = ledger.adding(day, fitted, options)._asdict()
    return {
        "alarm": monitor.alarm_,
        "evidence": monitor.evidence_,
        "n_rows": monitor.n_rows_,
        "summary": monitor.summary_,
        "changes": [{k: _plain(v) for k, v in one._asdict().items()} for one in monitor.changes_],
    }


def _compare(
    monitor: Any, model: Any, table: Table, options: Namespace, console: Console
) -> tuple[dict[str, Any], str]:
    def read(table: Table) -> tuple[Floats, Any]:
        names = filter(None, (options.label, options.time, options.groups, *options.by))
        spare = [column for name in names if (column := table.find(name)) is not None]
        columns = ModelColumns(model, table, options, console.note, (), spare)
        groups = read_group_codes(table, groups_column(table, options.groups, []))
        return predict_matched(model, read_scores(columns, table, console)[1]), groups

    new, new_groups = read(table)
    as_reference = Namespace(**vars(options) | {"table": options.reference, "label": None})
    with open_new_rows(model, as_reference, console) as other:
        old, old_groups = read(other)
    monitor.n_comparisons_ = count = getattr(monitor, "n_comparisons_", 0) + 1
    shift = check_shift(
        old, new, level=monitor.level, reference_groups=old_groups, new_groups=new_groups
    )
    # These limits sum to the level, however many runs there are.
    limit = monitor.level / (count * (count + 1))
    found = {name: _plain(value) for name, value in shift._asdict().items()}
    found |= {"alarm": shift.pvalue < limit, "limit": limit, "classes": outcome_names(model)}
    evidence = f"(p = {shift.pvalue:.2g}; an alarm in this run takes {limit:.2g})"
    if not found["alarm"]:
        return found, f"No alarm that the scores have moved {evidence}."
    line = f"Alarm: the scores have moved {evidence}."
    if shift.expected_accuracy is None:
        verb = "do not" if shift.label_shift_pvalue < monitor.level else "may"
        return found, f"{line} New class rates {verb} explain it; only labels can show the cost."
    top = int(np.abs(shift.priors - shift.reference_priors).argmax())
    return found, (
        f"{line} New class rates explain it: {found['classes'][top]!r} has gone from "
        f"{shift.reference_priors[top]:.1%} to {shift.priors[top]:.1%}. The expected accuracy is "
        f"{shift.expected_accuracy:.1%}."
    )


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.datetime64):
        return str(value)
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value

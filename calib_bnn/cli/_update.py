"""``calib-bnn update``."""

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from calib_bnn._core.fitted import Fitted
from calib_bnn._inputs.advice import already_judged
from calib_bnn.cli._console import Console
from calib_bnn.cli._daily import (
    Day,
    Ledger,
    already_counted,
    has_learned,
    load_for_one_class,
    read_day,
    replace_state,
)
from calib_bnn.cli._new_rows import open_new_rows
from calib_bnn.cli._reading import check_output, stamps_of
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.exceptions import AmbiguousScoresWarning
from calib_bnn.online import OnlineCalibrator


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if (output := options.output or options.model) == "-":
        raise InputError("A calibrator is saved to a file. Name one, as in -o model.calib.")
    check_output(output, options.table, options.label)
    stamps, model = stamps_of(output), load_for_one_class(options.model, "update")
    if hasattr(model, "acceptance_"):
        raise InputError(
            f"{options.model} was fitted with --max-error, and its guarantee would not hold for "
            "other probabilities. Fit it again on recent rows; or, to follow drift, without that."
        )
    ledger, fitted = Ledger.of(model), Fitted(model)
    ledger.check_options(options, options.model)
    categories = getattr(model, "unseen_categories", None)
    with open_new_rows(model, options, console) as table:
        day = read_day(model, table, options, console, ledger.date_order)
    if has_learned(model, day):
        raise already_counted(options.table, options.model)

    online = _updated(model, day, options)
    if options.unseen_categories and fitted.covariates:
        online.unseen_categories = categories  # The option is for this file alone.
    ledger = ledger.adding(day, fitted, options)
    online.files_ = ledger._asdict()
    # So that report and monitor do not judge it on these rows.
    Fitted(online).digests = sum(ledger.digests, Fitted(online.calibrator_).digests)
    replace_state(online, output, stamps)
    n_observations = round(online.n_observations_)
    console.note(f"Wrote {output}, which has learned from {n_observations:,} observations in all.")
    return {"output": output, "n_rows": len(day.places), "n_observations": n_observations}, ""


def _updated(model: Any, day: Day, options: Namespace) -> Any:
    online: Any = model
    if not isinstance(model, OnlineCalibrator):
        online = OnlineCalibrator(FrozenEstimator(model), random_state=0)
    if options.max_delay is not None:
        online.max_delay = options.max_delay
    if options.weight_type:
        online.weight_type = options.weight_type
    rows, kept = day.rows, {}
    if isinstance(rows.X, np.ndarray) and hasattr(model, "feature_names_in_"):
        kept["feature_names_in_"] = vars(model).pop("feature_names_in_")  # They have been matched.
    if hasattr(model, "winner_columns_"):
        kept["winner_columns_"] = model.winner_columns_
    with already_judged(AmbiguousScoresWarning, "categories"):
        online.partial_fit(rows.X, rows.labels, None, rows.weights, rows.groups, day.times)
    for each in (online, online.calibrator_, model):
        vars(each).update(kept)
    return online

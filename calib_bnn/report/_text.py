"""The report as text."""

import textwrap
from collections.abc import Sequence
from typing import Any

from calib_bnn._inputs.quoting import quote
from calib_bnn.report._held_out import LEVEL, SIDES
from calib_bnn.report._provenance import entries
from calib_bnn.report._wording import (
    RISK_NAMES,
    about_brier,
    fault,
    flagged_segments,
    metric_names,
    percent,
    segment_name,
    show,
    with_interval,
    worst_labels_first,
)

_PRINTED_ROWS = 20


def as_text(figures: dict[str, Any]) -> str:
    verdict = figures["verdict"]
    parts = [[verdict["headline"]], textwrap.wrap(verdict["reasons"], 80)]
    if "risk" in figures:
        parts.append(_risk_table(figures))
    if segments := flagged_segments(figures):
        parts.append(_segment_table(segments))
    parts.append(_metric_table(figures))
    if labels := worst_labels_first(figures):
        parts.append(_label_table(labels))
    parts.append([f"Independent observations: {figures['n_observations']:,}."])
    parts.append([f"{name}: {text}" for name, text in entries(figures["provenance"])])
    return "\n\n".join(map("\n".join, parts))


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["   ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]


def _risk_table(figures: dict[str, Any]) -> list[str]:
    rows = [[f"With {LEVEL:.0%} intervals", "Before", "After"]]
    for key, (name, _) in RISK_NAMES.items():
        rows.append([name, *(with_interval(key, figures["risk"][side][key]) for side in SIDES)])
    for gain in figures["net_benefit"]:
        sides = (with_interval("net_benefit", gain[side]) for side in SIDES)
        rows.append([f"Net benefit at {100 * gain['threshold']:g}%", *sides])
    return [*_aligned(rows), "Net benefit is in true positives per 1,000 rows."]


def _segment_table(segments: list[dict[str, Any]]) -> list[str]:
    rows = [
        ["Segment that is off", "Rows", "Expected", f"Observed ({LEVEL:.0%} interval)", "Fault"]
    ]
    for each in segments[:_PRINTED_ROWS]:
        expected, *seen = (percent(each[key]) for key in ("expected", "observed", "low", "high"))
        observed = "{} ({} to {})".format(*seen)
        rows.append([segment_name(each), f"{each['rows']:,}", expected, observed, fault(each)])
    rest = [f"The page and the JSON have all {len(segments):,}."] * (len(segments) > _PRINTED_ROWS)
    return _aligned(rows) + rest


def _metric_table(figures: dict[str, Any]) -> list[str]:
    rows = "Held out" if figures["refit"] else "New rows"
    lines = [f"{rows:12}{'Before':>9}{'After':>9}     Change ({LEVEL:.0%} interval)"]
    for metric, name in metric_names(figures).items():
        found = figures["metrics"][metric]
        sides = "".join(f"{show(metric, found[side]['estimate']):>9}" for side in SIDES)
        change, low, high = (show(metric, value, "+") for value in found["change"].values())
        lines.append(f"{name:12}{sides}{change:>11} ({low} to {high})")
    if "sklearn_brier" in figures:
        lines += textwrap.wrap(about_brier(figures["sklearn_brier"]), 80)
    return lines


def _label_table(labels: list[dict[str, Any]]) -> list[str]:
    # The quotation marks come with control characters made visible.
    names = [quote(label["label"]) for label in labels[:_PRINTED_ROWS]]
    width = max(map(len, ["Label", *names]))
    lines = [f"{'Label':{width}}    Share   ECE before   ECE after   Log loss before    after"]
    for name, label in zip(names, labels, strict=False):
        errors = (f"{label['ece'][s]:>11.2%}{' *'[label['flagged'][s]]}" for s in SIDES)
        before, after = label["log_loss"].values()
        share = percent(label["share"])
        lines.append(f"{name:{width}}{share:>9}  {''.join(errors)}{before:>17.4f}{after:>9.4f}")
    lines.append("* Further off than chance explains, allowing for the number of labels.")
    if len(labels) > len(names):
        lines.append(f"The page and the JSON have all {len(labels):,} labels.")
    return lines

"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from calib_bnn._version import __version__
from calib_bnn.report._diagrams import diagram
from calib_bnn.report._evidence import LEVEL, UNCALIBRATED
from calib_bnn.report._held_out import N_FOLDS, HeldOut
from calib_bnn.report._verdict import METRIC_NAMES, show

SIDES = ("before", "after")
_FORMULA_STARTS = ("=", "+", "-", "@")


def render(figures: dict[str, Any], rows: HeldOut, title: str) -> str:
    resources = files("calib_bnn.report")
    is_binary = len(figures["classes"]) == 2
    subject = figures["classes"][1] if is_binary else None
    worst = figures["worst_classes"][0]
    return Template(resources.joinpath("page.html").read_text("utf-8")).substitute(
        {name: escape(text) for name, text in figures["verdict"].items()},
        style=resources.joinpath("page.css").read_text("utf-8"),
        title=escape(title),
        method=escape(figures["method"]),
        n_rows=f"{figures['n_rows']:,.0f}",
        n_classes=f"{len(figures['classes']):,}",
        input_type=figures["input_type"],
        n_folds=N_FOLDS,
        level=f"{LEVEL:.0%}",
        version=__version__,
        metrics=_metric_table(figures["metrics"]),
        diagrams=_diagrams(rows, 1 if is_binary else None, subject),
        classes=_class_table(figures["worst_classes"]),
        class_diagrams="" if is_binary else _diagrams(rows, worst["column"], worst["class"]),
        methods=_method_table(figures["methods"], figures["method"]),
    )


def _name(label: Any) -> str:
    """A class name as text, also when a table is pasted into a spreadsheet."""
    is_formula = isinstance(label, str) and label.lstrip().startswith(_FORMULA_STARTS)
    name = f"<bdi>{escape(str(label))}</bdi>"
    return f"“{name}”" if is_formula else name


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    body = "\n".join(
        f'<tr><th scope="row">{first}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for first, *cells in rows
    )
    return (
        f'<div class="table" tabindex="0"><table>\n<thead><tr>{head}</tr></thead>\n'
        f"<tbody>\n{body}\n</tbody></table></div>"
    )


def _interval(metric: str, figure: dict[str, float], key: str = "estimate", sign: str = "") -> str:
    value, low, high = (show(metric, figure[name], sign) for name in (key, "low", "high"))
    return f"{value} <small>{low} to {high}</small>"


def _change(metric: str, change: dict[str, float]) -> str:
    text = _interval(metric, change, sign="+")
    if change["low"] <= 0 <= change["high"]:
        return text
    word = "better" if (change["estimate"] > 0) == (metric == "accuracy") else "worse"
    return f'<span class="{word}">{word}</span> {text}'


def _metric_table(metrics: dict[str, Any]) -> str:
    rows = []
    for metric, name in METRIC_NAMES.items():
        sides = [metrics[metric][side] for side in SIDES]
        change = _change(metric, metrics[metric]["change"])
        rows.append([name, *(_interval(metric, side) for side in sides), change])
        if metric == "ece":
            floors = (_interval(metric, side["noise_floor"], "mean") for side in sides)
            rows.append(["Noise floor of ECE", *floors, ""])
    return _table(["Measure", "Before", "After", "Change"], rows)


def _diagrams(rows: HeldOut, column: int | None, label: Any) -> str:
    subject = "the predicted class" if column is None else f"class {_name(label)}"
    figures = (
        f"<figure><figcaption><b>{side.capitalize()}:</b> {subject}</figcaption>"
        f'<img alt="Reliability diagram {side} calibration" src="{diagram(rows, side, column)}">'
        "</figure>"
        for side in SIDES
    )
    return f'<div class="pair">{"".join(figures)}</div>'


def _class_table(classes: list[dict[str, Any]]) -> str:
    headings = ["Class", "ECE before", "ECE after", "Rows", "True share"]
    rows = (
        [
            _name(row["class"]),
            *(
                f"{row['ece'][side]:.2%} <small>floor {row['noise_floor'][side]:.2%}</small>"
                for side in SIDES
            ),
            f"{row['n_rows']:,.0f}",
            f"{row['share']:.1%}",
            *(f"{row['predicted_share'][side]:.1%}" for side in SIDES),
        ]
        for row in classes
    )
    return _table([*headings, "Predicted before", "Predicted after"], rows)


def _method_table(methods: list[dict[str, Any]], chosen: str) -> str:
    rows = (
        [
            escape(row["name"]) + (" <small>shown above</small>" * (row["name"] == chosen)),
            show("log_loss", row["log_loss"]),
            "" if row["name"] == UNCALIBRATED else _change("log_loss", row["change"]),
            show("ece", row["ece"]),
            show("accuracy", row["accuracy"]),
        ]
        for row in methods
    )
    return _table(["Method", "Log loss", "Change in log loss", "ECE", "Accuracy"], rows)

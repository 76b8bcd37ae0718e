"""The report as one HTML page, with no script and nothing to fetch."""

import base64
import io
from functools import partial
from typing import Any

import numpy as np

from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.extras import require_extra
from calib_bnn._version import __version__
from calib_bnn.plots import ReliabilityDisplay
from calib_bnn.plots._style import COLORS
from calib_bnn.report import _wording
from calib_bnn.report._evidence import LEVEL, UNCALIBRATED, ece_key
from calib_bnn.report._held_out import N_FOLDS, SIDES, HeldOut

_COLORS = {"before": COLORS[1], "after": COLORS[0]}


def diagram(rows: HeldOut, side: str, column: int | None = None) -> str:
    """The data address of an SVG image, of one class or label or else of the whole."""
    from matplotlib import style
    from matplotlib.figure import Figure

    subject = _subject(rows, side, column)
    image = io.BytesIO()
    # The same rows give the same page, whatever style the user has set.
    with style.context(["default", {"svg.hashsalt": "calib-bnn"}]), already_judged():
        figure = Figure(figsize=(4.0, 4.5), layout="constrained")
        display = ReliabilityDisplay.from_predictions(
            weight_type=rows.weight_type,
            ax=figure.subplots(),
            color=_COLORS[side],
            **subject,
        )
        if subject.get("kind") != "top_label":
            display.ax_.set_xlabel("Predicted probability")
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _subject(rows: HeldOut, side: str, column: int | None) -> dict[str, Any]:
    truth, proba, weights = rows.labels, getattr(rows, side), rows.weights
    options: dict[str, Any] = {"kind": "top_label"} if column is None else {"class_label": column}
    if truth.ndim == 2:
        cells = ~np.isnan(truth)
        if column is not None:
            cells &= np.arange(cells.shape[1]) == column
        truth, proba, weights = truth[cells], proba[cells], weights[np.nonzero(cells)[0]]
        # A band would take the labels of one row for independent.
        options = {"level": None} if column is None else {}
    return {"y_true": truth, "y_proba": proba, "sample_weight": weights, **options}


def require_page_packages() -> None:
    require_extra("The report's page", "plot", "jinja2", "matplotlib")


def render(figures: dict[str, Any], rows: HeldOut, title: str) -> str:
    names = {"METRIC_NAMES": _wording.metric_names(figures), "ECE": ece_key(figures)}
    figures = figures | {"labels": _wording.worst_labels_first(figures)}
    return _template("page.html").render(
        figures | names, title=title, diagram=partial(diagram, rows)
    )


def in_frame(page: str, title: str) -> str:
    """The page for a notebook: a frame keeps the styles of the two apart."""
    return _template("frame.html").render(page=page, title=title)


def _template(name: str) -> Any:
    require_page_packages()
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("calib_bnn.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["spec"] = format
    templates.globals.update(version=__version__, LEVEL=LEVEL, N_FOLDS=N_FOLDS, SIDES=SIDES)
    templates.globals.update(vars(_wording), UNCALIBRATED=UNCALIBRATED)
    return templates.get_template(name)

"""The report as one HTML page, with no script and nothing to fetch."""

from functools import partial
from typing import Any

from calib_bnn._inputs.extras import require_extra
from calib_bnn.report import _diagrams, _wording
from calib_bnn.report._evidence import UNCALIBRATED, ece_key
from calib_bnn.report._held_out import LEVEL, N_FOLDS, SIDES, HeldOut
from calib_bnn.report._provenance import entries


def render(figures: dict[str, Any], rows: HeldOut, title: str) -> str:
    names = {"METRIC_NAMES": _wording.metric_names(figures), "ECE": ece_key(figures)}
    figures = figures | {"labels": _wording.worst_labels_first(figures)}
    return _template("page.html").render(
        figures | names,
        title=title,
        ENTRIES=entries(figures["provenance"]),
        is_rare=_diagrams.has_rare_events(rows),
        diagram=partial(_diagrams.reliability, rows),
        decision_curve=partial(_diagrams.decision_curve, rows),
    )


def in_frame(page: str, title: str) -> str:
    """The page for a notebook: a frame keeps the styles of the two apart."""
    return _template("frame.html").render(page=page, title=title)


def _template(name: str) -> Any:
    require_extra("The report's page", "plot", "jinja2", "matplotlib")
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("calib_bnn.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["spec"] = format
    templates.globals.update(LEVEL=LEVEL, N_FOLDS=N_FOLDS, SIDES=SIDES)
    templates.globals.update(vars(_wording), UNCALIBRATED=UNCALIBRATED)
    return templates.get_template(name)

"""The report as one HTML page, with no script and nothing to fetch."""

from functools import partial
from typing import Any

from calib_bnn._inputs.extras import require_extra
from calib_bnn._version import __version__
from calib_bnn.report._diagrams import diagram
from calib_bnn.report._evidence import LEVEL, UNCALIBRATED
from calib_bnn.report._held_out import N_FOLDS, HeldOut
from calib_bnn.report._verdict import METRIC_NAMES, show

SIDES = ("before", "after")


def require_page_packages() -> None:
    require_extra("The report's page", "plot", "jinja2", "matplotlib")


def render(figures: dict[str, Any], rows: HeldOut, title: str) -> str:
    return _template("page.html").render(figures, title=title, diagram=partial(diagram, rows))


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
    templates.globals.update(show=show, version=__version__, LEVEL=LEVEL, N_FOLDS=N_FOLDS)
    templates.globals.update(METRIC_NAMES=METRIC_NAMES, SIDES=SIDES, UNCALIBRATED=UNCALIBRATED)
    return templates.get_template(name)

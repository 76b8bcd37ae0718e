"""The report's pictures, each as the data address of an SVG image."""

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_bnn._drawing.style import COLORS
from calib_bnn._inputs.advice import already_judged
from calib_bnn.plots import NetBenefitDisplay, ReliabilityDisplay
from calib_bnn.report._held_out import SIDES, HeldOut

_COLORS = {"before": COLORS[1], "after": COLORS[0]}
# Below this share of events, most rows crowd into the first bin or two of linear axes.
_RARE = 0.15


def has_rare_events(rows: HeldOut) -> bool:
    if not rows.is_binary:
        return False
    rate = float(np.average(rows.labels, weights=rows.weights))
    return 0 < min(rate, 1 - rate) < _RARE


def reliability(rows: HeldOut, side: str, column: int | None = None) -> str:
    """Of one class or label, or else of the whole."""
    subject = _subject(rows, side, column)
    if has_rare_events(rows):
        subject |= {"scale": "logit", "method": "smooth", "n_bins": 10}

    def draw(ax: Any) -> None:
        ReliabilityDisplay.from_predictions(ax=ax, color=_COLORS[side], **subject)
        if subject.get("kind") != "top_label":
            ax.set_xlabel("Predicted probability")

    return _image(draw, (4.0, 4.5))


def decision_curve(rows: HeldOut) -> str:
    def draw(ax: Any) -> None:
        for side in SIDES:
            NetBenefitDisplay.from_predictions(
                rows.labels,
                getattr(rows, side),
                level=None,
                **rows.weighing(),
                name=side.capitalize(),
                ax=ax,
                color=_COLORS[side],
            )

    return _image(draw, (4.2, 3.5))


def _image(draw: Callable[[Any], None], size: tuple[float, float]) -> str:
    from matplotlib import style
    from matplotlib.figure import Figure

    image = io.BytesIO()
    # The same rows give the same page, whatever style the user has set.
    with style.context(["default", {"svg.hashsalt": "calib-bnn"}]), already_judged():
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.subplots())
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _subject(rows: HeldOut, side: str, column: int | None) -> dict[str, Any]:
    truth, proba, weighing = rows.labels, getattr(rows, side), rows.weighing()
    options: dict[str, Any] = {"kind": "top_label"} if column is None else {"class_label": column}
    if rows.is_matrix:
        cells = ~np.isnan(truth)
        if column is not None:
            cells &= np.arange(cells.shape[1]) == column
        truth, proba, weighing = truth[cells], proba[cells], rows.weighing(np.nonzero(cells)[0])
        # A band would take the labels of one row for independent.
        options = {"level": None} if column is None else {}
    return {"y_true": truth, "y_proba": proba, **weighing, **options}

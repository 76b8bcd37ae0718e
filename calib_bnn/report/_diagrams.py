"""Reliability diagrams as images that a page can hold. Class names stay outside them, as text."""

import base64
import io
from typing import Any

from calib_bnn.plots import ReliabilityDisplay
from calib_bnn.plots._style import COLORS
from calib_bnn.report._held_out import HeldOut

_COLORS = {"before": COLORS[1], "after": COLORS[0]}


def diagram(rows: HeldOut, side: str, column: int | None = None) -> str:
    """The data address of an SVG image: one class against the rest, or else the top label."""
    from matplotlib import style
    from matplotlib.figure import Figure

    subject: dict[str, Any] = {"kind": "top_label"} if column is None else {"class_label": column}
    image = io.BytesIO()
    # The same rows give the same page, whatever style the user has set.
    with style.context(["default", {"svg.hashsalt": "calib-bnn"}]):
        figure = Figure(figsize=(4.0, 4.5), layout="constrained")
        display = ReliabilityDisplay.from_predictions(
            rows.labels,
            getattr(rows, side),
            sample_weight=rows.weights,
            ax=figure.subplots(),
            color=_COLORS[side],
            **subject,
        )
        if column is not None:
            display.ax_.set_xlabel("Predicted probability")
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

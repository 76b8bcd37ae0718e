"""Figures and names as the report shows them."""

from typing import Any

from calib_bnn._inputs.quoting import quote
from calib_bnn.report._evidence import ece_key

_NAMES = {"log_loss": "Log loss", "brier": "Brier score", "ece": "ECE", "accuracy": "Accuracy"}
# With the value that a calibrated model has.
RISK_NAMES = {
    "observed_expected": ("Observed / expected", "1"),
    "intercept": ("Intercept", "0"),
    "slope": ("Slope", "1"),
    "auc": ("AUC", ""),
}
GAP_NAMES = {"ici": "Mean gap (ICI)", "e50": "Median gap (E50)", "e90": "90th percentile (E90)"}
CHECK_NAMES = {
    "overall": "the overall level or slope",
    "curve": "the shape of the curve",
    "classes": "single classes",
    "labels": "single labels",
    "segments": "single segments",
}


def metric_names(figures: dict[str, Any]) -> dict[str, str]:
    names = {key: name for key, name in _NAMES.items() if key in figures["metrics"]}
    return {ece_key(figures) if key == "ece" else key: name for key, name in names.items()}


def show(metric: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "n/a"
    if metric in RISK_NAMES:
        return f"{value:z.{3 if metric == 'auc' else 2}f}" if abs(value) < 1e5 else f"{value:.1e}"
    if metric == "net_benefit":
        return f"{1000 * value:z.1f}"
    if metric in ("log_loss", "brier"):
        return f"{value:{sign}z.4f}"
    # A change in a percentage is in points.
    return f"{100 * value:{sign}z.2f}{' pt' if sign else '%'}"


def with_interval(metric: str, figure: dict[str, float | None]) -> str:
    estimate, low, high = (show(metric, figure[key]) for key in ("estimate", "low", "high"))
    return estimate if figure["estimate"] is None else f"{estimate} ({low} to {high})"


def percent(share: float) -> str:
    """With the digits that a rare event needs."""
    return f"{share:.1%}" if share >= 0.01 or share < 1e-6 else f"{100 * share:.2g}%"


def worst_labels_first(figures: dict[str, Any]) -> list[dict[str, Any]]:
    return sorted(figures.get("labels", ()), key=lambda label: -label["ece"]["before"])


def flagged_segments(figures: dict[str, Any]) -> list[dict[str, Any]]:
    return [segment for segment in figures.get("segments", ()) if segment["flagged"]]


def segment_name(segment: dict[str, Any]) -> str:
    column = f" of {quote(segment['column'])}" if "column" in segment else ""
    return quote(segment["segment"]) + column


def about_brier(halved: dict[str, float]) -> str:
    return (
        "The Brier score is summed over both outcomes, which is twice scikit-learn's: its "
        "brier_score_loss gives {before:.4f} before and {after:.4f} after."
    ).format(**halved)


def fault(segment: dict[str, Any]) -> str:
    """A flag for the mean takes a gap well beyond the interval; any other is for the slope."""
    gap = segment["expected"] - segment["observed"]
    if abs(gap) <= 1.25 * abs(segment["high" if gap > 0 else "low"] - segment["observed"]):
        return "wrong slope"
    return "too high" if gap > 0 else "too low"

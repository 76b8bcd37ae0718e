"""The figures in plain words."""

from typing import Any

from calib_bnn.report._evidence import LEVEL

METRIC_NAMES = {
    "log_loss": "Log loss",
    "brier": "Brier score",
    "ece": "ECE",
    "accuracy": "Accuracy",
}
_FEW_ROWS = 200
_SIGNIFICANCE = 1 - LEVEL


def show(metric: str, value: float, sign: str = "") -> str:
    if metric in ("log_loss", "brier"):
        return f"{value:{sign}z.4f}"
    # A change in a percentage is in points.
    return f"{100 * value:{sign}z.2f}{' pt' if sign else '%'}"


def verdict(figures: dict[str, Any]) -> dict[str, str]:
    """A word for programs, a headline, and the reasons."""
    metrics, method = figures["metrics"], figures["method"]
    change = metrics["log_loss"]["change"]
    is_off = metrics["ece"]["before"]["pvalue"] < _SIGNIFICANCE
    if change["high"] < 0:
        gain = -change["estimate"] / metrics["log_loss"]["before"]["estimate"]
        outcome = "helps"
        headline = f"Calibrate these scores: {method} lowers their log loss by {gain:.1%}."
    elif change["low"] > 0:
        outcome, headline = "harms", f"Do not use {method} here: it makes these scores worse."
    elif is_off:
        outcome = "unclear"
        headline = f"These scores are miscalibrated, but {method} brings no clear gain."
    else:
        outcome = "not_needed"
        headline = "Leave these scores alone: nothing shows that they are miscalibrated."
    reasons = [_before(figures, is_off), _after(figures), _rival(figures)]
    if figures["n_rows"] < _FEW_ROWS:
        reasons.append(f"With only {figures['n_rows']:.0f} rows, even a large error can go unseen.")
    return {"outcome": outcome, "headline": headline, "reasons": " ".join(filter(None, reasons))}


def _before(figures: dict[str, Any], is_off: bool) -> str:
    accuracy, ece = figures["metrics"]["accuracy"]["before"], figures["metrics"]["ece"]["before"]
    confidence = figures["confidence"]["before"]
    manner = ""
    if is_off and not accuracy["low"] <= confidence <= accuracy["high"]:
        manner = f"is {'over' if confidence > accuracy['estimate'] else 'under'}confident: it "
    return (
        f"The model {manner}is {confidence:.1%} sure on average, and right "
        f"{accuracy['estimate']:.1%} of the time. Its calibration error (ECE) is "
        f"{ece['estimate']:.1%}, where a perfect model would show about "
        f"{ece['noise_floor']['mean']:.1%} on these rows."
    )


def _after(figures: dict[str, Any]) -> str:
    ece, change = figures["metrics"]["ece"]["after"], figures["metrics"]["accuracy"]["change"]
    level = (
        "still more than chance explains" if ece["pvalue"] < _SIGNIFICANCE else "within the noise"
    )
    if change["low"] <= 0 <= change["high"]:
        accuracy = "does not clearly change" if change["estimate"] else "stays the same"
    else:
        direction = "rises" if change["estimate"] > 0 else "falls"
        accuracy = f"{direction} by {100 * abs(change['estimate']):.1f} points"
    return (
        f"After calibration the error is {ece['estimate']:.1%}, {level}, and accuracy {accuracy}."
    )


def _rival(figures: dict[str, Any]) -> str:
    best = figures["methods"][0]
    if figures["metrics"]["log_loss"]["change"]["high"] < 0 or best["change"]["high"] >= 0:
        return ""
    return f"{best['name']} does lower the log loss: see the comparison of methods."

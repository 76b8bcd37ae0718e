"""The figures in plain words."""

from typing import Any

from calib_bnn.report._evidence import LEVEL

_NAMES = {"log_loss": "Log loss", "brier": "Brier score", "ece": "ECE", "accuracy": "Accuracy"}
_FEW_ROWS = 200
# With fewer rows, or fewer events or errors, a bootstrap interval is not to be trusted.
_LEAST_ROWS, _LEAST_EVENTS = 50, 10
_SIGNIFICANCE = 1 - LEVEL


def ece_key(figures: dict[str, Any]) -> str:
    """For two classes the error that is shown is that of the event's probability."""
    return "positive_ece" if "events" in figures else "ece"


def metric_names(figures: dict[str, Any]) -> dict[str, str]:
    names = {key: name for key, name in _NAMES.items() if key in figures["metrics"]}
    return {ece_key(figures) if key == "ece" else key: name for key, name in names.items()}


def show(metric: str, value: float, sign: str = "") -> str:
    if metric in ("log_loss", "brier"):
        return f"{value:{sign}z.4f}"
    # A change in a percentage is in points.
    return f"{100 * value:{sign}z.2f}{' pt' if sign else '%'}"


def percent(share: float) -> str:
    """With the digits that a rare event needs."""
    return f"{share:.1%}" if share >= 0.01 or share < 1e-6 else f"{100 * share:.2g}%"


def verdict(figures: dict[str, Any], n_events: float) -> dict[str, str]:
    """A word for programs, a headline, and the reasons.

    ``n_events`` counts the rows of the rarer of two classes, or the model's errors if fewer.
    """
    metrics, method, n_rows = figures["metrics"], figures["method"], figures["n_rows"]
    change, best = metrics["log_loss"]["change"], figures["methods"][0]
    is_off = metrics[ece_key(figures)]["before"]["pvalue"] < _SIGNIFICANCE
    has_rival = change["high"] >= 0 and best["change"]["high"] < 0
    harms = change["low"] > 0 and n_events > 0
    reasons = [_before(figures, is_off), _after(figures)]
    if (n_rows < _LEAST_ROWS or n_events < _LEAST_EVENTS) and not (is_off or harms):
        few = "rows" if n_rows < _LEAST_ROWS else "events or errors"
        return {
            "outcome": "unclear",
            "headline": f"There are too few {few} to tell whether these scores need calibrating.",
            "reasons": f"{reasons[0]} Even a large error can go unseen here: add labelled rows.",
        }
    if change["high"] < 0:
        gain = -change["estimate"] / metrics["log_loss"]["before"]["estimate"]
        outcome = "helps"
        headline = f"Calibrate these scores: {method} lowers their log loss by {gain:.1%}."
        if not is_off:
            doubt = "But" if "labels" in figures else "Chance could explain that, but"
            reasons.insert(1, f"{doubt} the log loss sees what ECE does not.")
    elif change["low"] > 0:
        outcome, headline = "harms", f"Do not use {method} here: it makes these scores worse."
    elif is_off or has_rival:
        outcome = "unclear"
        headline = f"These scores are miscalibrated, but {method} brings no clear gain."
    elif n_rows < _FEW_ROWS:
        outcome = "not_needed"
        headline = f"Nothing in these {n_rows:.0f} rows shows that the scores are miscalibrated."
        reasons.append("With so few, even a large error can go unseen.")
    else:
        outcome = "not_needed"
        headline = "Leave these scores alone: nothing shows that they are miscalibrated."
    if has_rival:
        reasons.append(f"{best['name']} does lower the log loss: see the comparison of methods.")
    return {"outcome": outcome, "headline": headline, "reasons": " ".join(reasons)}


def _before(figures: dict[str, Any], is_off: bool) -> str:
    ece = figures["metrics"][ece_key(figures)]["before"]
    if "labels" in figures:
        return (
            f"The model's calibration error (ECE) is {percent(ece['estimate'])} on average over "
            f"the labels, where a perfect model would show about "
            f"{percent(ece['noise_floor']['mean'])} on these rows. {_flagged(figures, 'before')}"
        )
    return (
        f"{_events(figures) if 'events' in figures else _confidence(figures, is_off)} Its "
        f"calibration error (ECE) is {percent(ece['estimate'])}, where a perfect model would show "
        f"about {percent(ece['noise_floor']['mean'])} on these rows."
    )


def _flagged(figures: dict[str, Any], side: str) -> str:
    count = sum(label["flagged"][side] for label in figures["labels"])
    verb = ("are" if count > 1 else "is") + " then" * (side == "after")
    return (
        f"{count or 'None'} of the {len(figures['labels']):,} labels {verb} further off than "
        "chance explains."
    )


def worst_labels_first(figures: dict[str, Any]) -> list[dict[str, Any]]:
    return sorted(figures.get("labels", ()), key=lambda label: -label["ece"]["before"])


def _events(figures: dict[str, Any]) -> str:
    events = figures["events"]
    is_absurd = (
        figures["input_type"] == "logits"
        and events["expected"]["before"] > 0.99 > 1.1 * events["observed"]
    )
    return (
        f"{'The scores are no log-odds, but without calibration are read so. ' * is_absurd}"
        f"The model expects the event (class {events['class']!r}) in "
        f"{percent(events['expected']['before'])} of cases, and it was observed in "
        f"{percent(events['observed'])}."
    )


def _confidence(figures: dict[str, Any], is_off: bool) -> str:
    accuracy, confidence = figures["metrics"]["accuracy"]["before"], figures["confidence"]["before"]
    manner = ""
    if is_off and not accuracy["low"] <= confidence <= accuracy["high"]:
        manner = f"is {'over' if confidence > accuracy['estimate'] else 'under'}confident: it "
    return (
        f"The model {manner}is {confidence:.1%} sure on average, and right "
        f"{accuracy['estimate']:.1%} of the time."
    )


def _after(figures: dict[str, Any]) -> str:
    ece = figures["metrics"][ece_key(figures)]["after"]
    if "labels" in figures:
        return f"After calibration it is {percent(ece['estimate'])}. {_flagged(figures, 'after')}"
    level = "more than chance explains" if ece["pvalue"] < _SIGNIFICANCE else "within the noise"
    change = figures["metrics"]["accuracy"]["change"]
    if "events" in figures:
        rest = f"it expects {percent(figures['events']['expected']['after'])} events"
    elif change["low"] <= 0 <= change["high"]:
        rest = "accuracy " + ("does not clearly change" if change["estimate"] else "stays the same")
    else:
        direction = "rises" if change["estimate"] > 0 else "falls"
        rest = f"accuracy {direction} by {100 * abs(change['estimate']):.1f} points"
    return f"After calibration the error is {percent(ece['estimate'])}, {level}, and {rest}."

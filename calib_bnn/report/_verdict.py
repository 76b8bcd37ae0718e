"""The figures in plain words."""

from typing import Any

from calib_bnn._inputs.quoting import listing
from calib_bnn.report._evidence import ece_key
from calib_bnn.report._held_out import LEVEL
from calib_bnn.report._wording import flagged_segments, percent, segment_name

FEW_ROWS = 200
# With fewer rows, or fewer events or errors, a bootstrap interval is not to be trusted.
_LEAST_ROWS, _LEAST_EVENTS = 50, 10
_SIGNIFICANCE = 1 - LEVEL
# Of the log loss. A larger gain that the rows cannot confirm is not called nothing.
_SLIGHT_GAIN = 0.01


def too_few(n_rows: float, n_events: float) -> str:
    """What there are too few of for any advice, if anything."""
    return "rows" if n_rows < _LEAST_ROWS else "events or errors" * (n_events < _LEAST_EVENTS)


def adds_nothing(figures: dict[str, Any], n_events: float) -> bool:
    """Whether there are rows enough to judge, and the calibrator gains no log loss on them."""
    loss = figures["metrics"]["log_loss"]
    is_slight = -loss["change"]["estimate"] <= _SLIGHT_GAIN * loss["before"]["estimate"]
    lacks_rows = too_few(figures["n_observations"], n_events)
    return bool(loss["change"]["high"] >= 0 and is_slight and not lacks_rows)


def about_gain(figures: dict[str, Any]) -> str:
    if not figures["adds_nothing"]:
        return ""
    if figures["metrics"]["log_loss"]["change"]["low"] > 0:
        found = "the scores have a lower log loss without it"
    else:
        found = "the scores as they are have as low a log loss, within the noise"
    return f"On these rows {figures['method']} adds nothing: {found}."


def about_segments(figures: dict[str, Any]) -> str:
    """It names those that are off, and no other."""
    if "segments" not in figures:
        return ""
    flagged, n_segments = flagged_segments(figures), len(figures["segments"])
    if not flagged:
        return "No segment is further off than chance explains."
    found = f"Of the {n_segments:,} segment{'s' * (n_segments > 1)}, {_are_off(flagged)}."
    if not figures["refit"]:
        return found
    if still := [each for each in flagged if each["after"]["flagged"]]:
        return f"{found} After calibration {_are_off(still, 'still ')}."
    return f"{found} Calibration puts {'them' if flagged[1:] else 'it'} right."


def _are_off(segments: list[dict[str, Any]], still: str = "") -> str:
    names = listing(map(segment_name, segments), 8)
    return f"{len(segments):,} {'are' if segments[1:] else 'is'} {still}off: {names}"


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
    failed = [name for name, result in figures["checks"].items() if result == "failed"]
    if (few := too_few(figures["n_observations"], n_events)) and not (is_off or harms or failed):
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
            lead = "But" if "labels" in figures else "Chance could explain that, but"
            reasons.insert(1, f"{lead} the log loss sees what ECE does not.")
    elif change["low"] > 0:
        outcome, headline = "harms", f"Do not use {method} here: it makes these scores worse."
    elif failed == ["segments"] and not (is_off or has_rival):
        outcome = "unclear"
        headline = "These scores are right on the whole, but miscalibrated in some segments."
    elif is_off or has_rival or failed:
        outcome = "unclear"
        headline = f"These scores are miscalibrated, but {method} brings no clear gain."
    elif figures["n_observations"] < FEW_ROWS:
        outcome = "not_needed"
        headline = f"Nothing in these {n_rows:.0f} rows shows that the scores are miscalibrated."
        reasons.append("With so few, even a large error can go unseen.")
    else:
        outcome = "not_needed"
        headline = "Leave these scores alone: nothing shows that they are miscalibrated."
    if outcome != "harms":
        reasons.append(about_gain(figures))
    if has_rival:
        reasons.append(f"{best['name']} does lower the log loss: see the comparison of methods.")
    reasons.append(about_segments(figures))
    return {"outcome": outcome, "headline": headline, "reasons": " ".join(filter(None, reasons))}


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

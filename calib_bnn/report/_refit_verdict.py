"""Whether to refit a shipped calibrator, in plain words."""

from typing import Any

from calib_bnn.report._evidence import ece_key
from calib_bnn.report._verdict import FEW_ROWS, about_gain, about_segments, too_few
from calib_bnn.report._wording import CHECK_NAMES, percent, with_interval


def refit_verdict(figures: dict[str, Any], n_events: float) -> dict[str, str]:
    failed, borderline = (_checks(figures, result) for result in ("failed", "borderline"))
    reasons, is_worse = [_found(figures)], figures["metrics"]["log_loss"]["change"]["low"] > 0
    if figures["checks"].get("segments") != "borderline":
        reasons.append(about_segments(figures))
    if failed:
        is_local = failed == CHECK_NAMES["segments"]
        outcome = "refit"
        headline = "Refit this calibrator: it is miscalibrated " + (
            "in some segments of these rows." if is_local else "on these rows."
        )
        reasons.append(f"The error is in {failed}.")
        if is_local:
            reasons.append(
                "Refit on rows from all of them, with their column among the covariates."
            )
    elif few := too_few(figures["n_observations"], n_events):
        outcome = "unclear"
        headline = f"There are too few {few} to tell whether this calibrator needs refitting."
        reasons.append("Even a large error can go unseen here: add labelled rows.")
    else:
        outcome = "keep"
        headline = "Keep this calibrator: nothing in these rows shows that it has drifted."
        if figures["adds_nothing"] and is_worse:
            headline = (
                "This calibrator has not drifted, but adds nothing: use the scores as they are."
            )
        if borderline:
            reasons.append(
                f"There is an error in {borderline}, but no more than a fit on "
                f"{figures['n_fitted_rows']:,.0f} rows leaves by chance. A fit on more rows "
                "would lessen it."
            )
        if figures["n_observations"] < FEW_ROWS:
            reasons.append("With so few rows, even a large error can go unseen.")
        elif _is_vague(figures):
            reasons.append("With so few events, an error of half the rate or more can go unseen.")
    reasons.append(about_gain(figures))
    return {"outcome": outcome, "headline": headline, "reasons": " ".join(filter(None, reasons))}


def _is_vague(figures: dict[str, Any]) -> bool:
    if "risk" not in figures:
        return False
    ratio = figures["risk"]["after"]["observed_expected"]
    return (ratio["high"] or 0) > 1.5 or (ratio["low"] or 1) < 0.5


def _checks(figures: dict[str, Any], result: str) -> str:
    names = [CHECK_NAMES[name] for name, found in figures["checks"].items() if found == result]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _found(figures: dict[str, Any]) -> str:
    if "events" in figures:
        events, risk = figures["events"], figures["risk"]["after"]
        return (
            f"It expects the event (class {events['class']!r}) in "
            f"{percent(events['expected']['after'])} of cases, and it was observed in "
            f"{percent(events['observed'])}: a ratio of "
            f"{with_interval('observed_expected', risk['observed_expected'])}. The slope is "
            f"{with_interval('slope', risk['slope'])}."
        )
    ece = figures["metrics"][ece_key(figures)]["after"]
    error = (
        f"Its calibration error (ECE) is {percent(ece['estimate'])}, where a perfect model would "
        f"show about {percent(ece['noise_floor']['mean'])} on these rows."
    )
    if "labels" in figures:
        return error
    return (
        f"It is {figures['confidence']['after']:.1%} sure on average, and right "
        f"{figures['metrics']['accuracy']['after']['estimate']:.1%} of the time. {error}"
    )

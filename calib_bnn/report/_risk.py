"""The figures by which a model of two classes is signed off."""

import math
from typing import Any

import numpy as np

from calib_bnn.decisions import net_benefit
from calib_bnn.metrics import risk_summary
from calib_bnn.report._held_out import LEVEL, SIDES, HeldOut

_THRESHOLDS = np.array(
    [0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5]
)
_N_THRESHOLDS = 4


def risk_figures(rows: HeldOut) -> dict[str, Any]:
    options: dict[str, Any] = {"level": LEVEL} | rows.weighing()
    rate = np.average(rows.labels, weights=rows.weights)
    # Below about half the rate of events, every model treats nearly all.
    first = min(np.searchsorted(_THRESHOLDS, rate / 2), len(_THRESHOLDS) - _N_THRESHOLDS)
    thresholds = _THRESHOLDS[first:][:_N_THRESHOLDS]
    risk, gains = {}, {}
    for side in SIDES:
        summary = risk_summary(rows.labels, getattr(rows, side), **options)
        risk[side] = {name: _interval(*each) for name, each in summary._asdict().items()}
        gains[side] = net_benefit(
            rows.labels, getattr(rows, side), thresholds=thresholds, **options
        )
    benefits = [
        {"threshold": threshold, "treat_all": float(gains["before"].treat_all[at])}
        | {s: _interval(g.net_benefit[at], g.low[at], g.high[at]) for s, g in gains.items()}
        for at, threshold in enumerate(thresholds.tolist())
    ]
    return {"risk": risk, "net_benefit": benefits}


def _interval(*figures: float) -> dict[str, float | None]:
    """JSON has no NaN and no infinity."""
    values = (float(each) if math.isfinite(each) else None for each in figures)
    return dict(zip(("estimate", "low", "high"), values, strict=True))

"""The plots of a monitor and of a shift."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from calib_bnn.monitoring import CalibrationMonitor, MonitorDisplay, ShiftDisplay
from tests.monitoring.common import sample, stream

ROWS = np.arange(3000)


@pytest.mark.parametrize("time", [None, np.datetime64("2025-01-01") + ROWS // 100])
def test_the_line_crosses_the_threshold_at_the_alarm(time):
    y, proba = stream(3000, shift=4.0, moved=slice(1000, None))
    monitor = CalibrationMonitor(level=0.01).update(y, proba, time=time)
    display = MonitorDisplay.from_monitor(monitor, name="$\\frac$", ax=Figure().subplots())
    x, evidence = display.line_.get_data()
    places = ROWS if time is None else time
    assert places[1000] <= display.alarm <= x[np.argmax(evidence >= 100)] <= places[1100]
    assert places[950] <= display.since <= places[1050]
    assert evidence.max() == monitor.evidence_
    display.figure_.savefig(io.BytesIO(), format="svg")


def test_a_calm_monitor_has_no_marks():
    display = MonitorDisplay.from_predictions([1], [0.5], time=3, ax=Figure().subplots())
    assert (display.alarm, display.since, display.ax_.get_xlabel()) == (None, None, "Time")


@pytest.mark.parametrize("rates", [[5, 1], [5, 1, 1]])
def test_the_reweighted_reference_follows_new_rates_but_not_noise(rates):
    rng = np.random.default_rng(0)
    old, gaps = sample(rng, 5000, np.ones(len(rates)))[1], []
    for noise in 1.0, 2.0:
        new = sample(rng, 5000, rates, noise=noise)[1]
        display = ShiftDisplay.from_predictions(old, new, n_bins=8, ax=Figure().subplots())
        _, shown, reweighted = (line.get_ydata() for line in display.lines_)
        gaps.append(np.abs(shown - reweighted).max())
    assert gaps[0] < 0.025 < gaps[1]

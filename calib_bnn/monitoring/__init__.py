"""After shipping: an alarm from labels, a check without them, and their plots."""

from calib_bnn.monitoring._changes import Change
from calib_bnn.monitoring._displays import MonitorDisplay, ShiftDisplay
from calib_bnn.monitoring._monitor import CalibrationMonitor
from calib_bnn.monitoring._shift import Shift, check_shift

__all__ = ["CalibrationMonitor", "Change", "MonitorDisplay", "Shift", "ShiftDisplay", "check_shift"]

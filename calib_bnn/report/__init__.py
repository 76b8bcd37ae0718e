"""A report on whether scores need calibrating, and what that gains on held-out rows."""

from calib_bnn.report._report import CalibrationReport, calibration_report

__all__ = ["CalibrationReport", "calibration_report"]

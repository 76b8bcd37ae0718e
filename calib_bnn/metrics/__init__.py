"""Measures of calibration."""

__all__: list[str] = []

"""Columns that describe a row, and their effects on a calibration curve."""

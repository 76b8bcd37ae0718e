"""Calibrators as files of arrays and JSON, which are safe to load."""

from calib_bnn.exceptions import StorageError
from calib_bnn.persistence import _format2  # noqa: F401 (it adds a migration)
from calib_bnn.persistence._files import load, save

__all__ = ["StorageError", "load", "save"]

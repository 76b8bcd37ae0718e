"""The ``calib-bnn`` command."""

from calib_bnn.cli._main import main

__all__ = ["main"]

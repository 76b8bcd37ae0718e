"""The files that a command names, other than its table."""

import os
from pathlib import Path

from calib_bnn._core.estimator import Calibrator
from calib_bnn._inputs.tables.refusals import InputError
from calib_bnn.persistence import load


def load_calibrator(path: str) -> Calibrator:
    if not isinstance(calibrator := load(path), Calibrator):
        raise InputError(
            f"{path} holds a {type(calibrator).__name__}, which is for regression. Use it from "
            "Python, with calib_bnn.load."
        )
    return calibrator


def check_output(target: str, *inputs: str) -> None:
    """Find out before the work, and not after it, that its result cannot go here."""
    path = Path(target)
    if path.is_dir() or target.endswith(("/", os.sep)):
        raise InputError(f"-o {target} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise InputError(f"-o {target}: there is no folder {path.parent}. Create it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{target}: Permission denied.")
    if path.is_file() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise InputError(f"-o {target} would overwrite an input. Choose another name.")

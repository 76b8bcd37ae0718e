"""``calib-bnn export``."""

from argparse import Namespace
from typing import Any

from calib_bnn.cli._console import Console
from calib_bnn.cli._methods import outcome_names
from calib_bnn.cli._reading import check_output, for_tables
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.export import to_onnx
from calib_bnn.meta import DenseCalibrator
from calib_bnn.persistence import load


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    if not options.output.lower().endswith(".onnx"):
        raise InputError(
            f"-o {options.output}: the command writes an ONNX model, so name a .onnx file. For "
            "PyTorch or JAX, use calib_bnn.export from Python."
        )
    check_output(options.output, options.model)
    calibrator = load(options.model)
    is_dense = isinstance(calibrator, DenseCalibrator)
    inner = calibrator.calibrator_ if is_dense else for_tables(calibrator, options.model)
    to_onnx(calibrator, options.output, dtype=options.dtype)
    width, classes = inner.n_features_in_, outcome_names(inner)
    shapes = [f"(n, {width})", f"(n, {len(classes)})"]
    if is_dense:
        shapes = [f"of rank {calibrator.rank_}"] * 2
    console.note(
        f"Wrote {options.output}: from 'scores' {shapes[0]}, read as {inner.input_type_}, to "
        f"'probabilities' {shapes[1]}."
    )
    if (winners := getattr(inner, "winner_columns_", None)) and not winners["top_label"]:
        console.warn(f"Give it the score of class {classes[1]!r}, not the winner's confidence.")
    return {"output": options.output, "n_score_columns": width, "classes": classes}, ""

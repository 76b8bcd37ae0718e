"""Files that earlier releases wrote still open, and files written today open elsewhere."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calib_bnn.persistence import load, save
from tests.persistence.fixtures import SAVED, cases, fit_small, predictions

PREDICT_IN_NEW_PROCESS = """
import pathlib, sys
import numpy as np
from calib_bnn.persistence import load
from tests.persistence.fixtures import predictions
for path in pathlib.Path(sys.argv[1]).glob("*.calib"):
    X = np.load(path.with_suffix(".npy"))
    np.savez(path.with_suffix(".npz"), **predictions(load(path), X))
    assert "jax" not in sys.modules, f"{path.stem} imported JAX"
"""


def test_every_calibrator_has_a_committed_file():
    missing = cases().keys() - {path.stem for path in SAVED.glob("*.calib")}
    assert not missing, "Run python -m tests.persistence.fixtures and commit what it writes."


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.calib")), ids=lambda path: path.stem)
def test_committed_file_predicts_as_when_it_was_written(path):
    calibrator = load(path)
    assert type(calibrator).__name__ == path.stem.split("-")[0]
    with np.load(path.with_suffix(".npz")) as stored:
        found = predictions(calibrator, stored["X"])
        for name in set(stored.files) - {"X"}:
            assert_allclose(found[name], stored[name], rtol=1e-5, atol=1e-7)


def test_every_calibrator_predicts_the_same_in_a_new_process_without_jax(tmp_path):
    expected = {}
    for name, calibrator in cases().items():
        X = fit_small(calibrator)
        expected[name] = predictions(calibrator, X)
        save(calibrator, tmp_path / f"{name}.calib")
        np.save(tmp_path / f"{name}.npy", X)
    command = [sys.executable, "-W", "error", "-c", PREDICT_IN_NEW_PROCESS, tmp_path]
    subprocess.run(command, check=True, cwd=SAVED.parents[2])
    for name, outputs in expected.items():
        with np.load(tmp_path / f"{name}.npz") as found:
            for key, values in outputs.items():
                assert_array_equal(found[key], values, err_msg=name)

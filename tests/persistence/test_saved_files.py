"""Files that earlier releases wrote still open, and files written today open elsewhere."""

import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal

from calib_bnn.persistence import load, save
from tests.persistence.fixtures import SAVED, cases, predictions, wrappers

PREDICT_IN_NEW_PROCESS = """
import pathlib, sys
import joblib
import numpy as np
from calib_bnn.persistence import load
from tests.persistence.fixtures import predictions
for path in pathlib.Path(sys.argv[1]).glob("*.calib"):
    X = joblib.load(path.with_suffix(".rows"))
    np.savez(path.with_suffix(".npz"), **predictions(load(path), X))
    assert "jax" not in sys.modules, f"{path.stem} imported JAX"
"""


def recorded(pattern):
    return sorted(SAVED.parent.glob(f"saved*/{pattern}"))


def test_every_calibrator_has_a_committed_file():
    missing = (cases() | wrappers()).keys() - {path.stem for path in SAVED.glob("*.joblib")}
    assert not missing, "Run python -m tests.persistence.fixtures and commit what it writes."


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path", recorded("*.calib") + recorded("*.joblib"), ids=lambda p: f"{p.parent.name}/{p.name}"
)
def test_committed_file_predicts_as_when_it_was_written(path):
    if path.stem == "CalibratedRegressor" and sklearn.__version__.startswith("1.7"):
        pytest.skip("the BayesianRidge inside predicts another deviation in this scikit-learn")
    calibrator = load(path) if path.suffix == ".calib" else joblib.load(path)
    assert type(calibrator).__name__ == path.stem.split("-")[0]
    with np.load(path.with_suffix(".npz")) as file:
        stored = dict(file)
    X = stored.pop("X")
    if "columns" in stored:
        X = pd.DataFrame(X, columns=stored.pop("columns").tolist())
    found = predictions(calibrator, X)
    for name, expected in stored.items():
        assert_allclose(found[name], expected, rtol=1e-5, atol=1e-7)


def test_every_calibrator_predicts_the_same_in_a_new_process_without_jax(tmp_path):
    expected = {}
    for name, case in cases().items():
        if "-" not in name or name.endswith("-laplace"):
            calibrator, X = case.estimator, case.fit()
        else:  # Its committed file has the same kinds of state, and saves a slow fit.
            calibrator, X = load(recorded(f"{name}.calib")[-1]), case.rows()[0][:5]
        expected[name] = predictions(calibrator, X)
        save(calibrator, tmp_path / f"{name}.calib")
        joblib.dump(X, tmp_path / f"{name}.rows")
    command = [sys.executable, "-W", "error", "-c", PREDICT_IN_NEW_PROCESS, tmp_path]
    subprocess.run(command, check=True, cwd=SAVED.parents[2])
    for name, outputs in expected.items():
        with np.load(tmp_path / f"{name}.npz") as found:
            for key, values in outputs.items():
                assert_array_equal(found[key], values, err_msg=name)

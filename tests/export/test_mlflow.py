"""The manual's recipes for MLflow, run as they are printed against a temporary store."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from calib_bnn import save
from calib_bnn.export import mlflow as loader
from calib_bnn.regression import VarianceScaling

ROOT = Path(__file__).parents[2]
SETUP = """
import numpy as np, pandas as pd
from sklearn.linear_model import LogisticRegression
from calib_bnn import CalibratedClassifier, TemperatureScaling
scores = pd.DataFrame({"ham": [0.0, 0.0], "spam": [3.0, 3.0]})
calibrator = TemperatureScaling(smoothing=False)
calibrator.fit(scores, ["spam", "ham"], sample_weight=[8000, 2000])
features = np.random.RandomState(0).randn(90, 2)
model = CalibratedClassifier(LogisticRegression(), TemperatureScaling(), cv=2)
model.fit(features, features.sum(axis=1) > np.random.RandomState(1).randn(90))
"""
CHECKS = [
    """
np.testing.assert_allclose(proba, [[0.2, 0.8]] * 2, atol=1e-3)
served = mlflow.pyfunc.load_model(logged.model_uri)
np.testing.assert_array_equal(served.predict(scores[["spam", "ham"]]), proba)
assert served.get_raw_model().classes_.tolist() == ["ham", "spam"]
""",
    "np.testing.assert_array_equal(proba, model.predict_proba(features))",
]


def test_recipes_serve_probabilities(tmp_path):
    section = (ROOT / "docs/recipes.rst").read_text(encoding="utf-8").split(".. _mlflow:")[1]
    recipes = map(dedent, re.findall(r"code-block:: python\n((?:\n|    .*\n)+)", section))
    script = SETUP + "".join(map("".join, zip(recipes, CHECKS, strict=True)))
    # MLflow reads these as it is imported. With them it needs no network and no database.
    environment = {name: value for name, value in os.environ.items() if "MLFLOW" not in name} | {
        "MLFLOW_TRACKING_URI": (tmp_path / "store").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_regression_calibrator_is_refused_when_it_is_loaded():
    calibrator = VarianceScaling().fit([[0.0, 1.0]] * 50, np.random.RandomState(0).randn(50))
    save(calibrator, file := io.BytesIO())
    with pytest.raises(TypeError, match="calibrates no classifier"):
        loader._load_pyfunc(io.BytesIO(file.getvalue()))

"""A ``loader_module`` with which MLflow serves a saved calibrator; see :ref:`mlflow`."""

from dataclasses import dataclass
from typing import Any

from calib_bnn.persistence import load


@dataclass(frozen=True)
class _Served:
    calibrator: Any

    def predict(self, model_input: Any, params: Any = None) -> Any:
        return self.calibrator.predict_proba(model_input)

    def get_raw_model(self) -> Any:
        return self.calibrator


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this, by this name, with its copy of ``data_path``."""
    calibrator = load(path)
    if not hasattr(calibrator, "predict_proba"):
        raise TypeError(
            f"Cannot serve the probabilities of {type(calibrator).__name__}: it calibrates no "
            "classifier. Write a mlflow.pyfunc.PythonModel that returns what you need of it."
        )
    return _Served(calibrator)

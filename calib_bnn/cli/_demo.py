"""``calib-bnn demo``. It needs none of the extras."""

from argparse import Namespace
from typing import Any

from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

from calib_bnn.bnn import BNNCalibrator
from calib_bnn.cli._console import Console
from calib_bnn.metrics import expected_calibration_error
from calib_bnn.scaling import IdentityCalibrator, TemperatureScaling


def run(options: Namespace, console: Console) -> tuple[dict[str, Any], str]:
    X, y = load_digits(return_X_y=True)
    X_train, X, y_train, y = train_test_split(X, y, train_size=1 / 3, stratify=y, random_state=0)
    X_fit, X_test, y_fit, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    console.note(f"Training naive Bayes on {len(y_train)} of scikit-learn's handwritten digits...")
    classifier = GaussianNB(var_smoothing=0.01).fit(X_train, y_train)
    scores_fit, scores_test = map(classifier.predict_log_proba, (X_fit, X_test))

    console.note(f"Calibrating on {len(y_fit)} more...")
    calibrators = {
        "No calibration": IdentityCalibrator(),
        "Temperature scaling": TemperatureScaling(),
        "BNN": BNNCalibrator(random_state=0, verbose=console.shows_bars),
    }
    rows = []
    lines = [f"On {len(y_test)} held-out digits:", f"{'':20}  Log loss     ECE  Accuracy"]
    for name, calibrator in calibrators.items():
        proba = calibrator.fit(scores_fit, y_fit).predict_proba(scores_test)
        loss, ece = log_loss(y_test, proba), expected_calibration_error(y_test, proba)
        accuracy = accuracy_score(y_test, proba.argmax(axis=1))
        rows.append({"name": name, "log_loss": loss, "ece": ece, "accuracy": accuracy})
        lines.append(f"{name:20}{loss:10.3f}{ece:8.1%}{accuracy:10.1%}")
    return {"n_rows": len(y_test), "methods": rows}, "\n".join(lines)

"""Calibrators built from classifiers and from other calibrators."""

from calib_bnn.meta._auto import AutoCalibrator
from calib_bnn.meta._calibrated_classifier import CalibratedClassifier
from calib_bnn.meta._classifier_scores import ClassifierScores
from calib_bnn.meta._dense import DenseCalibrator
from calib_bnn.meta._multilabel import MultilabelCalibrator

__all__ = [
    "AutoCalibrator",
    "CalibratedClassifier",
    "ClassifierScores",
    "DenseCalibrator",
    "MultilabelCalibrator",
]

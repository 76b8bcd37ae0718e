"""
Three classes on the simplex
============================

Each arrow runs from a model's probabilities to the calibrated ones. A temperature can only move
them towards the centre or away from it; the other maps also correct the bias between classes.
"""

import matplotlib.pyplot as plt

from calib_bnn import BNNCalibrator, DirichletCalibrator, TemperatureScaling
from calib_bnn.datasets import make_scores
from calib_bnn.plots import SimplexDisplay

scores, y, _ = make_scores(3000, n_classes=3, distortion="shifted", random_state=0)
calibrators = [TemperatureScaling(), DirichletCalibrator(), BNNCalibrator(random_state=0)]

figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
for calibrator, ax in zip(calibrators, axes, strict=True):
    SimplexDisplay.from_estimator(calibrator.fit(scores, y), ax=ax)
    ax.set_title(type(calibrator).__name__)
plt.show()

"""
Each map on one toy problem
===========================

The scores here are distorted in a way that is not monotone, and the true map is known. Sigmoids
and isotonic fits cannot follow the dip; bins, splines and the network can. The bands are 90%
posterior intervals.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import logit

import calib_bnn as cb
from calib_bnn.datasets import make_scores, true_probabilities
from calib_bnn.plots import CalibrationMapDisplay

scores, y, _ = make_scores(3000, distortion="non_monotone", random_state=0)
calibrators = [
    cb.TemperatureScaling(posterior="laplace", random_state=0),
    cb.PlattScaling(posterior="laplace", random_state=0),
    cb.BetaCalibrator(posterior="laplace", random_state=0),
    cb.IsotonicCalibrator(),
    cb.BayesianIsotonicCalibrator(random_state=0),
    cb.VennAbersCalibrator(),
    cb.HistogramBinning(random_state=0),
    cb.BBQCalibrator(random_state=0),
    cb.ENIRCalibrator(),
    cb.SplineCalibrator(random_state=0),
    cb.DirichletGPCalibrator(random_state=0),
    cb.BNNCalibrator(random_state=0),
]
grid = np.linspace(0.002, 0.998, 300)
truth = true_probabilities(np.outer(logit(grid), [-0.5, 0.5]), distortion="non_monotone")[:, 1]

figure, axes = plt.subplots(4, 3, figsize=(9, 12), sharex=True, sharey=True, layout="constrained")
for calibrator, ax in zip(calibrators, axes.flat, strict=True):
    CalibrationMapDisplay.from_estimator(calibrator.fit(scores, y), name="Fitted", ax=ax)
    ax.plot(grid, truth, color="black", linewidth=1, label="True")
    ax.set_title(type(calibrator).__name__)
    ax.label_outer()
    ax.legend(loc="lower right", fontsize="small").set_visible(ax is axes[0, 0])
plt.show()

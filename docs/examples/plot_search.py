"""
A search over β, width and M
============================

``BNNCalibratorCV`` trains every β together, and scores every number of draws M from one fit. Here
it tunes the plain network, which depends on these settings far more than the default does.
"""

import matplotlib.pyplot as plt

from calib_bnn import BNNCalibrator, BNNCalibratorCV
from calib_bnn.datasets import make_scores

scores, y, _ = make_scores(1500, n_classes=3, distortion="shifted", random_state=0)
betas, widths, draws = [0.01, 0.1, 1.0], [(4, 4), (32, 32)], [2, 4, 8, 16, 32, 64]
search = BNNCalibratorCV(
    BNNCalibrator(architecture="mlp", max_iter=1000),
    betas=betas,
    hidden_layer_sizes=widths,
    mc_samples=draws,
    random_state=0,
).fit(scores, y)
print(search.best_params_)

losses = -search.cv_results_["mean_test_score"].reshape(len(betas), len(widths), len(draws))
figure, axes = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
for ax, width, by_beta in zip(axes, widths, losses.swapaxes(0, 1), strict=True):
    for beta, curve, marker in zip(betas, by_beta, "os^", strict=True):
        ax.semilogx(draws, curve, marker=marker, base=2, label=f"β = {beta:g}")
    ax.set(title=f"Two layers of {width[0]}", xlabel="Draws at prediction, M")
axes[0].set_ylabel("Cross-validated log loss")
axes[0].legend()
plt.show()

"""
Why average over models
=======================

After the appendix of "Offline deep models calibration with Bayesian neural networks". A few points
come from two clusters, and we fit one Gaussian, which is the wrong model. The single best fit is
sure of itself, and gives almost no density to new points at the edges of the clusters. The
average over the posterior also holds the other plausible fits, and is far less surprised.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

rng = np.random.default_rng(0)


def draw_points(n_large: int, n_small: int) -> np.ndarray:
    return np.vstack([rng.normal([0, 0], 0.7, (n_large, 2)), rng.normal([3, 2], 0.7, (n_small, 2))])


points, new_points = draw_points(8, 2), draw_points(800, 200)
n, mean, covariance = len(points), points.mean(axis=0), np.cov(points.T, bias=True)
best_fit = stats.multivariate_normal(mean, covariance)

# Under the Jeffreys prior the covariance is inverse Wishart, and the mean is Gaussian given it.
plausible_fits = [
    stats.multivariate_normal(rng.multivariate_normal(mean, drawn / n), drawn)
    for drawn in stats.invwishart(n - 1, n * covariance).rvs(300, random_state=rng)
]


def averaged_density(where: np.ndarray) -> np.ndarray:
    return np.mean([fit.pdf(where) for fit in plausible_fits], axis=0)


grid = np.dstack(np.meshgrid(np.linspace(-6, 8, 120), np.linspace(-5, 7, 120)))
densities = {"Maximum likelihood": best_fit.pdf, "Posterior average": averaged_density}
figure, axes = plt.subplots(1, 2, figsize=(9, 4.5), sharey=True, layout="constrained")
for ax, (name, density) in zip(axes, densities.items(), strict=True):
    ax.scatter(*new_points.T, s=3, color="0.7", label="New points")
    ax.scatter(*points.T, color="#D55E00", label="Training points")
    levels = ax.contour(
        *grid.transpose(2, 0, 1), density(grid), [1e-4, 1e-3, 1e-2], colors="#0072B2"
    )
    ax.clabel(levels, fmt="%g")
    surprise = -np.log(density(new_points))
    ax.set_title(f"{name}\nlog loss {surprise.mean():.2f}, worst {surprise.max():.1f}")
axes[0].legend()
plt.show()

"""Whether new class frequencies alone can explain some probabilities."""

import numpy as np
from scipy.special import ndtri

from calib_bnn._inputs.arrays import Floats

# In standard errors.
_PLAIN = 5.0
# Of its old prior, for two classes: a class with less mean probability is as good as absent.
_NEGLIGIBLE = 0.2
# So is one that is expected in fewer rows than this.
_FEW_ROWS = 10


def check_explained(ratios: Floats, shares: Floats, old: Floats, means: Floats) -> None:
    """``ratios`` are each class's likelihood over that of the best mixture, row by row.

    Under new frequencies alone they have a mean of 1, even for a class that is absent. EM sees
    to that, unless it would have to take a frequency below 0. ``means`` are the mean probabilities.
    """
    least = np.maximum(_NEGLIGIBLE * old * len(old) / 2, _FEW_ROWS * (shares @ shares))
    for column in np.flatnonzero(means > least):
        if _falls_short(ratios[:, column], shares):
            raise ValueError(
                f"No class frequencies explain y_proba: the probabilities in column {column} lie "
                "lower than they would if that class were absent. These rows are a subgroup, or "
                "they are not calibrated under old_priors. For a subgroup, take the mean "
                f"probabilities ({means[column]:.3g} for that class) and adjust nothing; otherwise "
                "calibrate on labelled rows of the new population."
            )


def _falls_short(ratios: Floats, shares: Floats) -> bool:
    mean, size = shares @ ratios, 1 / (shares @ shares)
    if 1 - mean <= _PLAIN * np.sqrt(shares**2 @ (ratios - mean) ** 2) + 1e-3:
        return False
    # A good classifier has much of that mean in rows too rare to be seen. So a log-normal tail
    # must fall short too, even one that is wide enough to reach the largest ratio.
    logs = np.log(ratios.clip(min=1e-300))
    centre = shares @ logs
    reach = (logs.max() - centre) / ndtri(size / (size + 1))
    variance = max(shares @ (logs - centre) ** 2, reach**2)
    return bool(centre + variance / 2 < -_PLAIN * np.sqrt((variance + variance**2 / 2) / size))

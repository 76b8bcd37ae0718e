"""Metrics and tests of every label of a matrix at once, for when there are hundreds."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import false_discovery_control

from calib_bnn._evaluation.bootstrap import Bootstrap
from calib_bnn._evaluation.losses import ROW_LOSSES
from calib_bnn._evaluation.predictions import Predictions, Probabilities
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.binning import assign_bins, equal_width_edges
from calib_bnn.metrics import ConsistencyTestResult, consistency_test
from calib_bnn.report._held_out import LEVEL, HeldOut

_N_BINS = 15
# Enough for the mean of a noise floor, and for a first look at a p-value.
FEW_DRAWS = 99


def resample_labels(rows: HeldOut, proba: Floats, bootstrap: Bootstrap) -> dict[str, Floats]:
    """Each metric of each known label, with a row for the data and one for each resample.

    All are sums over the rows, so one product serves every label. ``bootstrap_interval`` goes
    label by label, and would take minutes for a few hundred.
    """
    columns = rows.known_columns()
    truth, proba = rows.labels[:, columns], proba[:, columns]
    known = row, label = np.nonzero(~np.isnan(truth))
    forecasts, outcomes = proba[known], truth[known].astype(int)
    cells = Predictions(outcomes, Probabilities(forecasts[:, None]), np.ones(0), np.arange(2))
    n_rows, n_labels = proba.shape
    bins = label * _N_BINS + assign_bins(forecasts, equal_width_edges(_N_BINS))
    gaps = csr_array((outcomes - forecasts, (bins, row)), (n_labels * _N_BINS, n_rows))
    terms = np.zeros((1 + len(ROW_LOSSES), n_labels, n_rows))
    terms[:, label, row] = [np.ones(len(row)), *(loss(cells) for loss in ROW_LOSSES.values())]

    def score(weights: Floats) -> Floats:
        totals, *sums = terms @ weights
        sums.append(np.abs(gaps @ weights).reshape(n_labels, _N_BINS).sum(axis=1))
        return np.array(sums) / np.where(totals > 0, totals, np.nan)

    return dict(zip([*ROW_LOSSES, "ece"], bootstrap.run(score).swapaxes(0, 1), strict=True))


def label_tests(rows: HeldOut, proba: Floats, seed: int) -> list[ConsistencyTestResult]:
    """Each known label's test, with its p-value corrected by Benjamini and Hochberg's rule.

    A test of the mean ECE would have to know how the labels go together.
    """
    columns, n_draws = rows.known_columns(), FEW_DRAWS

    def test(place: int, n_draws: int) -> ConsistencyTestResult:
        known, applies = rows.against_rest(columns[place])
        return consistency_test(
            applies[known],
            proba[known, columns[place]],
            metric="positive_ece",
            n_resamples=n_draws,
            **rows.weighing(known),
            random_state=np.random.RandomState([seed, place]),
        )

    tests: dict[int, ConsistencyTestResult] = {}
    undecided = list(range(len(columns)))
    while undecided:
        tests |= {place: test(place, n_draws) for place in undecided}
        # Labels that no draw has reached may need more draws for a p-value small enough.
        undecided = [place for place in undecided if tests[place].pvalue < 1 / n_draws]
        needed = math.ceil(len(columns) / (1 - LEVEL) / max(len(undecided), 1))
        if needed <= n_draws:
            break
        n_draws = 2 * needed
    pvalues = false_discovery_control([each.pvalue for each in tests.values()])
    return [tests[place]._replace(pvalue=float(p)) for place, p in enumerate(pvalues)]

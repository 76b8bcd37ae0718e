"""From calibration rows to the table that a network is fitted to."""

from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map, chain
from calib_bnn._core.record import parts_of, transform
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._core.threads import using_cores
from calib_bnn._inputs.arrays import Floats, row_blocks
from calib_bnn._inputs.params import is_auto
from calib_bnn.bnn._architectures import LastLayerNetwork
from calib_bnn.bnn._features import (
    NetworkInputs,
    RowSummary,
    counted,
    fit_base_map,
    learn_features,
)
from calib_bnn.bnn._learned import Learned, add_prior
from calib_bnn.bnn._monotone import Centre, rising
from calib_bnn.bnn._parameters import is_symmetric
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._symmetric import Shortlist, WholeRow, shorten
from calib_bnn.bnn._thinning import distinct_rows

# At this much log loss for each class, in nats, the data and the prior count about equally.
_HALF_EVIDENCE = 15.0


class TrainingRows(NamedTuple):
    """The distinct calibration rows, as one architecture reads them."""

    data: CalibrationSet
    features: Map
    table: Floats
    importance: Floats
    trust: float  # from 0, with no evidence beyond the base map, to 1 with plenty
    learned: Learned | None = None
    keeps_order: bool = False
    shortlist: Shortlist | None = None  # where the rows are short lists, with bins for labels
    rising_on: CalibrationSet | None = None  # the rows that place a monotone curve's knots

    @property
    def has_local_evidence(self) -> bool:
        return bool(self.learned and self.learned.shape.n_local)

    def source(self, posterior: NetworkPosterior) -> Map:
        """From logits to the draws of a network that was trained on these rows."""
        features = self.features
        if isinstance(posterior.network, LastLayerNetwork):  # It reads no whitened gaps.
            features = transform(features, NetworkInputs, lambda part: part.replace(whitening=None))
        source = chain(features, posterior)
        return rising(source, self.rising_on) if self.rising_on else source


@using_cores()
def prepare_rows(data: CalibrationSet, params: dict[str, Any]) -> TrainingRows:
    """``params`` are the checked parameters of a ``BNNCalibrator``."""
    if params["monotone"]:
        if data.n_classes > 2:
            raise ValueError(
                f"monotone=True is for two classes, but there are {data.n_classes}. To keep the "
                "order of the classes within each row, set preserve_accuracy=True."
            )
        data = data._replace(logits=Centre().apply(np, data.logits.astype(np.float64)))
    if params["architecture"] == "mlp":
        data = data.merged()
        rows = TrainingRows(
            data, chain(), data.logits.astype(np.float32), np.ones(len(data.labels)), 1.0
        )
    elif is_symmetric(params, data.n_classes):
        rows = _read_short_lists(data, params)
    else:
        data, keeps_order = distinct_rows(data), params["preserve_accuracy"]
        base_map = fit_base_map(data, with_bias=not keeps_order)
        rows = _read_rows(data, base_map, params["prior"], keeps_order)
    return rows._replace(rising_on=data) if params["monotone"] else rows


def _read_short_lists(data: CalibrationSet, params: dict[str, Any]) -> TrainingRows:
    shortlist, short = shorten(data, is_chosen=not is_auto(params["symmetric"]))
    values, counts = np.hsplit(short.logits, 2)
    short = short._replace(logits=values)
    scale = fit_temperature(short, counts=counts).inverse_temperature
    rows = _read_rows(short, (scale, np.zeros(1)), params["prior"], True, counts)
    [summary] = parts_of(rows.features, RowSummary)
    return rows._replace(features=WholeRow(shortlist, summary, rows.features), shortlist=shortlist)


def _read_rows(
    data: CalibrationSet,
    base_map: tuple[float, Floats],
    prior: str,
    keeps_order: bool,
    counts: Floats | None = None,
) -> TrainingRows:
    weights = data.weights
    features, table = learn_features(data, *base_map, counts)
    losses = np.empty(len(weights))
    for block in row_blocks(*data.logits.shape):
        gaps = table[block, : data.n_classes]
        own_gaps = gaps[np.arange(len(gaps)), data.labels[block]]
        odds = counted(np.exp(-gaps), None if counts is None else counts[block])
        losses[block] = own_gaps + np.log(np.einsum("ij->i", odds))
    evidence = weights @ losses / data.n_classes
    trust = float(evidence**2 / (evidence**2 + _HALF_EVIDENCE**2))
    # Rows that the base map gets wrong carry nearly all the gradient, so they are drawn more often.
    errors = -np.expm1(-losses)
    importance = errors + np.average(errors, weights=weights) / 2 + 1e-3
    if prior == "generic":
        return TrainingRows(data, features, table, importance, trust, None, keeps_order)
    learned = add_prior(data, features, table, importance, keeps_order, counts)
    return TrainingRows(
        data, learned.features, learned.table, importance, trust, learned, keeps_order
    )

"""From calibration rows to folds, and to the table of features that a network is fitted to."""

from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.base_map import fit_base_map
from calib_bnn._core.folds import deal_folds
from calib_bnn._core.maps import Map, chain
from calib_bnn._core.temperature import TemperatureFit, fit_temperature
from calib_bnn._devices.finding import find_devices
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks, row_keys
from calib_bnn._records.record import parts_of, transform
from calib_bnn.bnn._architectures import StructuredNetwork
from calib_bnn.bnn._features import MATRIX_CLASSES, RowSummary, counted, counts_of, learn_features
from calib_bnn.bnn._learned import LastLayerPrior, last_layer_prior
from calib_bnn.bnn._learned_inputs import add_learned_inputs
from calib_bnn.bnn._level import add_level
from calib_bnn.bnn._monotone import centred, project_to_rising
from calib_bnn.bnn._parameters import is_symmetric
from calib_bnn.bnn._range import WithinRange, fitted_range
from calib_bnn.bnn._subsample import subsample
from calib_bnn.bnn._symmetric import Shortlist, WholeRow, shorten

_FOLDS = 5
# At this much log loss for each class, in nats, the data and the prior count about equally.
_HALFWAY_LOSS = 15.0


class Design(NamedTuple):
    """What the parameters and the size of the set decide. No label affects it."""

    architecture: str
    n_columns: int  # the classes, or the bins of a short list
    keeps_order: bool
    is_monotone: bool
    shortlist: Shortlist | None  # where the rows are short lists, with bins for labels
    prior: LastLayerPrior | None
    dtype: str  # in which the networks predict
    # The last layer's. The folds' threads could not find it, not seeing ``jax.default_device``.
    device: Any


class DealtRows(NamedTuple):
    """Distinct rows, each in one fold. Short lists have their counts beside their values."""

    data: CalibrationSet
    folds: Ints

    def take(self, rows: Any) -> "DealtRows":
        return DealtRows(self.data.take(rows), self.folds[rows])


class TrainingRows(NamedTuple):
    """Rows as one architecture reads them."""

    data: CalibrationSet
    features: Map
    table: Floats
    importance: Floats  # how often training draws each row, beside its weight
    data_share: float  # beside the prior: from 0, with too few errors to learn from, to 1
    fitted_range: WithinRange | None = None
    temperature: TemperatureFit | None = None  # from which the base map started

    def source(self, posterior: Map, design: Design) -> Map:
        """From logits to the draws of a network on these features, or of a mixture of such."""
        features = self.features
        if design.shortlist is not None:
            features = WholeRow(design.shortlist, next(parts_of(features, RowSummary)), features)
            whole = {"n_classes": design.shortlist.edges[-1]}
            posterior = transform(posterior, StructuredNetwork, lambda net: net.replace(**whole))
        source: Map = chain(features, posterior)
        if self.fitted_range:
            source = self.fitted_range.replace(inner=source)
        return project_to_rising(source, self.data) if design.is_monotone else source


def deal_rows(
    data: CalibrationSet, params: dict[str, Any], seed: int
) -> tuple[Design, DealtRows, CalibrationSet | None]:
    """Also gives all the rows, if those that were dealt are only a subsample.

    ``params`` are the checked parameters of a ``BNNCalibrator``.
    """
    # float32 is faster on many classes, but could tie two whose order must be kept.
    is_single = data.n_classes > MATRIX_CLASSES and not params["preserve_accuracy"]
    shortlist, n_columns, prior = None, data.n_classes, None
    if params["monotone"]:
        data = centred(data)
    all_rows = data
    if is_symmetric(params, data.n_classes):
        shortlist, all_rows = shorten(data)
        data, n_columns = all_rows, len(shortlist.edges) - 1
    elif params["architecture"] == "structured":
        data = subsample(data)
    keeps_order = bool(params["preserve_accuracy"]) or shortlist is not None
    if params["architecture"] == "structured" and params["prior"] == "learned":
        prior = last_layer_prior(n_columns, data.total_weight, keeps_order=keeps_order)
    design = Design(
        params["architecture"],
        n_columns,
        keeps_order,
        bool(params["monotone"]),
        shortlist,
        prior,
        "float32" if is_single else "float64",
        find_devices(params["device"])[0],
    )
    return design, _in_folds(data, seed), None if data is all_rows else all_rows


def _in_folds(data: CalibrationSet, seed: int) -> DealtRows:
    """A row of many observations, which are dealt one by one, is repeated in each of its folds."""
    data, splits = deal_folds(data, _FOLDS, seed)
    held_out = np.array([split.test for split in splits]).T
    rows, folds = np.nonzero(held_out)
    order = np.argsort(row_keys(data.logits)[rows], kind="stable")
    rows, folds = rows[order], folds[order]
    shuffled = data.take(rows)._replace(weights=held_out[rows, folds], is_shuffled=True)
    return DealtRows(shuffled, folds)


def prepare_rows(dealt: DealtRows, design: Design) -> TrainingRows:
    """Everything here is learned from these rows alone."""
    data, counts = dealt.data, None
    if design.architecture == "mlp":
        table = data.logits.astype(np.float32)
        return TrainingRows(data, chain(), table, np.ones(len(table)), 1.0)
    if design.shortlist is not None:
        values, counts = np.hsplit(data.logits, 2)
        data = data._replace(logits=values)
    temperature = fit_temperature(data, counts=counts)
    scale, bias = fit_base_map(data, with_bias=not design.keeps_order, temperature=temperature)
    bias = bias if counts is None else np.zeros(1)  # It must suit whole rows too.
    inputs, table = learn_features(data, scale, bias, counts)
    features: Map = inputs
    if design.prior:
        features, table = add_learned_inputs(data, dealt.folds, inputs, table, design.prior, counts)
    if not design.keeps_order:
        features, table = add_level(data, inputs.summary, features, table)

    losses = np.empty(len(table))
    for block in row_blocks(*data.logits.shape):
        gaps = table[block, : data.n_classes]
        own_gaps = gaps[np.arange(len(gaps)), data.labels[block]]
        odds = counted(np.exp(-gaps), counts_of(counts, block))
        losses[block] = own_gaps + np.log(np.einsum("ij->i", odds))
    loss_per_class = data.weights @ losses / data.n_classes
    data_share = float(loss_per_class**2 / (loss_per_class**2 + _HALFWAY_LOSS**2))
    # Rows that the base map gets wrong carry nearly all the gradient, so they are drawn more often.
    errors = -np.expm1(-losses)
    importance = errors + np.average(errors, weights=data.weights) / 2 + 1e-3
    seen = fitted_range(inputs.summary, table[:, : data.n_classes], data.labels)
    if design.shortlist is not None:
        seen = seen.replace(mask_gap=design.shortlist.mask_gap)
    return TrainingRows(data, features, table, importance, data_share, seen, temperature)

"""The features that the last layer reads, as further columns of the network's inputs.

They are the hidden units of the learned prior, the basis of a free curve, and the discriminant.
In files a piecewise-linear basis is called ``ramps``, and the discriminant ``clouds``.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace, row_blocks
from calib_bnn.bnn import _prior
from calib_bnn.bnn._basis import ClassRanks, LinearBasis, learn_basis, learn_class_ranks
from calib_bnn.bnn._discriminant import Discriminant, learn_discriminant
from calib_bnn.bnn._features import NetworkInputs
from calib_bnn.bnn._learned import PIECES, LastLayerPrior


class CurveInputs(Map, name="curve_inputs", version=1):
    """For two classes: the network's inputs, and then the units that add to the log-odds."""

    inputs: NetworkInputs
    summary: _prior.MarginSummary
    layers: _prior.HiddenLayers
    ramps: LinearBasis
    clouds: Discriminant | None = None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        table = self.inputs.apply(xp, logits)
        columns = [table, self.units(xp, logits, table)]
        if self.clouds is not None:
            corrections = self.clouds.apply(xp, table[:, :2])
            columns.append(corrections[:, 1:] - corrections[:, :1])
        return xp.concat(columns, axis=1)

    def units(self, xp: Namespace, logits: Array, table: Array) -> Array:
        hidden = self.summary.sign * self.layers.apply(xp, self.summary.apply(xp, logits))
        return xp.concat([hidden, self.ramps.apply(xp, logits[:, 1] - logits[:, 0])], axis=1)


class SlopeInputs(Map, name="slope_inputs", version=1):
    """The network's inputs, the units that add to the log slopes, and columns for each class."""

    inputs: NetworkInputs
    summary: _prior.GapSummary
    layers: _prior.HiddenLayers
    ramps: LinearBasis | None
    prototypes: Map | None = None  # Every file has this field, but only format 2 fills it.
    clouds: Discriminant | None = None
    ranks: ClassRanks | None = None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        table = self.inputs.apply(xp, logits)
        gaps, of_gaps = table[:, : self.summary.n_classes], (self.prototypes, self.clouds)
        by_class = [part.apply(xp, gaps) for part in of_gaps if part is not None]
        if self.ranks is not None:
            by_class.append(self.ranks.apply(xp, logits))
        return xp.concat([table, self.units(xp, logits, table), *by_class], axis=1)

    def units(self, xp: Namespace, logits: Array, table: Array) -> Array:
        rows = self.summary.apply(xp, table)
        if self.ramps is None:
            return self.layers.apply(xp, rows)
        basis = self.ramps.apply(xp, self.summary.top_log_odds(rows))
        return xp.concat([self.layers.apply(xp, rows), basis], axis=1)


def add_learned_inputs(
    data: CalibrationSet,
    folds: Ints,
    inputs: NetworkInputs,
    table: Floats,
    prior: LastLayerPrior,
    counts: Floats | None,
) -> tuple[Map, Floats]:
    """``table`` holds the ``inputs`` of the rows. Returns both with the further columns."""
    base, shape, gaps = inputs.summary, prior.shape, table[:, : data.n_classes]
    summary = _prior.summarise_set(data, gaps, base.scale, base.bias, counts)
    features: CurveInputs | SlopeInputs
    if shape.is_curve:
        margins = data.logits[:, 1].astype(np.float64) - data.logits[:, 0]
        features = CurveInputs(
            inputs,
            _prior.summarise_margins(data, base.scale, base.bias),
            _prior.hidden_layers(_prior.shipped_prior("curve"), summary),
            learn_basis(margins, gaps[:, 0] - gaps[:, 1], data.weights, PIECES["curve"]),
        )
    else:
        row_summary = _prior.GapSummary(data.n_classes, has_counts=counts is not None)
        layers, basis = _prior.hidden_layers(_prior.shipped_prior("slopes"), summary), None
        if not shape.n_pieces:
            confidence = row_summary.top_log_odds(row_summary.apply(np, table))
            basis = learn_basis(confidence, confidence, data.weights, PIECES["slopes"])
        features = SlopeInputs(inputs, row_summary, layers, basis)

    def tabulate(columns_of: Callable[[Floats, Floats], Floats]) -> Floats:
        blocks = row_blocks(len(table), max(data.n_classes, shape.n_units))
        parts = (columns_of(data.logits[rows].astype(np.float64), table[rows]) for rows in blocks)
        return np.vstack([part.astype(np.float32) for part in parts])

    columns = [table, tabulate(partial(features.units, np))]
    if prior.has_discriminant:
        discriminant, corrections = learn_discriminant(data, gaps, folds)
        features = features.replace(clouds=discriminant)
        columns.append(np.diff(corrections) if shape.is_curve else corrections)
    if shape.n_pieces:
        ranks = learn_class_ranks(data, gaps, shape.n_pieces)
        features = features.replace(ranks=ranks)
        columns.append(tabulate(lambda logits, _: ranks.apply(np, logits)))
    return features, np.hstack(columns)

"""What the learned prior adds to the structured network: further inputs, and a last layer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map
from calib_bnn._inference.variational.weights import WeightBlock, unflatten
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace, row_blocks
from calib_bnn.bnn import _prior
from calib_bnn.bnn._architectures import LastLayer, LearnedShape
from calib_bnn.bnn._basis import ClassRanks, LinearBasis, learn_basis, learn_class_ranks
from calib_bnn.bnn._discriminant import Discriminant, learn_discriminant
from calib_bnn.bnn._features import MATRIX_CLASSES, CountedInputs, NetworkInputs
from calib_bnn.bnn._laplace import Group

_DISCRIMINANT_CLASSES = 32
# The pieces of the last layer's free curve, which is one of three: in the log-odds of two classes,
# in the log slope where their order is kept, and otherwise in each class's logit.
_PIECES = {"curve": 32, "slopes": 12, "shared_curve": 24}
# Each group's prior variance, summed over its weights: the rule of thumb from which empirical
# Bayes starts under the tight prior, and the fixed value under the loose one.
_VARIANCES = {
    "curve": (0.3, 30.0),
    "slopes": (0.02, 0.2),
    "shared_curve": (0.05, 5.0),
    "class_scale": (0.03, 0.3),
    "class_bias": (0.3, 3.0),
    "class_level": (0.03, 0.3),
    "local": (0.015, 0.15),
    "prior_mean": (0.01, 0.01),
}
# Empirical Bayes would let these single weights run away on rows without an error.
_FIXED = ("local", "prior_mean")


class CurveInputs(Map, name="curve_inputs", version=1):
    """For two classes: the network's inputs, and then the units that add to the log-odds."""

    inputs: NetworkInputs
    summary: _prior.MarginSummary
    layers: _prior.HiddenLayers
    ramps: LinearBasis
    clouds: Discriminant | None = None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        table = self.inputs.apply(xp, logits)
        parts = [table, self.units(xp, logits, table)]
        if self.clouds is not None:
            steps = self.clouds.apply(xp, table[:, :2])
            parts.append(steps[:, 1:] - steps[:, :1])
        return xp.concat(parts, axis=1)

    def units(self, xp: Namespace, logits: Array, table: Array) -> Array:
        hidden = self.summary.sign * self.layers.apply(xp, self.summary.apply(xp, logits))
        return xp.concat([hidden, self.ramps.apply(xp, logits[:, 1] - logits[:, 0])], axis=1)


class SlopeInputs(Map, name="slope_inputs", version=1):
    """The network's inputs, the units that add to the log slopes, and columns for each class."""

    inputs: NetworkInputs
    summary: _prior.GapSummary
    layers: _prior.HiddenLayers
    ramps: LinearBasis | None
    prototypes: Map | None = None  # only in files of format 2
    clouds: Discriminant | None = None
    ranks: ClassRanks | None = None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        table = self.inputs.apply(xp, logits)
        gaps, local = table[:, : self.summary.n_classes], (self.prototypes, self.clouds)
        further = [part.apply(xp, gaps) for part in local if part is not None]
        if self.ranks is not None:
            further.append(self.ranks.apply(xp, logits))
        return xp.concat([table, self.units(xp, logits, table), *further], axis=1)

    def units(self, xp: Namespace, logits: Array, table: Array) -> Array:
        rows = self.summary.apply(xp, table)
        if self.ramps is None:
            return self.layers.apply(xp, rows)
        basis = self.ramps.apply(xp, self.summary.top_log_odds(rows))
        return xp.concat([self.layers.apply(xp, rows), basis], axis=1)


class Term(NamedTuple):
    """A block that the network reads, as ``mean + weights @ directions``."""

    block: str
    mean: Floats
    directions: Floats
    by_class: bool = False  # whether each weight moves the logit of its own class alone


class LastLayerPrior(NamedTuple):
    """Its weights follow the order of the terms, of which those by class come last."""

    shape: LearnedShape
    terms: tuple[Term, ...]
    groups: tuple[Group, ...]
    loose_groups: tuple[Group, ...]
    has_discriminant: bool

    @property
    def size(self) -> int:
        return self.shape.n_weights

    def loosened(self) -> "LastLayerPrior":
        return self._replace(groups=self.loose_groups)

    def without_discriminant(self) -> "LastLayerPrior":
        """Its weight stays at 0, so that the same table of features serves."""
        terms = [
            Term(t.block, 0 * t.mean, 0 * t.directions) if t.block == "local" else t
            for t in self.terms
        ]
        return self._replace(terms=tuple(terms))

    def places(self, n_classes: int) -> Ints:
        """For each class, the weights that its logit depends on."""
        n_shared = sum(len(term.directions) for term in self.terms if not term.by_class)
        own = np.arange(n_shared, self.size).reshape(-1, n_classes).T
        return np.hstack([np.tile(np.arange(n_shared), (n_classes, 1)), own])

    def layer(self, blocks: Sequence[WeightBlock]) -> LastLayer:
        """From the weights to ``blocks``, as one flat vector."""
        at = unflatten(np, blocks, np.arange(sum(block.size for block in blocks)))
        order = np.argsort(np.concatenate([at[term.block].ravel() for term in self.terms]))
        mean = np.concatenate([term.mean for term in self.terms])
        return LastLayer(mean[order], block_diag(*(t.directions for t in self.terms))[:, order])


def last_layer_prior(n_classes: int, n_rows: float, *, keeps_order: bool) -> LastLayerPrior:
    """It depends on no label, so all folds share it."""
    is_curve = n_classes == 2 and not keeps_order
    name, has_shared_curve = "curve" if is_curve else "slopes", not (is_curve or keeps_order)
    last = _prior.shipped_prior(name).last.astype(np.float64)
    groups = [Group(len(last) - 1, 1.0, is_fixed=True)]
    loose_groups = groups.copy()

    def add_group(name: str, size: int) -> None:
        tight, loose = _VARIANCES[name]
        groups.append(Group(size, tight / size, is_fixed=name in _FIXED))
        loose_groups.append(Group(size, loose / size, is_fixed=True))

    # Beyond the rows that the prior was trained on, the basis can form a discriminant's curve.
    is_small = n_rows <= _prior.MOST_ROWS if is_curve else n_classes <= _DISCRIMINANT_CLASSES
    has_discriminant = is_small and not keeps_order
    # The mean, the learned directions, and one for each further unit, which moves all outputs.
    if not has_shared_curve:
        n_further = _PIECES[name] + (is_curve and has_discriminant)
        last = np.pad(last, [(0, n_further), (0, n_further), (0, 0)])
        last[-n_further:, -n_further:] = np.eye(n_further)[..., None]
        add_group(name, _PIECES[name])
    if is_curve and has_discriminant:
        last[0, -1] = 0.2  # The discriminant's prior share. Two classes leave little to estimate.
        add_group("local", 1)
    # The mean is a direction too, so that enough rows can overrule it and keep the base map.
    add_group("prior_mean", 1)
    terms = [Term("learned", last[0].ravel(), np.roll(last.reshape(len(last), -1), -1, axis=0))]

    def add_term(block: str, size: int, mean: float = 0.0, *, by_class: bool = False) -> None:
        terms.append(Term(block, np.full(size, mean), np.eye(size), by_class))
        add_group(block, size)

    has_class_terms = has_shared_curve and n_classes <= MATRIX_CLASSES
    if n_local := int(has_discriminant and not is_curve):
        add_term("local", 1, mean=0.1)
    if n_pieces := _PIECES["shared_curve"] * has_shared_curve:
        add_term("shared_curve", n_pieces)
    for block in ("class_scale", "class_bias") * has_class_terms:
        add_term(block, n_classes, by_class=True)
    if is_curve or has_class_terms:
        add_term("class_level", n_classes, by_class=True)
    size = sum(group.size for group in groups)
    shape = LearnedShape(last.shape[1], is_curve, has_class_terms, n_local, size, n_pieces)
    return LastLayerPrior(shape, tuple(terms), tuple(groups), tuple(loose_groups), has_discriminant)


def add_prior_inputs(
    data: CalibrationSet,
    folds: Ints,
    inputs: NetworkInputs,
    table: Floats,
    prior: LastLayerPrior,
    counts: Floats | None,
) -> tuple[Map, Floats]:
    """``table`` holds the ``inputs`` of the rows. Returns it with the further columns."""
    base, k, shape = inputs.summary, data.n_classes, prior.shape
    summary = _prior.summarise_set(data, table[:, :k], base.scale, base.bias, counts)
    features: CurveInputs | SlopeInputs
    if shape.is_curve:
        margins = data.logits[:, 1].astype(np.float64) - data.logits[:, 0]
        features = CurveInputs(
            inputs,
            _prior.summarise_margins(data, base.scale, base.bias),
            _prior.hidden_layers(_prior.shipped_prior("curve"), summary),
            learn_basis(margins, table[:, 0] - table[:, 1], data.weights, _PIECES["curve"]),
        )
    else:
        reading = _prior.GapSummary(k, isinstance(inputs, CountedInputs))
        layers, ramps = _prior.hidden_layers(_prior.shipped_prior("slopes"), summary), None
        if not shape.n_pieces:
            confidence = reading.top_log_odds(reading.apply(np, table))
            ramps = learn_basis(confidence, confidence, data.weights, _PIECES["slopes"])
        features = SlopeInputs(inputs, reading, layers, ramps)

    def tabulate(columns_of: Callable[[Floats, Floats], Floats]) -> Floats:
        blocks = row_blocks(len(table), max(k, shape.n_units))
        parts = (columns_of(data.logits[rows].astype(np.float64), table[rows]) for rows in blocks)
        return np.vstack([part.astype(np.float32) for part in parts])

    columns = [table, tabulate(partial(features.units, np))]
    if prior.has_discriminant:
        discriminant, steps = learn_discriminant(data, table[:, :k], folds)
        features = features.replace(clouds=discriminant)
        columns.append(np.diff(steps) if shape.is_curve else steps)
    if shape.n_pieces:
        ranks = learn_class_ranks(data, table[:, :k], shape.n_pieces)
        features = features.replace(ranks=ranks)
        columns.append(tabulate(lambda logits, _: ranks.apply(np, logits)))
    return features, np.hstack(columns)

"""The Gaussian prior on the last layer, whose weights correct the base map.

They are the coefficients of the learned prior's directions (see ``_prior``), the slopes of a free
piecewise-linear curve, the weight of the discriminant, and a few terms for each class.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from calib_bnn._inference.laplace import Group
from calib_bnn._inference.variational.weights import WeightBlock, unflatten
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn.bnn._architectures import LastLayer, LearnedShape
from calib_bnn.bnn._features import MATRIX_CLASSES
from calib_bnn.bnn._prior import MOST_ROWS, shipped_prior

_DISCRIMINANT_CLASSES = 32
# The pieces of the free curve, which is one of three: in the log-odds of two classes, in the log
# slope where their order is kept, and otherwise in each class's logit.
PIECES = {"curve": 32, "slopes": 12, "shared_curve": 24}
# Each group's prior variance, summed over its weights: where empirical Bayes starts under the tight
# prior, and the fixed value under the loose one. "local" is the stored name of the discriminant.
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
# The prior mean of the discriminant's weight. Two classes leave less to estimate.
_DISCRIMINANT_MEAN, _BINARY_DISCRIMINANT_MEAN = 0.1, 0.2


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

    @property
    def both_groups(self) -> tuple[tuple[Group, ...], ...]:
        return self.groups, self.loose_groups

    def without_discriminant(self) -> "LastLayerPrior":
        """Its weight stays at 0, so that the same table of features serves."""
        terms = [
            Term(t.block, 0 * t.mean, 0 * t.directions) if t.block == "local" else t
            for t in self.terms
        ]
        return self._replace(terms=tuple(terms))

    def places(self, n_classes: int) -> Ints:
        """For each class, the indices of the weights that its logit depends on."""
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
    has_class_terms = has_shared_curve and n_classes <= MATRIX_CLASSES
    # Beyond the rows that the prior was trained on, the free curve can do a discriminant's work.
    is_small = n_rows <= MOST_ROWS if is_curve else n_classes <= _DISCRIMINANT_CLASSES
    has_discriminant = is_small and not keeps_order

    # The sizes of the groups: those that feed the prior's output layer beside its hidden units,
    # and those that are blocks of their own.
    units = {
        name: PIECES[name] * (not has_shared_curve),
        "local": int(has_discriminant and is_curve),
    }
    blocks = {
        "local": int(has_discriminant and not is_curve),
        "shared_curve": PIECES["shared_curve"] * has_shared_curve,
        "class_scale": n_classes * has_class_terms,
        "class_bias": n_classes * has_class_terms,
        "class_level": n_classes * (is_curve or has_class_terms),
    }

    shipped = shipped_prior(name).last.astype(np.float64)
    n_further = sum(units.values())
    output = np.pad(shipped, [(0, n_further), (0, n_further), (0, 0)])
    # Each further unit gets a direction of its own, which moves all the outputs alike.
    output[len(shipped) :, shipped.shape[1] :] = np.eye(n_further)[..., None]
    if units["local"]:
        output[0, -1] = _BINARY_DISCRIMINANT_MEAN
    # The mean is the last direction too, so that enough rows can overrule it and keep the base map.
    terms = [Term("learned", output[0].ravel(), np.roll(output.reshape(len(output), -1), -1, 0))]
    for block, size in blocks.items():
        if size:
            mean = np.full(size, _DISCRIMINANT_MEAN * (block == "local"))
            terms.append(Term(block, mean, np.eye(size), by_class=block.startswith("class_")))

    learned = Group(len(shipped) - 1, 1.0, is_fixed=True)
    tight, loose = [learned], [learned]
    for group, size in (*units.items(), ("prior_mean", 1), *blocks.items()):
        if size:
            tight.append(Group(size, _VARIANCES[group][0] / size, is_fixed=group in _FIXED))
            loose.append(Group(size, _VARIANCES[group][1] / size, is_fixed=True))
    shape = LearnedShape(
        n_units=output.shape[1],
        is_curve=is_curve,
        has_class_terms=has_class_terms,
        n_local=blocks["local"],
        n_weights=sum(group.size for group in tight),
        n_pieces=blocks["shared_curve"],
    )
    return LastLayerPrior(shape, tuple(terms), tuple(tight), tuple(loose), has_discriminant)

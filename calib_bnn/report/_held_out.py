"""Each row's probabilities from calibrators that were fitted without it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from calib_bnn._core import CalibrationSet
from calib_bnn._core.folds import adopt, deal_folds, fit_and_predict
from calib_bnn._core.reading import LEAST_NORMAL
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.covariates import listed
from calib_bnn._inputs.labels import encode_labels, read_groups, read_labels
from calib_bnn._inputs.observations import Rows, find_observations
from calib_bnn._inputs.scores import of_other_class
from calib_bnn._inputs.weights import are_counts, read_weights
from calib_bnn.meta import MultilabelCalibrator
from calib_bnn.meta._candidates import default_candidates
from calib_bnn.report._covariates import (
    covariates_of,
    for_calibrator,
    has_covariates,
    split_columns,
)
from calib_bnn.scaling import IdentityCalibrator

N_FOLDS = 5
SIDES = ("before", "after")


class HeldOut(NamedTuple):
    """The rows in the order of the folds. A row that counts several times may be in several."""

    labels: NDArray[Any]  # column indices, or a label matrix
    weights: Floats
    before: Floats
    after: Floats
    classes: NDArray[Any]  # or the names of the labels
    weight_type: str
    groups: Ints | None = None

    def weighing(self, known: Any = slice(None)) -> dict[str, Any]:
        """The arguments of a metric for these rows, or for those whose label is ``known``."""
        groups = None if self.groups is None else self.groups[known]
        if groups is not None and groups.min() == groups.max():  # A label known in one group.
            groups = None
        return {
            "sample_weight": self.weights[known],
            "weight_type": self.weight_type,
            "groups": groups,
        }

    def turned(self) -> "HeldOut":
        """With two classes in the other order, which makes the first the event."""
        sides: dict[str, Any] = {side: getattr(self, side)[:, ::-1] for side in SIDES}
        return self._replace(labels=1 - self.labels, classes=self.classes[::-1], **sides)

    def take(self, rows: NDArray[Any] | slice) -> "HeldOut":
        parts = "labels", "weights", *SIDES, *["groups"] * (self.groups is not None)
        return self._replace(**{name: getattr(self, name)[rows] for name in parts})


class HeldOutTrial:
    """Reads the scores as ``calibrator`` would, and runs every method on the same folds."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None,
        groups: ArrayLike | None,
        calibrator: Any,
        seed: int,
    ) -> None:
        self._calibrator, self._seed = calibrator, seed
        rows, compared = self._read(X, y, weights, groups)
        self._given, self.weights = rows, rows.weights
        self._groups = None if groups is None else read_groups(groups, len(rows.labels))
        seen = find_observations(compared, rows.weights, calibrator.weight_type, self._groups)
        self.weight_type, self.n_rows = (
            seen.weight_type,
            count_rows(rows.weights, calibrator.weight_type),
        )
        observed = CalibrationSet(
            rows.logits[seen.rows],
            rows.labels[seen.rows],
            seen.weights,
            seen.groups,
            seen.is_sampled,
        )
        self._folds = deal_folds(observed, N_FOLDS, seed)
        if len(self._folds.weights) < N_FOLDS:
            raise ValueError(
                f"A report needs at least {N_FOLDS} {'rows' if seen.groups is None else 'groups'}, "
                f"so that some can be held out; got {len(self._folds.weights)}. A few hundred make "
                "a verdict worth having."
            )

    def held_out(self, verbose: bool) -> HeldOut:
        codes, weights = map(np.concatenate, zip(*self._folds.tested(), strict=True))
        data, tested = self._folds.data, [fold.test > 0 for fold in self._folds.weights]
        return HeldOut(
            self._labels(codes),
            weights,
            with_exact_zeros(self._predict(IdentityCalibrator(), verbose=False)),
            self._predict(self._calibrator, verbose),
            self.classes,
            "sampling" if data.is_sampled else "counts",
            None if data.groups is None else np.concatenate([data.groups[rows] for rows in tested]),
        )

    def in_given_order(self, rows: HeldOut) -> HeldOut:
        """The rows as the user gave them. One that is in several folds gets their mean."""
        dealt = self._folds.data._replace(groups=None).keys()
        tested = np.concatenate([dealt[fold.test > 0] for fold in self._folds.weights])
        distinct, first, groups = np.unique(tested, return_index=True, return_inverse=True)
        means = np.zeros((len(distinct), rows.after.shape[1]))
        shares = rows.weights / np.bincount(groups, rows.weights)[groups]
        np.add.at(means, groups, shares[:, None] * rows.after)
        # A row without weight was in no fold, and any place will do for it.
        places = np.searchsorted(distinct, self._given.keys()).clip(max=len(distinct) - 1)
        found = rows.take(first[places])._replace(
            weight_type=self._calibrator.weight_type, groups=self._groups
        )
        return found._replace(weights=self.weights, after=means[places].clip(max=1))

    def rivals(self, verbose: bool) -> Iterator[tuple[str, Floats]]:
        """The predictions of the other methods."""
        return ((describe_method(rival), self._predict(rival, verbose)) for rival in self._rivals())

    def _read(
        self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None, groups: ArrayLike | None
    ) -> tuple[CalibrationSet, Rows]:
        """Also sets ``classes``, ``input_type`` and ``n_observations``."""
        # The whole set is judged once, as the calibrator would judge it, and the folds are not.
        baseline = clone(self._calibrator)
        if has_covariates(baseline):
            baseline._start_fit_beside(listed(baseline.covariates), X, y, weights, groups)
        else:
            baseline._start_fit(X, y, weights, groups)
        self.classes, self.input_type = baseline.classes_, baseline.input_type_
        self.n_observations = baseline.n_observations_
        self._kinds = [covariate.kind for covariate in covariates_of(baseline)]
        scores, covariates = split_columns(baseline, X)
        order = baseline._reader.column_order
        # The scores stay as given, since some maps treat probabilities and logits differently.
        if order is not None:
            is_lone = scores.shape[1] == 1
            scores = of_other_class(scores, self.input_type) if is_lone else scores[:, order]
        codes = encode_labels(read_labels(np.ravel(y) if np.ndim(y) > 1 else y), self.classes)
        table = np.hstack([scores, covariates]) if self._kinds else scores
        rows = CalibrationSet(table, codes, read_weights(weights, len(scores)))
        return rows, Rows(scores, codes, [covariates] * bool(self._kinds))

    def _labels(self, codes: Ints) -> NDArray[Any]:
        """The labels, from the codes by which the folds were dealt."""
        return codes

    def _rivals(self) -> Iterator[Any]:
        """Those on ``AutoCalibrator``'s list."""
        keeps_order = getattr(self._calibrator, "preserve_accuracy", False)
        for rival in default_candidates(self.n_observations, len(self.classes), keeps_order):
            if type(rival) not in (IdentityCalibrator, type(self._calibrator)):
                if keeps_order and hasattr(rival, "preserve_accuracy"):
                    rival.set_params(preserve_accuracy=True)
                yield rival

    def _on_fold(self, calibrator: Any, train: CalibrationSet, test: CalibrationSet) -> Floats:
        train, test = (for_calibrator(rows, self._kinds, calibrator) for rows in (train, test))
        return fit_and_predict(calibrator, train, test)

    def _predict(self, template: Any, verbose: bool) -> Floats:
        reading = {"input_type": self.input_type, "classes": np.arange(len(self.classes))}
        calibrator = adopt(template, self._seed, **reading)
        if has_covariates(calibrator):
            calibrator.set_params(covariates=list(range(-len(self._kinds), 0)))
        title = describe_method(template)
        [parts] = self._folds.run(self._on_fold, [calibrator], 1, verbose, title)
        return np.concatenate(parts)


def count_rows(weights: Floats, weight_type: str) -> float:
    """As the user would count them: a whole weight is that many rows, even if they are copies."""
    are_rows = weight_type == "counts" or (weight_type == "auto" and are_counts(weights))
    return float(weights.sum() if are_rows else np.count_nonzero(weights))


def with_exact_zeros(proba: Floats) -> Floats:
    """On its way through logits a 0 has become the least float, which would decide any slope."""
    return np.where(proba < 2 * LEAST_NORMAL, 0.0, proba)


def describe_method(calibrator: Any) -> str:
    if isinstance(calibrator, MultilabelCalibrator) and calibrator.calibrator is not None:
        return f"{type(calibrator.calibrator).__name__} for each label"
    return type(calibrator).__name__

"""Making a report, and the forms that it can take."""

import copy
from collections.abc import Mapping
from itertools import chain
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core import Calibrator
from calib_bnn._covariates.layout import covariates_of
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Seed, preview
from calib_bnn._inputs.multilabel import is_label_matrix
from calib_bnn._inputs.params import check_choice, check_flag, draw_seed
from calib_bnn._inputs.weights import WEIGHT_TYPES
from calib_bnn._records.atomic import FilePath, atomic_write
from calib_bnn._wrapping.wrapper import weight_type_of
from calib_bnn.bnn import BNNCalibrator
from calib_bnn.meta import MultilabelCalibrator
from calib_bnn.report._checks import FitNoise, check
from calib_bnn.report._evidence import (
    LEVEL,
    UNCALIBRATED,
    Evidence,
    count_observations,
    plain_count,
    plain_label,
)
from calib_bnn.report._held_out import SIDES, HeldOut, HeldOutTrial, describe_method
from calib_bnn.report._label_evidence import LabelEvidence
from calib_bnn.report._label_trial import LabelTrial, as_multilabel
from calib_bnn.report._page import in_frame, render
from calib_bnn.report._provenance import plain_settings, provenance
from calib_bnn.report._refit_verdict import refit_verdict
from calib_bnn.report._risk import risk_figures
from calib_bnn.report._segment_columns import check_columns, segment_columns
from calib_bnn.report._shipped import ShippedTrial
from calib_bnn.report._text import as_text
from calib_bnn.report._verdict import adds_nothing, verdict
from calib_bnn.scaling import IdentityCalibrator

_TITLE = "Calibration report"
_NOT_FITTED = (
    "refit=False judges a calibrator as it was fitted, but this %(name)s is not. Pass a fitted "
    "one, such as calib_bnn.load(path), or leave out refit=False."
)


class CalibrationReport:
    """What :func:`calibration_report` found. It prints as text, and a notebook shows its page."""

    def __init__(self, figures: dict[str, Any], rows: HeldOut) -> None:
        self._figures, self._rows = figures, rows

    @property
    def verdict(self) -> str:
        """One sentence that says what to do."""
        return self._figures["verdict"]["headline"]

    def to_dict(self) -> dict[str, Any]:
        """Every figure, in a form that ``json.dumps`` takes; see :doc:`/report`."""
        return copy.deepcopy(self._figures)

    def to_html(self, *, title: str = _TITLE) -> str:
        """One self-contained page. It needs Jinja2 and matplotlib."""
        return render(self._figures, self._rows, title)

    def save(self, path: FilePath, *, title: str = _TITLE) -> None:
        """Write the page to a file, atomically."""
        page = self.to_html(title=title)
        with atomic_write(path) as file:
            file.write(page.encode(errors="backslashreplace"))

    def __repr__(self) -> str:
        return as_text(self._figures)

    def _repr_html_(self) -> str:
        return in_frame(self.to_html(), _TITLE)


def calibration_report(
    X: ArrayLike,
    y: ArrayLike,
    calibrator: Calibrator | MultilabelCalibrator | None = None,
    *,
    by: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    refit: bool = True,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    weight_type: str | None = None,
    groups: ArrayLike | None = None,
    compare: bool = True,
    random_state: Seed = 0,
    verbose: bool = False,
) -> CalibrationReport:
    """Find out whether scores are miscalibrated, and what a calibrator gains on held-out rows.

    Every row is predicted by a calibrator that was fitted on the other four of five folds. With
    ``refit=False``, find out instead whether a fitted calibrator is still right on new rows.

    Parameters
    ----------
    X : array-like of shape (n, K), (n,) for two classes, or (n, L)
        Logits, margins or probabilities, for rows that the model was not trained on; and the
        calibrator's ``covariates``, if it has any.
    y : array-like of shape (n,), or (n, L) for L yes-or-no labels
        The true labels, of any type. A matrix holds 0, 1, and NaN for a label that is not known.
    calibrator : calibrator, optional
        The method to judge; ``BNNCalibrator()`` by default. Clones of it are fitted. Its
        ``input_type`` and ``classes`` say how to read ``X``. For a label matrix the default is
        ``MultilabelCalibrator()``, and any other calibrator is fitted to each label.
    by : array-like of shape (n,), data frame or dict, optional
        Each row's segment, as in :func:`~calib_bnn.metrics.segment_table`; or several such columns,
        each judged on its own. The report names the segments in which the scores, or with
        ``refit=False`` the calibrator, are off.
    refit : bool, default=True
        False judges ``calibrator`` as it was fitted, fits nothing, and says whether to refit it.
        The rows that it was fitted to are refused.
    pos_label : label, optional
        For two classes, the event. By default it is the second in sorted order.
    sample_weight : array-like of shape (n,), optional
        2 repeats a row and 0 removes it.
    weight_type : {"auto", "counts", "sampling"}, optional
        ``"sampling"`` makes each row one observation. The default is the calibrator's.
    groups : array-like of shape (n,), optional
        Equal for related rows, such as the visits of one patient; see :doc:`/weights`.
    compare : bool, default=True
        Also run the methods that :class:`~calib_bnn.AutoCalibrator` would try, on the same folds.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the intervals, and each calibrator that has no seed of its own.
    verbose : bool, default=False
        Show progress bars on standard error.

    Examples
    --------
    >>> from calib_bnn import TemperatureScaling
    >>> from calib_bnn.report import calibration_report
    >>> scores, y = [0.99] * 300, [1] * 210 + [0] * 90
    >>> calibration_report(scores, y, TemperatureScaling(), compare=False).verdict
    'Calibrate these scores: TemperatureScaling lowers their log loss by 56.0%.'
    """
    if not isinstance(calibrator, Calibrator | MultilabelCalibrator | None):
        raise TypeError(
            f"calibrator must be a calibrator of scores, such as BNNCalibrator(); got "
            f"{calibrator!r}. For a classifier, pass its held-out scores as X."
        )
    compare, verbose = check_flag("compare", compare), check_flag("verbose", verbose)
    seed = draw_seed(random_state)
    if refit := check_flag("refit", refit):
        if is_label_matrix(y) and not isinstance(calibrator, MultilabelCalibrator):
            calibrator = as_multilabel(calibrator, y)
        calibrator = BNNCalibrator() if calibrator is None else calibrator
    elif calibrator is None:
        raise ValueError("refit=False judges a fitted calibrator. Pass one as the third argument.")
    else:
        check_is_fitted(calibrator, msg=_NOT_FITTED)
    is_multilabel = isinstance(calibrator, MultilabelCalibrator)
    columns = segment_columns(by)
    if is_multilabel and columns:
        raise ValueError(
            "Segments (by=, or --by) are judged for one class a row, not for a matrix of labels. "
            "Make a report for each label of interest."
        )
    if weight_type is None:
        weight_type = weight_type_of(calibrator) if is_multilabel else calibrator.weight_type
    check_choice("weight_type", weight_type, WEIGHT_TYPES)

    trial: HeldOutTrial | ShippedTrial
    if refit:
        template = clone(calibrator).set_params(weight_type=weight_type)
        trial = (LabelTrial if is_multilabel else HeldOutTrial)(
            X, y, sample_weight, groups, template, seed
        )
    else:
        trial = ShippedTrial(X, y, sample_weight, groups, calibrator, weight_type)
    check_columns(columns, trial.weights)  # A fault in them should not wait for the fits.
    rows, method = trial.held_out(verbose), describe_method(calibrator)
    classes, is_turned = rows.classes, _is_first_class(pos_label, rows)
    rivals = trial.rivals(verbose) if compare else iter(())
    if is_turned:
        rows, rivals = rows.turned(), ((name, proba[:, ::-1]) for name, proba in rivals)
    predictions = [(UNCALIBRATED, rows.before), (method, rows.after)]
    with already_judged():  # The verdict says where the evidence is thin.
        evidence = LabelEvidence(rows, seed) if is_multilabel else Evidence(rows, seed)
        figures = {
            "method": method,
            "refit": refit,
            "n_rows": plain_count(trial.n_rows),
            "n_observations": round(trial.n_observations),
            "classes": [plain_label(label) for label in classes],
            "input_type": trial.input_type,
            "weight_type": trial.weight_type,
        } | evidence.figures(chain(predictions, rivals))
        if "events" in figures:
            figures |= risk_figures(rows)
            for worst in figures["worst_classes"]:
                worst["column"] ^= is_turned
        if is_multilabel or len(classes) == 2:
            brier = figures["metrics"]["brier"]
            figures["sklearn_brier"] = {side: brier[side]["estimate"] / 2 for side in SIDES}
        if not refit:
            figures["n_fitted_rows"] = plain_count(calibrator.total_weight_)
        noise = FitNoise() if refit else _fit_noise(calibrator, trial.n_observations)
        given = rows
        if columns:
            given = (
                trial.in_given_order(rows.turned()).turned()
                if is_turned
                else trial.in_given_order(rows)
            )
        figures |= check(figures, given, columns, noise)
    # Events in groups are worth as little as the other rows.
    worth = (
        1
        if rows.groups is None
        else trial.n_observations / count_observations(rows, rows.weights > 0)
    )
    n_events = worth * evidence.count_events()
    figures["adds_nothing"] = adds_nothing(figures, n_events)
    words = (verdict if refit else refit_verdict)(figures, n_events)
    settings = {"refit": refit, "compare": compare and refit, "pos_label": pos_label}
    settings |= {"weight_type": weight_type, "level": LEVEL}
    settings["random_state"] = random_state if isinstance(random_state, Integral) else None
    figures["provenance"] = provenance(
        calibrator, settings, scores=X, labels=y, weights=sample_weight, groups=groups, by=columns
    )
    return CalibrationReport({"verdict": words} | figures, rows)


def with_sources(
    report: CalibrationReport,
    files: list[dict[str, Any]],
    columns: dict[str, list[str]],
    settings: dict[str, Any],
) -> CalibrationReport:
    """The report with what only the reader of its files knows."""
    figures = report.to_dict()
    figures["provenance"] |= {"files": files, "columns": {k: v for k, v in columns.items() if v}}
    figures["provenance"]["settings"] |= plain_settings(settings)
    return CalibrationReport(figures, report._rows)


def _is_first_class(pos_label: Any, rows: HeldOut) -> bool:
    if pos_label is None:
        return False
    names = list(map(format, rows.classes))
    is_event = [pos_label in pair for pair in zip(rows.classes.tolist(), names, strict=True)]
    if rows.labels.ndim == 2 or len(names) != 2 or True not in is_event:
        raise ValueError(
            f"The event (pos_label, or --event) must be one of two classes, but it is "
            f"{pos_label!r} and they are {preview(rows.classes)}."
        )
    return is_event[0]


def _fit_noise(calibrator: Any, n_observations: float) -> FitNoise:
    if isinstance(calibrator, IdentityCalibrator):
        return FitNoise()
    return FitNoise(n_observations / calibrator.n_observations_, bool(covariates_of(calibrator)))

"""Making a report, and the forms that it can take."""

import copy
import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core import Calibrator
from calib_bnn._core.fitted import Fitted, describe_method
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Seed
from calib_bnn._inputs.labels import headers_of
from calib_bnn._inputs.multilabel import is_label_matrix, is_one_hot, read_label_matrix
from calib_bnn._inputs.params import check_choice, check_flag, draw_seed
from calib_bnn._inputs.weights import WEIGHT_TYPES
from calib_bnn._records.atomic import FilePath, atomic_write
from calib_bnn._wrapping.wrapper import weight_type_of
from calib_bnn.bnn import BNNCalibrator
from calib_bnn.meta import MultilabelCalibrator
from calib_bnn.report._checks import FitNoise, check, segment_tables
from calib_bnn.report._evidence import Evidence, count_observations, plain_count, plain_label
from calib_bnn.report._held_out import LEVEL, SIDES, HeldOut
from calib_bnn.report._page import in_frame, render
from calib_bnn.report._provenance import describe_file, plain_settings, provenance
from calib_bnn.report._refit_verdict import refit_verdict
from calib_bnn.report._risk import risk_figures
from calib_bnn.report._text import as_text
from calib_bnn.report._trial import Trial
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

    def with_sources(
        self,
        files: Mapping[str, FilePath],
        columns: Mapping[str, Sequence[str]] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> "CalibrationReport":
        """A copy that says what its rows were read from.

        Parameters
        ----------
        files : dict
            Paths by role, such as ``{"table": "scores.csv"}``. Each gets its SHA-256.
        columns : dict, optional
            Lists of names by role, in place of those that the arrays had.
        settings : dict, optional
            Further settings to show, such as how the files were read.
        """
        made = (figures := self.to_dict())["provenance"]
        made["files"] = [describe_file(role, os.fspath(name)) for role, name in files.items()]
        if columns is not None:
            made["columns"] = {role: list(names) for role, names in columns.items() if names}
        made["settings"] |= plain_settings(settings or {})
        return CalibrationReport(figures, self._rows)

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
            calibrator = _as_multilabel(calibrator, y)
        calibrator = BNNCalibrator() if calibrator is None else calibrator
    elif calibrator is None:
        raise ValueError("refit=False judges a fitted calibrator. Pass one as the third argument.")
    else:
        check_is_fitted(calibrator, msg=_NOT_FITTED)
    is_multilabel = isinstance(calibrator, MultilabelCalibrator)
    columns = _segment_columns(by)
    if is_multilabel and columns:
        raise ValueError(
            "Segments (by=, or --by) are judged for one class a row, not for a matrix of labels. "
            "Make a report for each label of interest."
        )
    if weight_type is None:
        weight_type = weight_type_of(calibrator) if is_multilabel else calibrator.weight_type
    check_choice("weight_type", weight_type, WEIGHT_TYPES)

    reading: dict[str, Any] = {"refit": refit, "weight_type": weight_type, "pos_label": pos_label}
    trial = Trial(calibrator, X, y, sample_weight, groups, **reading, seed=seed)
    with already_judged():  # The verdict says where the rows are too few.
        # These need no fit, so a fault in ``by`` does not wait for any.
        in_use = "before" if refit else "after"
        segments = {in_use: segment_tables(trial.given, in_use, columns)}
        rows, method = trial.held_out(verbose), describe_method(calibrator)
        evidence = Evidence(rows, seed)
        figures: dict[str, Any] = {
            "method": method,
            "refit": refit,
            "n_rows": plain_count(trial.given.count_rows()),
            "n_observations": round(trial.n_observations),
            "classes": [plain_label(label) for label in trial.classes],
            "input_type": trial.input_type,
            "weight_type": trial.weight_type,
        } | evidence.figures(method, trial.rivals(verbose) if compare and refit else ())
        if rows.is_binary:
            figures |= risk_figures(rows)
            for worst in figures["worst_classes"]:
                worst["column"] ^= trial.is_turned
        if rows.is_binary or rows.is_matrix:
            brier = figures["metrics"]["brier"]
            figures["sklearn_brier"] = {side: brier[side]["estimate"] / 2 for side in SIDES}
        checked = trial.in_given_order(rows) if columns else rows
        if refit:
            noise, segments["after"] = FitNoise(), segment_tables(checked, "after", columns)
        else:
            noise = _fit_noise(calibrator, trial.n_observations)
            figures["n_fitted_rows"] = plain_count(calibrator.total_weight_)
        figures |= check(figures, checked, segments, noise)
    n_events = evidence.count_events()
    if rows.groups is not None:  # Events in groups are worth as little as the other rows.
        n_events *= trial.n_observations / count_observations(rows, rows.weights > 0)
    figures["adds_nothing"] = adds_nothing(figures, n_events)
    words = (verdict if refit else refit_verdict)(figures, n_events)
    settings = {"refit": refit, "compare": compare and refit, "pos_label": pos_label}
    settings |= {"weight_type": weight_type, "level": LEVEL}
    settings["random_state"] = random_state if isinstance(random_state, Integral) else None
    figures["provenance"] = provenance(
        calibrator, settings, scores=X, labels=y, weights=sample_weight, groups=groups, by=columns
    )
    return CalibrationReport({"verdict": words} | figures, rows)


def _as_multilabel(calibrator: Calibrator | None, y: ArrayLike) -> MultilabelCalibrator:
    """For a label matrix that came without a calibrator to say that it is one."""
    if is_one_hot(read_label_matrix(y)):
        raise ValueError(
            "Each row of y has one 1, so these could be one-hot classes or separate labels. For "
            "classes pass y.argmax(axis=1); for labels pass calibrator=MultilabelCalibrator()."
        )
    return MultilabelCalibrator(calibrator)


def _segment_columns(by: Any) -> dict[str, Any]:
    """By name. A bare array has the name ""."""
    if by is None:
        return {}
    names = list(by) if isinstance(by, Mapping) else headers_of(by)
    if not names and not isinstance(by, Mapping):
        return {str(getattr(by, "name", None) or ""): by}
    if len(set(map(str, names))) < len(names):
        raise ValueError("by has two columns of the same name. Rename one, or leave it out.")
    return {str(name): by[name] for name in names}


def _fit_noise(calibrator: Any, n_observations: float) -> FitNoise:
    if isinstance(calibrator, IdentityCalibrator):
        return FitNoise()
    return FitNoise(
        n_observations / calibrator.n_observations_, bool(Fitted(calibrator).covariates)
    )

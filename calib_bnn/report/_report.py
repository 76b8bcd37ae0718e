"""Making a report, and the forms that it can take."""

import copy
import textwrap
from itertools import chain
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import clone

from calib_bnn._core import Calibrator
from calib_bnn._inputs.advice import already_judged
from calib_bnn._inputs.arrays import Seed
from calib_bnn._inputs.multilabel import is_label_matrix
from calib_bnn._inputs.params import check_choice, check_flag, draw_seed
from calib_bnn._inputs.tables.refusals import quote
from calib_bnn._inputs.weights import WEIGHT_TYPES
from calib_bnn.bnn import BNNCalibrator
from calib_bnn.meta import MultilabelCalibrator
from calib_bnn.meta._wrapper import is_sampled
from calib_bnn.persistence._atomic import FilePath, atomic_write
from calib_bnn.report._evidence import LEVEL, UNCALIBRATED, Evidence, plain_count, plain_label
from calib_bnn.report._held_out import HeldOut, HeldOutTrial, describe_method
from calib_bnn.report._label_evidence import LabelEvidence
from calib_bnn.report._label_trial import LabelTrial, as_multilabel
from calib_bnn.report._page import SIDES, in_frame, render
from calib_bnn.report._verdict import metric_names, percent, show, verdict, worst_labels_first

_TITLE = "Calibration report"
_PRINTED_LABELS = 20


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
        lines = [self.verdict, "", textwrap.fill(self._figures["verdict"]["reasons"], 80), ""]
        lines.append(f"{'Held out':12}{'Before':>9}{'After':>9}     Change ({LEVEL:.0%} interval)")
        for metric, name in metric_names(self._figures).items():
            found = self._figures["metrics"][metric]
            sides = "".join(f"{show(metric, found[side]['estimate']):>9}" for side in SIDES)
            change, low, high = (show(metric, value, "+") for value in found["change"].values())
            lines.append(f"{name:12}{sides}{change:>11} ({low} to {high})")
        if labels := worst_labels_first(self._figures):
            lines += ["", *_label_table(labels)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return in_frame(self.to_html(), _TITLE)


def _label_table(labels: list[dict[str, Any]]) -> list[str]:
    # The quotation marks come with control characters made visible.
    names = [quote(label["label"]) for label in labels[:_PRINTED_LABELS]]
    width = max(map(len, ["Label", *names]))
    lines = [f"{'Label':{width}}    Share   ECE before   ECE after   Log loss before    after"]
    for name, label in zip(names, labels, strict=False):
        errors = (f"{label['ece'][s]:>11.2%}{' *'[label['flagged'][s]]}" for s in SIDES)
        before, after = label["log_loss"].values()
        share = percent(label["share"])
        lines.append(f"{name:{width}}{share:>9}  {''.join(errors)}{before:>17.4f}{after:>9.4f}")
    lines.append("* Further off than chance explains, allowing for the number of labels.")
    if len(labels) > len(names):
        lines.append(f"The page and the JSON have all {len(labels):,} labels.")
    return lines


def calibration_report(
    X: ArrayLike,
    y: ArrayLike,
    calibrator: Calibrator | MultilabelCalibrator | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    weight_type: str = "counts",
    compare: bool = True,
    random_state: Seed = 0,
    verbose: bool = False,
) -> CalibrationReport:
    """Find out whether scores are miscalibrated, and what a calibrator gains on held-out rows.

    Every row is predicted by a calibrator that was fitted on the other four of five folds.

    Parameters
    ----------
    X : array-like of shape (n, K), (n,) for two classes, or (n, L)
        Logits, margins or probabilities, for rows that the model was not trained on.
    y : array-like of shape (n,), or (n, L) for L yes-or-no labels
        The true labels, of any type. A matrix holds 0, 1, and NaN for a label that is not known.
    calibrator : calibrator, optional
        The method to judge; ``BNNCalibrator()`` by default. Clones of it are fitted. Its
        ``input_type`` and ``classes`` say how to read ``X``. For a label matrix the default is
        ``MultilabelCalibrator()``, and any other calibrator is fitted to each label.
    sample_weight : array-like of shape (n,), optional
        By default counts: 2 repeats a row and 0 removes it.
    weight_type : {"counts", "sampling"}, default="counts"
        ``"sampling"``, here or on the calibrator, makes each row one observation.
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
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    if is_label_matrix(y) and not isinstance(calibrator, MultilabelCalibrator):
        calibrator = as_multilabel(calibrator, y)
    calibrator = BNNCalibrator() if calibrator is None else calibrator
    is_multilabel = isinstance(calibrator, MultilabelCalibrator)
    if weight_type == "sampling" or (is_multilabel and is_sampled(calibrator.calibrator)):
        calibrator = clone(calibrator).set_params(weight_type="sampling")
    trial = (LabelTrial if is_multilabel else HeldOutTrial)(X, y, sample_weight, calibrator, seed)
    rows, method = trial.held_out(verbose), describe_method(calibrator)
    predictions = [(UNCALIBRATED, rows.before), (method, rows.after)]
    with already_judged():  # The verdict says where the evidence is thin.
        evidence = LabelEvidence(rows, seed) if is_multilabel else Evidence(rows, seed)
        figures = {
            "method": method,
            "n_rows": plain_count(trial.n_rows),
            "classes": [plain_label(label) for label in rows.classes],
            "input_type": trial.input_type,
            "weight_type": rows.weight_type,
        } | evidence.figures(chain(predictions, trial.rivals(verbose) if compare else ()))
    return CalibrationReport({"verdict": verdict(figures, evidence.count_events())} | figures, rows)

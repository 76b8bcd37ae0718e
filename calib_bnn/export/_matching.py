"""Which of a model's outputs, and which of its columns, a calibrator was fitted on."""

from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core.fitted import Fitted
from calib_bnn._inputs.arrays import Floats, preview
from calib_bnn._inputs.scores import OVERSHOOT, UNDERSHOOT, sums_to
from calib_bnn.export._graphs import attributes
from calib_bnn.export._portable import layout_of
from calib_bnn.export._upstream import Output, as_text
from calib_bnn.meta import DenseCalibrator, MultilabelCalibrator

_REFIT = "Fit the calibrator on what this output gives"
_RAW = "options={'raw_scores': True} in skl2onnx"


class Objection(NamedTuple):
    reason: str
    # Whether it rules the output out. Otherwise the output may be the one that was meant.
    is_certain: bool = True
    # Whether naming the output settles it.
    is_doubt: bool = False


def _doubt(reason: str) -> Objection:
    return Objection(
        f"{reason} If it is right as it is, name it with upstream_output.", False, True
    )


class Match:
    """What a calibrator asks of the model before it."""

    def __init__(self, calibrator: Any) -> None:
        self.width, self.rank, self.axis, _ = layout_of(calibrator)
        inner = calibrator.calibrator_ if isinstance(calibrator, DenseCalibrator) else calibrator
        self.fitted, self.input_type = Fitted(inner), inner.input_type_
        is_top_k = self.input_type == "top_k"
        self.has_class_columns = not (
            is_top_k or self.fitted.covariates or isinstance(inner, MultilabelCalibrator)
        )

    def choose(self, outputs: list[Output], *, is_named: bool) -> Output:
        if self.fitted.covariates and not is_named:
            raise ValueError(
                "This calibrator takes covariates beside the scores. Leave out upstream and feed "
                "its file both, or name with upstream_output a tensor that has all the columns of "
                "the fit, in their order."
            )
        if not outputs:
            raise ValueError(
                f"{'upstream_output names' if is_named else 'upstream has'} no output of real "
                "numbers. Export the model with its logits or probabilities, or name their tensor "
                "with upstream_output."
            )
        judged = [(one, self._object_to_shape(one) or self._object_to_kind(one)) for one in outputs]
        possible = [(one, why) for one, why in judged if why is None or not why.is_certain]
        if len({one.tensor for one, _ in possible}) > 1:
            raise ValueError(
                f"upstream's outputs {', '.join(repr(one.name) for one, _ in possible)} could each "
                "hold the scores. Name the one that the calibrator was fitted on, as in "
                f"upstream_output={possible[0][0].name!r}."
            )
        for output, why in possible:
            if why is None or (why.is_doubt and is_named):
                return output
        reasons = (f"{one.name!r} {why.reason}" for one, why in possible or judged if why)
        raise ValueError(f"Cannot join upstream: its output {' Its output '.join(reasons)}")

    def width_of(self, output: Output) -> int | None:
        """None if the output has no shape of scores. A size that is not known may be right."""
        if (shape := output.shape) is None:
            return self.width
        if self.rank is not None:
            sizes = [shape[self.axis]] if len(shape) == self.rank else []
        else:
            sizes = [size for size in shape[1:] if size != 1] or [1]
        if len(sizes) != 1:
            return None
        return sizes[0] if isinstance(sizes[0], int) else self.width

    def _object_to_shape(self, output: Output) -> Objection | None:
        width = self.width_of(output)
        if width == self.width or (self.has_class_columns and (width, self.width) == (2, 1)):
            return None
        wanted: list[Any] = ["n"] + ["any"] * ((self.rank or 2) - 1)
        wanted[self.axis] = self.width
        given = ["n", *(output.shape or [])[1:]]
        remedy = ", with DenseCalibrator for scores at each position" * (len(given) > 2)
        return Objection(
            f"has shape ({', '.join(map(str, given))}), but the calibrator takes "
            f"({', '.join(map(str, wanted))}). {_REFIT}{remedy}."
        )

    def _rows(self, output: Output) -> Floats:
        width = self.width_of(output) or 1
        tables = [np.moveaxis(one, self.axis, -1) if self.rank else one for one in output.batches]
        rows = np.concatenate([np.empty((0, width)), *(one.reshape(-1, width) for one in tables)])
        rows = rows[:, self.fitted.columns.scores] if self.fitted.covariates else rows
        # Made-up rows can overflow, or lie where the model has no answer.
        return rows[(rows < np.inf).all(axis=1)]

    def _object_to_kind(self, output: Output) -> Objection | None:
        rows, reader = self._rows(output), self.fitted.reader
        if _is_reversed_margin(output):
            return Objection(
                "is a two-class SVC's, whose second column is minus decision_function. Export it "
                f"with {_RAW}."
            )
        if not len(rows) and output.kind is None:
            objection: Objection | None = _doubt(
                "may or may not be of the kind that the calibrator was fitted on "
                f"({self.input_type}): onnxruntime could not run the model on made-up rows."
            )
        elif reader.input_type == "probabilities" and not reader.is_logarithm:
            objection = self._as_probabilities(output, rows)
        else:
            objection = self._as_logits(output, rows)
        if (objection is None or objection.is_doubt) and self.width_of(output) != self.width:
            return self._object_to_second_column(output, rows) or objection
        return objection

    def _as_probabilities(self, output: Output, rows: Floats) -> Objection | None:
        certainty = self.fitted.reader.certainty
        wanted = "probabilities" if certainty == 1 else "percentages"
        seen = output.kind or "logits"
        fault = f"but the calibrator was fitted on {wanted}. {_REFIT}, or make it give {wanted}."
        if not _within(rows, certainty) or output.kind == "log-probabilities":
            return Objection(f"gives {seen}, {fault}")
        if certainty != 1 and _within(rows, 1) and (len(rows) or seen == "probabilities"):
            return Objection(f"gives probabilities, {fault}")
        if output.kind == "logits" and not _are_shares(rows, certainty):
            return _doubt(f"seems to give logits, {fault}")
        return None

    def _as_logits(self, output: Output, rows: Floats) -> Objection | None:
        low, high = self.fitted.reader.fitted_range
        fault = f"but the calibrator was fitted on {self.input_type}"
        # Probabilities can have been declared as logits.
        if not (-UNDERSHOOT <= low <= high <= 1 + OVERSHOOT) or self.input_type != "logits":
            fault_and_remedy = (
                f"probabilities, {fault}. Export the model without its last softmax or sigmoid "
                f"({_RAW}), or fit the calibrator on its probabilities."
            )
            if output.kind == "probabilities" or _are_shares(rows, 1):
                return Objection(f"gives {fault_and_remedy}")
            if output.kind is None and _within(rows, 1):
                return _doubt(f"seems to give {fault_and_remedy}")
        are_logarithms = np.all(rows <= OVERSHOOT) and _are_shares(np.exp(rows), 1)
        if (output.kind == "log-probabilities" or are_logarithms) and OVERSHOOT < high < np.inf:
            return Objection(f"gives log-probabilities, {fault} of up to {high:.3g}. {_REFIT}.")
        is_positive = rows.max() > OVERSHOOT if len(rows) else output.kind == "logits"
        if is_positive and self.input_type != "logits":
            return Objection(f"gives values above 0, {fault}. {_REFIT}.")
        if is_positive and high <= OVERSHOOT and self.width > 1 and self.has_class_columns:
            return _doubt(f"gives values above 0, {fault} that were never above 0. {_REFIT}.")
        return None

    def _object_to_second_column(self, output: Output, rows: Floats) -> Objection | None:
        """A lone score is a class's column, where the other column follows from it."""
        reader = self.fitted.reader
        is_classifier = output.source is not None and output.source.op_type.endswith("Classifier")
        are_opposite = np.allclose(rows[:, 0], -rows[:, 1]) if len(rows) else is_classifier
        seen = "has two columns, but the calibrator was fitted on one"
        remedy = "Fit it on both, or make the model give that one score."
        if reader.input_type == "logits" and not are_opposite:
            reason = f"{seen}, which could have been either or their difference. {remedy}"
            return Objection(reason, is_certain=False)
        if self._falls():
            return _doubt(
                f"{seen}, which fell as its class grew likelier, and so may have been the other "
                f"class's. {remedy}"
            )
        return None

    def _falls(self) -> bool:
        ends = np.array(self.fitted.reader.fitted_range)
        if ends[1] == np.inf:  # Older files hold no range.
            return self.fitted.reader.slope < 0
        column = 1 if self.fitted.reader.column_order is None else 0
        low, high = self.fitted.predict_on_host(ends[:, None])[:, column]
        return bool(high < low)

    def columns(self, output: Output, labels: list[str] | None) -> list[int]:
        """The output's columns that the calibrator takes, in its order."""
        width = self.width_of(output) or self.width
        if not self.has_class_columns:
            return list(range(width))
        order = self._order(labels)
        if order is None and width > self.width and self.fitted.reader.column_order is not None:
            raise ValueError(
                f"The calibrator takes the score of {self.fitted.column_classes.tolist()[1]!r} "
                f"alone, and upstream does not say which column of {output.name!r} that is. Fit "
                "it on both columns."
            )
        order = order or list(range(max(width, 2)))
        if width == 1 and order != [0, 1]:
            raise ValueError(
                f"upstream's one score is that of its second class, but the calibrator takes that "
                f"of {self.fitted.column_classes.tolist()[1]!r}. {_REFIT}."
            )
        return [0] if width == 1 else order[-self.width :]

    def _order(self, labels: list[str] | None) -> list[int] | None:
        """Where the model has each of the calibrator's classes, if the two name them alike."""
        if labels is None:
            return None
        ours = list(map(as_text, self.fitted.column_classes))
        if sorted(ours) == sorted(labels):
            return [labels.index(label) for label in ours]
        # Labels that were encoded on one side stand for positions.
        if len(ours) == len(labels) and list(map(str, range(len(ours)))) in (ours, labels):
            return None
        raise ValueError(
            f"upstream's classes are {preview(np.array(labels))}, but the calibrator's are "
            f"{preview(np.array(ours))}. Fit it on this model's scores, with the labels that the "
            "model was trained on."
        )


def _within(rows: Floats, certainty: float) -> bool:
    return bool(np.all((rows >= -UNDERSHOOT) & (rows <= certainty * (1 + OVERSHOOT))))


def _are_shares(rows: Floats, total: float) -> bool:
    is_table = len(rows) > 0 and rows.shape[1] > 1
    return is_table and _within(rows, total) and bool(sums_to(total, rows).all())


def _is_reversed_margin(output: Output) -> bool:
    if output.source is None or output.source.op_type != "SVMClassifier":
        return False
    given = attributes(output.source)
    return len(given.get("vectors_per_class", ())) == 2 and not given.get("prob_a")

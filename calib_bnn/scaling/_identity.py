"""The calibrator that changes nothing."""

from typing import Any

from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from calib_bnn._core.estimator import CalibrationSet, Calibrator
from calib_bnn._inputs.scores import ScoreReader
from calib_bnn._inputs.types import Floats


class IdentityCalibrator(Calibrator):
    """Leave the scores alone: the softmax of logits, or the probabilities as given.

    It is the baseline in a search over calibrators.

    Parameters
    ----------
    smoothing : bool, default=False
        Mix the output with the uniform distribution by ``1 / (n + 1)``.
    input_type : {"auto", "logits", "probabilities"}, default="auto"
        How to read the scores; see :doc:`/inputs`.
    classes : array-like, optional
        The class of each score column, where ``y`` lacks some.

    Examples
    --------
    >>> from calib_bnn import IdentityCalibrator
    >>> IdentityCalibrator().fit([0.2, 0.9], ["no", "yes"]).predict_proba([0.25])
    array([[0.75, 0.25]])
    """

    def __init__(
        self, *, smoothing: bool = False, input_type: str = "auto", classes: ArrayLike | None = None
    ) -> None:
        self.smoothing = smoothing
        self.input_type = input_type
        self.classes = classes

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        # A learned floor would change the zeros.
        learned = super()._learn_reader(scores)
        return ScoreReader(learned.input_type, learned.certainty)

    def _fit(self, data: CalibrationSet) -> None:
        """There is nothing to learn beyond how to read the scores."""

    def _calibrate(self, logits: Floats) -> Floats:
        return softmax(logits, axis=1)

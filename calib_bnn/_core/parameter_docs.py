"""The docstring entries that several estimators have in common."""

from inspect import cleandoc
from typing import TypeVar

_Documented = TypeVar("_Documented")

# An entry may name those after it.
_ENTRIES = {
    "penalty": """
        penalty : {"l2", "l1", "elasticnet", "l0", "odir", None}, default="l2"
            How the map is shrunk towards temperature scaling; see :doc:`/classical`.
        """,
    "penalised": """
        alpha : "auto", float or dict, default="auto"
            The strength of the penalty on the mean log loss: one number, or one for each key of
            ``alpha_``. ``"auto"`` takes each from the data, with no cross-validation.
        l1_ratio : float, default=0.5
            The share of L1 in ``penalty="elasticnet"``.
        posterior : {None, "laplace"}, default=None
            ``"laplace"`` fits a Gaussian posterior. ``predict_proba`` then averages over it, and
            ``sample_proba``, ``predict_interval`` and ``predict_uncertainty`` become available.
        max_iter : int, default=100
            The most Newton steps once the penalty is chosen.
        tol : "auto" or float, default="auto"
            Stop after a step that promises to lower the mean loss by less. ``"auto"`` is 1e-11,
            or looser for a large penalised map; see :doc:`/classical`.
        smoothing : bool, default=True
            Keep the map finite on separated rows, and mix the output with the uniform distribution
            by ``1 / (n + 1)``. ``False`` with ``penalty=None`` is the maximum-likelihood fit.
        {reading}
        random_state : int, RandomState or None, default=None
            Fixes the posterior draws. The fit itself is not random.
        """,
    "multiclass": """
        multiclass : {"ovr", "top_label"}, default="ovr"
            For more than two classes: a map for each class, or one for the winner's confidence.
        """,
    "binary_fitted": """
        temperature_ : float
            What the logits were divided by before they reached the maps; see :doc:`/classical`.
        alpha_ : dict of ndarray
            The strength used in each map for each penalised parameter.
        n_iter_ : int
            The most Newton steps that a map took.
        """,
    "fitted": """
        alpha_ : dict
            The strength used for each penalised group of parameters.
        solver_ : {"newton", "newton-cg"}
            Whether the Hessian was written out.
        n_iter_ : int
            The Newton steps taken, with those that chose the penalty.
        """,
    "parallel": """
        n_jobs : int, optional
            Fits to run at once, through joblib.
        verbose : bool, default=False
            Show a progress bar on standard error.
        """,
    "smoothing": """
        smoothing : bool, default=True
            Mix the output with the uniform distribution by ``1 / (n + 1)``.
        """,
    "reading": """
        input_type : str, default="auto"
            ``"logits"``, ``"probabilities"``, ``"percent"``, ``"log_probabilities"`` or
            ``"top_k"``; see :doc:`/inputs`.
        classes : array-like, optional
            The class of each score column, where ``y`` lacks some.
        {weight_type}
        """,
    "weight_type": """
        weight_type : {"auto", "counts", "sampling"}, default="auto"
            Whether a weight counts independent observations, or a row is one observation whatever
            its weight. ``weight_type_`` is what ``"auto"`` found; see :doc:`/weights`.
        """,
    "groups": """
        groups : array-like of shape (n,), optional
            Equal for related rows, such as the visits of one patient. They share a fold, and count
            only for as much as they tell; see :doc:`/weights`.
        """,
    "device": """
        device : str, default="auto"
            Where JAX runs, as in :class:`~calib_bnn.BNNCalibrator`.
        """,
    "draws_seed": """
        random_state : int, RandomState or None, default=None
            Fixes the posterior draws. ``predict_proba`` does not depend on it.
        """,
    "rows": """
        X : array-like of shape (n, K), or (n,) for two classes
            Logits, margins or probabilities. A single column is the score of ``classes_[1]``.
        y : array-like of shape (n,)
            The true labels, of any type.
        sample_weight : array-like of shape (n,), optional
            2 repeats a row and 0 removes it. See ``weight_type``.
        """,
}


def with_shared_docs(documented: _Documented) -> _Documented:
    """Fill the docstring's ``{name}`` lines."""
    if documented.__doc__:  # Python's -OO option strips docstrings.
        text = cleandoc(documented.__doc__)
        for name, entry in _ENTRIES.items():
            text = text.replace(f"{{{name}}}", cleandoc(entry))
        documented.__doc__ = text
    return documented

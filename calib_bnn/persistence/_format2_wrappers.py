"""Formats 1 and 2, in whose pickles the classifier's wrappers hold private attributes."""

from calib_bnn._records.state import State, is_ours

# For each class: the old name of an attribute, today's, and the value where a pickle has neither.
_MULTILABEL = "_is_multilabel", "multilabel_", False
_RENAMED: dict[str, list[tuple[str, str, object]]] = {
    "ClassifierScores": [_MULTILABEL],
    "CalibratedClassifier": [
        _MULTILABEL,
        ("_fitted_covariates", "covariates_", ()),
        ("_methods", "response_methods_", None),
        ("_kernel_columns", "kernel_columns_", None),
    ],
}


def with_public_names(cls: type, state: State) -> State:
    state = dict(state)
    for base in filter(is_ours, cls.__mro__):
        for old, new, default in _RENAMED.get(base.__name__, []):
            value = state.pop(old, default)
            if "classes_" in state:  # It was fitted.
                state.setdefault(new, value)
    return state

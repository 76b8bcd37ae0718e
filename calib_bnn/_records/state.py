"""The road that an estimator's state takes into a file or a pickle, and back."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, dataclass_transform

from sklearn.base import BaseEstimator

from calib_bnn._version import __version__
from calib_bnn.exceptions import StorageError

State: TypeAlias = dict[str, Any]

_Class = TypeVar("_Class", bound=type)

FORMAT_VERSION = 3
# From each earlier format to the next. The rows are added by ``persistence``.
MIGRATIONS: dict[int, Callable[[type, State], State]] = {}
# All that a file or a pickle can name. Nothing is ever imported for one.
RECORDS: dict[tuple[str, int], type] = {}
ESTIMATORS: dict[str, type] = {}
# All of a calibrator's private state, by its keys in a file.
PRIVATE_STATE = {
    "reader": "_reader",
    "map": "_fitted_map",
    "factors": "_class_factors",
    "layout": "_layout",
    "digest": "_digest",
}


def is_ours(defined: Any) -> bool:
    return defined.__module__.startswith("calib_bnn.")


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise StorageError(
            f"has format version {version}, which is newer than this release reads (calib-bnn "
            f"{__version__}, format version {FORMAT_VERSION}). Upgrade to a newer release."
        )
    if version != FORMAT_VERSION and version not in MIGRATIONS:
        raise ValueError(f"there is no format version {version}")


def unknown(what: str, name: Any) -> StorageError:
    return StorageError(
        f"holds an unknown {what}, {name!r}. If a newer release saved it, install that release of "
        "calib-bnn or a later one. If the class is your own, import it first."
    )


def restore(name: Any, fields: State | None = None) -> Any:
    """A record from its key and fields, or a blank estimator from its class name."""
    cls: Any = (ESTIMATORS if fields is None else RECORDS).get(name)
    if cls is None:
        raise StorageError(f"The pickle {unknown('class', name)}")
    return cls.__new__(cls) if fields is None else cls(**fields)


# A pickle names this function, and no module of ours: any of them may move.
restore.__module__, restore.__qualname__ = "calib_bnn", "_restore"


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def with_parameters(cls: _Class) -> _Class:
    """Write the ``__init__`` that scikit-learn asks for, which stores the annotated attributes."""
    init: Any = dataclass(eq=False, repr=False, kw_only=True)(cls).__init__  # type: ignore[misc]
    # Help should list a class's own parameters before those that it inherits.
    signature, own = inspect.signature(init), {"self", *inspect.get_annotations(cls)}
    order = sorted(signature.parameters.values(), key=lambda p: (p.kind, p.name not in own))
    init.__signature__ = signature.replace(parameters=order)
    return cls


def with_default_calibrator(owner: Any, params: State, default: type) -> State:
    """The arguments of ``set_params``, where ``calibrator__name`` may meet a calibrator of None."""
    is_nested = any(name.startswith("calibrator__") for name in params)
    if is_nested and params.get("calibrator", owner.calibrator) is None:
        return params | {"calibrator": default()}
    return params


class Versioned(BaseEstimator):
    """An estimator whose state carries a format version, and is migrated when it is opened."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Other people's calibrators can be saved if they bring a fit, and so a map, of their own.
        is_free = not is_ours(ESTIMATORS.get(cls.__name__, object))
        if is_free and (is_ours(cls) or "_fit" in vars(cls)):
            ESTIMATORS[cls.__name__] = cls

    def __reduce_ex__(self, protocol: Any) -> Any:
        if is_ours(type(self)):
            return restore, (type(self).__name__,), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> State:
        return vars(self) | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)
        try:
            check_format_version(version)
        except StorageError as error:
            raise StorageError(f"The pickle {error}") from None
        for earlier in range(version, FORMAT_VERSION):
            state = MIGRATIONS[earlier](type(self), state)
        self.__dict__.update(state)

    def _forget_fit(self) -> None:
        for name in list(vars(self)):
            if (name.endswith("_") and name[0] != "_") or name in PRIVATE_STATE.values():
                delattr(self, name)

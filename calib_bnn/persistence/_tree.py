"""A calibrator as a tree of JSON values beside a list of arrays, and back.

``null``, booleans, integers, finite floats, strings and lists stand for themselves. Anything else
is an object whose ``type`` says what it is.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from calib_bnn._core import Record
from calib_bnn._records.state import FORMAT_VERSION, PRIVATE_STATE, RECORDS, unknown
from calib_bnn.exceptions import StorageError
from calib_bnn.metrics import ece_scorer, get_scorer, get_scorer_names
from calib_bnn.persistence import _catalogue
from calib_bnn.persistence._format1 import OLD_RECORDS

_Known = TypeVar("_Known")


class Encoder:
    """Turns values into JSON, and gathers their arrays in ``arrays``."""

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._calibrators = set(_catalogue.savable_classes().values())
        self._indices: dict[Any, int] = {}

    def encode(self, value: Any, where: str) -> Any:
        """``where`` is the path to the value, for an error message."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is float:
            return {"type": "float", "value": repr(value)}
        if kind is list:
            return self._items(value, where)
        if kind is tuple:
            return {"type": "tuple", "items": self._items(value, where)}
        if kind is range:
            return {"type": "range", "items": [value.start, value.stop, value.step]}
        if kind is dict:
            keys, values = self._items(value, where), self._items(value.values(), where)
            return {"type": "dict", "keys": keys, "values": values}
        if isinstance(value, np.generic):
            return {"type": "scalar", "array": self._array(np.asarray(value), where)}
        if kind is np.random.RandomState and value.get_state(False)["bit_generator"] == "MT19937":
            return {"type": "random_state", "state": self.encode(value.get_state(), where)}
        if isinstance(value, Record) and value.key:
            node = {"type": "record", "name": value.key[0], "version": value.key[1]}
            return node | {"fields": self._fields(vars(value), where)}
        if kind in _catalogue.SPLITTERS.values():
            return self._instance("splitter", kind, _catalogue.splitter_parameters(value), where)
        if kind in self._calibrators:
            return self._calibrator(value, where)
        if kind is FrozenEstimator:
            return {"type": "frozen", "estimator": self.encode(value.estimator, where)}
        if hasattr(value, "__array__") and not np.ma.is_masked(value):
            return self._array(np.asarray(value), where)
        if kind is type(ece_scorer):
            options = self.encode((fields := value.fields())["options"], where)
            return {"type": "scorer", "name": fields["name"], "options": options}
        if callable(value) and (name := _catalogue.sklearn_scorer_name(value)):
            return {"type": "sklearn_scorer", "name": name}
        raise _refusal(value, where)

    def _items(self, values: Any, where: str) -> list[Any]:
        return [self.encode(value, f"{where}[{index}]") for index, value in enumerate(values)]

    def _fields(self, fields: Mapping[str, Any], where: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{where}.{name}") for name, value in fields.items()}

    def _array(self, array: NDArray[Any], where: str) -> dict[str, Any]:
        if array.dtype.hasobject or array.dtype.kind == "T":
            items = self._items(array.ravel().tolist(), where)
            return {"type": "objects", "shape": list(array.shape), "items": items}
        # A map often repeats a public attribute.
        content = array.dtype, array.shape, array.strides, hashlib.sha256(array.tobytes()).digest()
        if (index := self._indices.setdefault(content, len(self.arrays))) == len(self.arrays):
            self.arrays.append(array)
        return {"type": "array", "index": index}

    def _instance(
        self, tag: str, kind: type, arguments: Mapping[str, Any], where: str
    ) -> dict[str, Any]:
        return {"type": tag, "class": kind.__name__, "arguments": self._fields(arguments, where)}

    def _calibrator(self, calibrator: BaseEstimator, where: str) -> dict[str, Any]:
        parameters = calibrator.get_params(deep=False)
        node = self._instance("calibrator", type(calibrator), parameters, where)
        state = {name: value for name, value in vars(calibrator).items() if name not in parameters}
        public = {name: value for name, value in state.items() if not name.startswith("_")}
        maps = {key: state[name] for key, name in PRIVATE_STATE.items() if name in state}
        return node | {"attributes": self._fields(public, where)} | self._fields(maps, where)


def _refusal(value: Any, where: str) -> StorageError:
    name = type(value).__name__
    if isinstance(value, BaseEstimator) or hasattr(value, "predict"):
        return StorageError(
            f"Cannot save {where}: {name} is not one of calib_bnn's own calibrators, and a file "
            "that runs no code cannot hold your classifier or subclass. Save a calibrator that was "
            "fitted on the classifier's scores, and store the classifier with its own tools; or "
            "use joblib.dump for the whole object, if you trust where it will be read."
        )
    return StorageError(
        f"Cannot save {where}: an object of type {name} is not plain data, and a saved file holds "
        "no code. If it is a parameter that only fit uses, such as a scorer of your own, replace "
        "it with set_params before saving: the fitted map stays as it is."
    )


class Decoder:
    """The inverse of :class:`Encoder`. A malformed tree raises whatever it runs into."""

    def __init__(self, arrays: Sequence[NDArray[Any]], version: int = FORMAT_VERSION) -> None:
        self._arrays, self._version = arrays, version
        self._calibrators = _catalogue.savable_classes()

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "tuple":
                return tuple(self.decode(node["items"]))
            case "range":
                return range(*node["items"])
            case "dict":
                keys, values = self.decode(node["keys"]), self.decode(node["values"])
                return dict(zip(keys, values, strict=True))
            case "array":
                return self._arrays[node["index"]].copy(order="K")
            case "scalar":
                return self.decode(node["array"])[()]
            case "objects":
                return np.fromiter(self.decode(node["items"]), object).reshape(node["shape"])
            case "random_state":
                return _random_state(self.decode(node["state"]))
            case "scorer":
                name = _look_up("scorer", node["name"], {name: name for name in get_scorer_names()})
                return get_scorer(name, **self.decode(node["options"]))
            case "sklearn_scorer":
                return _look_up("scorer", node["name"], _catalogue.sklearn_scorers())
            case "record" if self._version == 1:
                return self._instance(node, OLD_RECORDS)
            case "record":
                cls = _look_up("record", (node["name"], node["version"]), RECORDS)
                return self._build(cls, node["fields"])
            case "frozen":
                return FrozenEstimator(self.decode(node["estimator"]))
            case "splitter":
                return self._instance(node, _catalogue.SPLITTERS)
            case "calibrator":
                return self._calibrator(node)
        raise unknown("kind of value", node["type"])

    def _instance(self, node: dict[str, Any], classes: Mapping[str, type]) -> Any:
        return self._build(_look_up(node["type"], node["class"], classes), node["arguments"])

    def _build(self, cls: type, arguments: dict[str, Any]) -> Any:
        if novel := arguments.keys() - _catalogue.parameter_names(cls):
            raise unknown(f"argument of {cls.__name__}", min(novel))
        return cls(**{name: self.decode(value) for name, value in arguments.items()})

    def _calibrator(self, node: dict[str, Any]) -> BaseEstimator:
        calibrator = self._instance(node, self._calibrators)
        saved = node["state" if self._version == 1 else "attributes"]
        for name in saved:
            # State must not take the place of a method.
            if name.startswith("__") or callable(getattr(type(calibrator), name, None)):
                raise unknown(f"attribute of {node['class']}", name)
        saved = saved | {name: node[key] for key, name in PRIVATE_STATE.items() if key in node}
        state = {name: self.decode(value) for name, value in saved.items()}
        # As in a pickle, a migration sees the parameters too.
        given = {name: getattr(calibrator, name) for name in node["arguments"]}
        calibrator.__setstate__(given | state | {"_format_version": self._version})
        return calibrator


def _random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    # NumPy trusts the position in the key, and would read memory beyond it.
    if not (isinstance(state, tuple) and 0 <= state[2] <= len(state[1]) == 624):
        raise ValueError("a random state is malformed")
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _look_up(what: str, name: Any, known: Mapping[Any, _Known]) -> _Known:
    if name not in known:
        raise unknown(what, name)
    return known[name]

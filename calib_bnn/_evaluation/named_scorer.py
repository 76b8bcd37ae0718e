"""What the scorers of classifiers and of regressors share."""

from typing import Any, ClassVar, Self

from sklearn.utils.metadata_routing import MetadataRequest

from calib_bnn._records.state import RECORDS, restore


class NamedScorer:
    """A metric's name and options. A pickle holds it as a record, so its class may move."""

    key: ClassVar[tuple[str, int] | None]

    def __init_subclass__(cls, record: str | None = None) -> None:
        cls.key = None if record is None else (record, 1)
        if cls.key:
            RECORDS[cls.key] = cls

    def __init__(
        self, name: str, options: dict[str, Any], weight_request: bool | str | None = True
    ) -> None:
        # Pickles of formats 1 and 2 hold these three attributes.
        self._name, self._options, self._weight_request = name, options, weight_request

    def fields(self) -> dict[str, Any]:
        return {
            "name": self._name,
            "options": self._options,
            "weight_request": self._weight_request,
        }

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (restore, (self.key, self.fields())) if self.key else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options.items())
        return f"get_scorer({self._name!r}{options})"

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing, decline the weights (False) or take them by another name."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request: Any = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        # With routing off, a weighted search calls this on every scorer of a dict.
        return True

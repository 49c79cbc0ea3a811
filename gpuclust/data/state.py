"""Fitted-state records: each estimator declares in one dataclass what a fit leaves on it.

A model file holds the record's fields, so the attributes behind them can be renamed freely. To add a field,
give it a `default`, which files from before it then get, and list it in tests/persist/format_2.json.
"""

from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Self, TypeVar

from gpuclust.backend.protocol import Array

Model = TypeVar("Model")


def attribute(name: str, *, of_fit: bool = False, keeps_none: bool = False, default: Any = MISSING) -> Any:
    """A field that holds the estimator's attribute `name`, or None if the estimator lacks it.

    A field `of_fit` describes the fitted rows, and new rows have no use for it. With `keeps_none`, None is a
    value of the attribute, and not its absence.
    """
    return field(default=default, metadata={"attribute": name, "of_fit": of_fit, "keeps_none": keeps_none})


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedState:
    """What every fit records. A field that predicting does not need may be None, as users can delete it."""

    n_features: int | None = attribute("n_features_in_")
    feature_names: Array | None = attribute("feature_names_in_")

    @classmethod
    def attributes(cls) -> dict[str, str]:
        """By field, the attribute that it holds."""
        return {each.name: each.metadata["attribute"] for each in fields(cls)}

    @classmethod
    def of(cls, estimator: Any) -> Self:
        """The estimator's state as it is now, with any edits. Arrays are shared, and stay where they are."""
        return cls(**{name: vars(estimator).get(held) for name, held in cls.attributes().items()})

    def restore(self, estimator: Any) -> None:
        """Give the estimator this state, in the place of any that it has."""
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.metadata["keeps_none"]:
                setattr(estimator, each.metadata["attribute"], value)
            else:
                vars(estimator).pop(each.metadata["attribute"], None)

    def for_new_rows(self) -> Self:
        """This state without what only describes the fitted rows."""
        dropped: dict[str, Any] = {each.name: None for each in fields(self) if each.metadata["of_fit"]}
        return replace(self, **dropped)


def for_new_rows(estimator: Model) -> Model:
    """A shallow copy of a fitted estimator, with only what it needs to predict."""
    twin: Any = object.__new__(type(estimator))  # copy.copy would bring every array to the host
    vars(twin).update(vars(estimator))
    twin._record.of(estimator).for_new_rows().restore(twin)
    return twin

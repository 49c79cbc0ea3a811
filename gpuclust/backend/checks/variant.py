"""The macros of a kernel file, as the values that a check builds its case from."""

from collections.abc import Mapping
from typing import NamedTuple


class Variant(NamedTuple):
    """One instance of a kernel file, as its check sees it."""

    single: bool  # whether the kernel's rows, sums or results are float32
    formula: str  # a member of `Formula` or `PairFormula`
    macros: Mapping[str, str]

    @classmethod
    def of(cls, macros: Mapping[str, str]) -> "Variant":
        return cls(
            single="double" not in macros.values(), formula=macros.get("FORMULA", "SQUARES"), macros=macros
        )

    @property
    def dtype(self) -> str:
        return "float32" if self.single else "float64"

"""What reading has learnt about a file, besides its values."""

from dataclasses import dataclass, field

from gpuclust.io.cell_errors import FileCellError


@dataclass
class Findings:
    notes: list[str] = field(default_factory=list)
    # By column, its first bad cell. It is raised only if the column is used.
    cell_errors: dict[str, FileCellError] = field(default_factory=dict)
    missing_words: set[str] = field(default_factory=set)  # those that numeric columns use
    missing_text: set[str] = field(default_factory=set)  # those that are missing in every text column

    def refuse_cell(self, row: int, name: str, cause: str) -> None:
        self.cell_errors.setdefault(name, FileCellError(row, name, cause))

    def require_sound(self, name: str) -> None:
        if name in self.cell_errors:
            raise self.cell_errors[name]

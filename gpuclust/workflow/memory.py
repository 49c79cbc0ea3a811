"""How a run shares its memory. This decides where rows are kept, and never what is computed from them."""

from typing import NamedTuple, Self

from gpuclust import parameters
from gpuclust.host.memory import available_bytes


class MemoryBudget(NamedTuple):
    room: int  # in bytes
    limited: bool  # whether --memory-limit sets the room

    @classmethod
    def of(cls, memory_limit: str | None) -> Self:
        limit = parameters.byte_count("--memory-limit", memory_limit)
        free = available_bytes()
        return cls(room=min(limit or free, free), limited=limit is not None and limit <= free)

    @property
    def for_values(self) -> int:
        """What the file's values may take."""
        return self.room // 4

    @property
    def for_prepared_rows(self) -> int:
        """What the estimator's input may take. The rest is for its work."""
        return self.room // 2

    def __str__(self) -> str:
        return f"--memory-limit is {_shown(self.room)}" if self.limited else f"{_shown(self.room)} is free"

    def require(self, name: str, n_bytes: int, obstacle: tuple[str, str]) -> None:
        """Refuse an option that needs all rows of file `name` at once, if not even one copy of them fits."""
        option, instead = obstacle
        if n_bytes > self.room:
            more = "raise --memory-limit" if self.limited else "use a machine with more memory"
            raise MemoryError(
                f"{name} takes at least {_shown(n_bytes)} of memory, and {self}. "
                f"{option} needs all rows at once. {instead}, or {more}."
            )


def _shown(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"

"""Where an estimator works, and in how much memory."""

from typing import Any, NamedTuple

from gpuclust import parameters
from gpuclust.backend.budget import NOT_WORTH_ASKING
from gpuclust.backend.protocol import Backend


class Placement(NamedTuple):
    """An estimator's parameters that say where work is done."""

    device: str
    n_jobs: int | None
    memory_limit: int | None

    @classmethod
    def of(cls, estimator: Any) -> "Placement":
        limit = parameters.byte_count("memory_limit", estimator.memory_limit)
        return cls(device=estimator.device, n_jobs=estimator.n_jobs, memory_limit=limit)

    def budget(self, backend: Backend) -> int:
        """The bytes that work may take. Some of what is free is left for others and for the pool's waste."""
        free = backend.free_bytes() * 7 // 8
        return free if self.memory_limit is None else min(self.memory_limit, free)

    def allows(self, backend: Backend, needed: int) -> bool:
        return (self.memory_limit is None and needed < NOT_WORTH_ASKING) or needed <= self.budget(backend)

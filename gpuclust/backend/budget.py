"""The memory budget."""

from gpuclust.backend.protocol import Backend

_NOT_WORTH_ASKING = 1 << 24


def how_many_fit(backend: Backend, wanted: int, each: int) -> int:
    """How many pieces of `each` bytes to hold at once: at least one, leaving most memory free."""
    if wanted == 1 or wanted * each < _NOT_WORTH_ASKING:
        return wanted
    return max(1, min(wanted, backend.free_bytes() // 4 // each))


def require(backend: Backend, needed: int, what: str, instead: str) -> None:
    """Refuse `what` before it starts, unless `needed` bytes are free."""
    if needed >= _NOT_WORTH_ASKING and needed > (free := backend.free_bytes()):
        raise MemoryError(
            f"{what} needs {needed:,} bytes on {backend.name}, and {free:,} are free. {instead}"
        )

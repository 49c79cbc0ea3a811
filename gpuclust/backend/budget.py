"""The memory budget."""

from gpuclust.backend.protocol import Backend

NOT_WORTH_ASKING = 1 << 24  # bytes that are taken to fit without a look at free memory


class NoRoomError(MemoryError):
    """Work is refused before it starts. Unlike a failed allocation, smaller tiles would not help."""

    def __init__(self, shortage: str, instead: str, device: str) -> None:
        """Two sentences: what does not fit on `device`, and what the user can do about it."""
        super().__init__(shortage, instead, device)
        self.shortage = shortage
        self.instead = instead
        self.device = device

    def __str__(self) -> str:
        return f"{self.shortage} {self.instead}"


def how_many_fit(backend: Backend, wanted: int, each: int, limit: int | None = None) -> int:
    """How many pieces of `each` bytes to hold at once: at least one, leaving most memory free."""
    if limit is not None:
        wanted = max(1, min(wanted, limit // 4 // each))
    if wanted == 1 or wanted * each < NOT_WORTH_ASKING:
        return wanted
    return max(1, min(wanted, backend.free_bytes() // 4 // each))


def require(backend: Backend, needed: int, what: str, instead: str) -> None:
    """Refuse `what` before it starts, unless `needed` bytes are free."""
    if needed < NOT_WORTH_ASKING:
        return
    free = backend.free_bytes()
    if needed > free:
        shortage = f"{what} needs {needed:,} bytes on {backend.name}, and {free:,} are free."
        raise NoRoomError(shortage, instead, backend.name)

"""How much host memory new arrays may take."""

from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    """Available memory, within the container's limit, which the system's own figure ignores."""
    available = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    if limit.isdigit():
        held = psutil.Process().memory_info()
        available = min(available, int(limit) - (held.rss - held.shared))
    return int(max(available, 0))

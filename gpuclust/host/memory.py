"""How much host memory new arrays may take."""

import ctypes
import re
import sys
from pathlib import Path

_SYSTEM = Path("/proc/meminfo")
_PROCESS = Path("/proc/self/status")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def return_freed() -> None:
    """Give the system the freed memory that glibc would keep for itself."""
    if _TRIM:
        _TRIM(ctypes.c_size_t(0))


def available_bytes() -> int:
    """Available memory, within the container's limit, which the system's own figure ignores."""
    if not _SYSTEM.exists():
        import psutil

        return int(psutil.virtual_memory().available)
    available = _figure(_SYSTEM, "MemAvailable") or _figure(_SYSTEM, "MemFree")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    if limit.isdigit():
        available = min(available, int(limit) - (_figure(_PROCESS, "RssAnon") or _figure(_PROCESS, "VmRSS")))
    return max(available, 0)


def _figure(file: Path, name: str) -> int:
    """A line of one of Linux's memory reports in bytes, or 0 where a sandbox leaves it out."""
    found = re.search(rf"^{name}:\s*(\d+) kB", file.read_text(errors="replace"), re.MULTILINE)
    return 1024 * int(found[1]) if found else 0

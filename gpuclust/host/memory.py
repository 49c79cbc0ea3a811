"""How much host memory new arrays may take."""

import ctypes
import re
import sys
from pathlib import Path

from gpuclust.host import cgroups

_SYSTEM = Path("/proc/meminfo")
_PROCESS = Path("/proc/self")
_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def return_freed() -> None:
    """Give the system the freed memory that glibc would keep for itself."""
    if _TRIM:
        _TRIM(ctypes.c_size_t(0))


def available_bytes() -> int:
    """Available memory, within the limits of control groups, which the system's own figure ignores."""
    if not _SYSTEM.exists():
        import psutil

        return int(psutil.virtual_memory().available)
    available = _figure(_SYSTEM, "MemAvailable") or _figure(_SYSTEM, "MemFree")
    status = _PROCESS / "status"
    own = _figure(status, "RssAnon") or _figure(status, "VmRSS")
    return max(0, min([available, *cgroups.room_left(_PROCESS, own)]))


def _figure(file: Path, name: str) -> int:
    """A line of one of Linux's memory reports in bytes, or 0 where a sandbox leaves it out."""
    found = re.search(rf"^{name}:\s*(\d+) kB", file.read_text(errors="replace"), re.MULTILINE)
    return 1024 * int(found[1]) if found else 0

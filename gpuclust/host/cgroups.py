"""The memory that Linux's control groups leave this process, as set by containers, Slurm and systemd."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_NO_LIMIT = 2**62  # version 1 writes a number above this, and version 2 writes "max"


class _Layout(NamedTuple):
    """The names that one version of control groups uses."""

    limit: str
    usage: str
    reclaimable: tuple[str, ...]  # lines of memory.stat; shared memory and tmpfs are in none of them


_BY_FILE_SYSTEM = {
    "cgroup": _Layout(
        limit="memory.limit_in_bytes",
        usage="memory.usage_in_bytes",
        reclaimable=("total_active_file", "total_inactive_file"),
    ),
    "cgroup2": _Layout(
        limit="memory.max",
        usage="memory.current",
        reclaimable=("active_file", "inactive_file", "slab_reclaimable"),
    ),
}


class _Group(NamedTuple):
    """One control group that holds the process."""

    folder: Path
    layout: _Layout
    innermost: bool


def room_left(process: Path, own_bytes: int) -> Iterator[int]:
    """What is left in each group with a limit that holds `process`, which is a folder of /proc.

    `own_bytes` counts as a group's usage where a sandbox does not report it.
    """
    for folder, layout, innermost in _groups(process, _read(process / "cgroup")):
        limit = _number(folder / layout.limit, _NO_LIMIT)
        if limit >= _NO_LIMIT and not innermost:
            continue  # memory.stat is slow to read for a large group
        lines = re.findall(r"^(\w+) (\d+)$", _read(folder / "memory.stat"), re.MULTILINE)
        figures = {name: int(value) for name, value in lines}
        # Version 1 also tells of the limits of groups that a container cannot see.
        limit = min(limit, figures.get("hierarchical_memory_limit", _NO_LIMIT))
        if limit < _NO_LIMIT:
            usage = _number(folder / layout.usage, own_bytes) if figures else own_bytes
            yield limit - max(0, usage - sum(figures.get(name, 0) for name in layout.reclaimable))


@cache
def _groups(process: Path, memberships: str) -> list[_Group]:
    """The process's own groups and their ancestors, as far as they are mounted."""
    paths = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", memberships, re.MULTILINE):
        if not controllers:
            paths["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            paths["cgroup"] = PurePosixPath(path)
    groups = []
    mounts = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _read(process / "mountinfo"), re.M
    )
    for root, mount_point, kind, options in mounts:
        if kind not in paths or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        # A container may see its own group as the root, under a path that only the host knows.
        top = _unescaped(root)
        inner = paths[kind].relative_to(top) if paths[kind].is_relative_to(top) else PurePosixPath()
        groups += [
            _Group(Path(_unescaped(mount_point), each), _BY_FILE_SYSTEM[kind], innermost=each == inner)
            for each in (inner, *inner.parents)
        ]
    return groups


def _unescaped(field: str) -> str:
    """A path of mountinfo, which writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _number(file: Path, otherwise: int) -> int:
    """The whole number in a file, or `otherwise` if it holds none."""
    text = _read(file).strip()
    return int(text) if text.isdigit() else otherwise


def _read(file: Path) -> str:
    """A file's text, which is empty if it cannot be read."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""

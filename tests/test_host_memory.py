"""The host's budget, under made-up reports of Linux."""

import pytest

from gpuclust.host import memory

GIB = 2**30
NO_LIMIT = {1: 2**63 - 4096, 2: "max"}


@pytest.fixture
def linux(tmp_path, monkeypatch):
    """A machine with 64 GiB available, and a process of 1 GiB. Gives the GiB that new arrays may take."""
    top = tmp_path / "control groups"
    (tmp_path / "meminfo").write_text(f"MemAvailable: {64 * 2**20} kB\n")
    (tmp_path / "status").write_text(f"RssAnon: {2**20} kB\n")
    monkeypatch.setattr(memory, "_SYSTEM", tmp_path / "meminfo")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)

    def available(version, path, groups, mounted="/", hidden_limit=None, reports=True):
        """`groups` maps a folder to its limit, usage and page cache."""
        point = str(top).replace(" ", r"\040")
        kind = "cgroup cgroup rw,memory" if version == 1 else "cgroup2 cgroup2 rw"
        (tmp_path / "mountinfo").write_text(f"30 25 0:26 {mounted} {point} rw shared:4 - {kind}\n")
        (tmp_path / "cgroup").write_text(
            f"5:cpu:/\n4:memory:{path}\n0::/\n" if version == 1 else f"0::{path}\n"
        )
        names = ("limit_in_bytes", "usage_in_bytes") if version == 1 else ("max", "current")
        prefix = "total_" if version == 1 else ""
        for folder, (limit, usage, cached) in groups.items():
            (top / folder).mkdir(parents=True, exist_ok=True)
            (top / folder / f"memory.{names[0]}").write_text(
                f"{limit * GIB if limit else NO_LIMIT[version]}\n"
            )
            (top / folder / f"memory.{names[1]}").write_text(f"{usage * GIB}\n")
            stat = {f"{prefix}{name}_file": cached * GIB // 2 for name in ("active", "inactive")}
            stat["shmem"] = GIB
            if hidden_limit:
                stat["hierarchical_memory_limit"] = hidden_limit * GIB
            if reports:
                (top / folder / "memory.stat").write_text("".join(f"{k} {v}\n" for k, v in stat.items()))
        return memory.available_bytes() / GIB

    return available


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({}, 64),
        ({"job/step": (None, 3, 0), "job": (None, 9, 0)}, 64),
        ({"job/step": (100, 3, 0)}, 64),
        ({"job/step": (8, 3, 0)}, 5),  # other processes hold two of the three
        ({"job/step": (8, 8, 6)}, 6),
        ({"job/step": (None, 1, 0), "job": (8, 5, 1)}, 4),
        ({"job/step": (8, 1, 0), "job": (16, 14, 0), "": (32, 14, 0)}, 2),
        ({"job/step": (8, 9, 0)}, 0),
        ({"job/other": (2, 1, 0)}, 64),
    ],
)
def test_the_tightest_group_sets_the_budget_and_page_cache_is_free(linux, version, groups, expected):
    assert linux(version, "/job/step", groups) == expected


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("path", "mounted"), [("/", "/"), ("/docker/abc", "/docker/abc"), ("/docker/abc", "/")]
)
def test_a_container_sees_its_group_as_the_root(linux, version, path, mounted):
    assert linux(version, path, {"": (8, 3, 1)}, mounted) == 6


def test_a_limit_above_the_container_counts(linux):
    assert linux(1, "/task/abc", {"": (None, 3, 0)}, "/task/abc", hidden_limit=4) == 1


def test_a_sandbox_that_reports_no_page_cache_counts_the_process_alone(linux):
    assert linux(1, "/", {"": (8, 8, 0)}, reports=False) == 7

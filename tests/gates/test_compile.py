"""Gate 1: NVRTC compiles every instance."""

import pytest

from gpuclust.backend.cuda import source
from tests.gates.nvrtc import compile_report

pytestmark = pytest.mark.emulator
NEEDS_SM_80 = {"kmeans/screen"}


def label(value):
    return "-".join(value.values()) if isinstance(value, dict) else None


@pytest.mark.parametrize(
    ("name", "options"), [(n, o) for n in source.names() for o in source.instances(n)], ids=label
)
def test_every_instance_compiles_for_sm_90_without_spills(name, options):
    report = compile_report(name, options, 90)
    assert report.keys() == source.signatures(source.text(name), options).keys()
    assert {
        kernel: use for kernel, use in report.items() if use["spilled"] or use["shared"] > 48 * 1024
    } == {}


@pytest.mark.parametrize("name", source.names())
def test_every_file_compiles_for_older_and_newer_cards(name):
    instances = source.instances(name)
    for turn, architecture in enumerate((80, 120) if name in NEEDS_SM_80 else (80, 120, 75)):
        assert compile_report(name, instances[-turn % len(instances)], architecture)

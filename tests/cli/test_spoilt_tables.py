"""By default, planted groups are found however the table is spoilt, and noise is not called clear."""

import pytest

pytest.importorskip("pyarrow")

from tests.cli.planted import outcome


def test_planted_groups_are_found(tmp_path):
    outcomes = [outcome(tmp_path, seed, has_groups=True) for seed in range(21)]
    assert len(wrong := [each.case for each in outcomes if not each.is_right]) <= 1, wrong


def test_tables_without_groups_are_not_clear(tmp_path):
    outcomes = [outcome(tmp_path, seed, has_groups=False) for seed in range(10)]
    assert [each.case for each in outcomes if each.is_clear] == []

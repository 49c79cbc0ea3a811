"""Models and checkpoints that gpuclust 0.2.0 wrote give what they gave then. See write_format_1.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gpuclust
from gpuclust.data.sources import checkpoint
from tests.persist import cases

FOLDER = Path(__file__).parent / "format_1"


def assert_as_released(found, case):
    with np.load(FOLDER / "expected.npz") as archive:
        expected = {Path(key).name: archive[key] for key in archive.files if key.startswith(f"{case}/")}
    assert expected
    for key, array in expected.items():
        assert (found[key].shape, found[key].dtype) == (array.shape, array.dtype), key
        if array.dtype.kind == "f":  # processors differ in the last bits
            tolerance = 1e-5 if array.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(found[key], array, rtol=tolerance, atol=tolerance, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], array, err_msg=key)


def in_both_formats(case, tmp_path):
    migrated = gpuclust.load(FOLDER / f"{case}.model")
    gpuclust.save(migrated, tmp_path / "again")
    return migrated, gpuclust.load(tmp_path / "again")


@pytest.mark.parametrize("name", cases.ESTIMATORS)
def test_an_estimator_behaves_as_it_did(name, tmp_path):
    for model in in_both_formats(f"estimators/{name}", tmp_path):
        assert_as_released(cases.observed(name, model), f"estimators/{name}")


@pytest.mark.parametrize("name", cases.COMMANDS)
def test_a_command_line_model_adds_the_columns_that_it_did(name, tmp_path):
    pytest.importorskip("pyarrow")
    for pipeline in in_both_formats(f"commands/{name}", tmp_path):
        assert_as_released(cases.added_columns(name, pipeline, FOLDER / "commands"), f"commands/{name}")


def test_what_a_user_added_to_an_estimator_is_kept(tmp_path):
    for model in in_both_formats("estimators/kmeans_edited", tmp_path):
        assert model.segments == ["a", "b", "c"]
    for model in in_both_formats("estimators/kmeans_named", tmp_path):
        assert list(model.transform(cases.INPUTS["named"](1)).columns) == ["kmeans0", "kmeans1", "kmeans2"]


@pytest.mark.parametrize("name", cases.CHECKPOINTS)
def test_a_checkpoint_resumes_to_the_uninterrupted_result(name, tmp_path, monkeypatch):
    writes = {"fresh": 0, "half": 0, "finished": 0}

    def counted(store):  # `due` stays 0, so every step is counted
        writes[store.path.parent.name] += 1

    monkeypatch.setattr(checkpoint._Store, "write", counted)
    fresh = cases.CHECKPOINTS[name](tmp_path / "fresh")
    for stage in ("half", "finished"):
        (tmp_path / stage).mkdir()
        shutil.copy(FOLDER / "checkpoints" / f"{name}_{stage}.npz", tmp_path / stage / "checkpoint.npz")
        resumed = cases.CHECKPOINTS[name](tmp_path / stage)
        # A k-means checkpoint from before its refinement ends with today's, and a later one as it did then.
        if "kmeans" not in name or not np.allclose(resumed, fresh, rtol=1e-9, atol=1e-9):
            assert_as_released({"centres": resumed}, f"checkpoints/{name}")
    assert writes["finished"] < writes["half"] < writes["fresh"] - 1  # a fresh run also writes its settings

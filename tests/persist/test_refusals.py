"""Files that are not a model of this format, and things that cannot be saved."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gpuclust
from tests.persist.models import CENTRES

GOOD = Path(__file__).parent / "format_1" / "kmeans.model"


def edited(path, change):
    with zipfile.ZipFile(GOOD) as old, zipfile.ZipFile(path, "w") as new:
        index = json.loads(old.read("model.json"))
        change(index)
        for name in old.namelist():
            new.writestr(name, json.dumps(index) if name == "model.json" else old.read(name))
    return path


def test_a_truncated_file_is_refused(tmp_path):
    data = GOOD.read_bytes()
    for length in range(0, len(data), 61):
        (tmp_path / "m").write_bytes(data[:length])
        with pytest.raises(ValueError, match="not a gpuclust model, or is damaged"):
            gpuclust.load(tmp_path / "m")


def test_a_changed_byte_is_refused_or_changes_nothing(tmp_path):
    data, good, refused = GOOD.read_bytes(), gpuclust.load(GOOD), 0
    for at in range(0, len(data), 5):
        (tmp_path / "m").write_bytes(data[:at] + bytes([data[at] ^ 0x11]) + data[at + 1 :])
        try:
            loaded = gpuclust.load(tmp_path / "m")
        except ValueError:
            refused += 1
        else:
            np.testing.assert_equal(vars(loaded), vars(good))
    assert refused > len(data) // 10


def test_foreign_files_are_refused(tmp_path):
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(gpuclust.KMeans()))
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    np.savez(tmp_path / "a.npz", CENTRES)
    edited(tmp_path / "other_class", lambda index: index.update(model={"object": ["SpectralClustering", {}]}))
    edited(tmp_path / "no_model", lambda index: index.update(model=[1, 2]))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a gpuclust model"):
            gpuclust.load(path)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    path = edited(tmp_path / "m", lambda index: index.update(gpuclust_format=3, written_by="9.0"))
    with pytest.raises(ValueError, match=r"format 3, from gpuclust 9\.0.*upgrade"):
        gpuclust.load(path)


@pytest.mark.parametrize(
    ("model", "message"),
    [(gpuclust.KMeans(init=lambda *_: CENTRES), r"model\.init is a function"), ("m", "model first")],
)
def test_a_failed_save_leaves_the_old_file(model, message, tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(TypeError, match=message):
        gpuclust.save(model, tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

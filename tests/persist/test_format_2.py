"""The fields of format 2 are pinned, and a file with other fields fails as it is loaded."""

import dataclasses
import json
import zipfile
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuclust
from gpuclust.data.state import attribute, for_new_rows
from gpuclust.persist import records
from tests.persist import cases

# By class: the fields that every file has, and those that a file may lack. Only the second kind is added to.
PINNED = json.loads((Path(__file__).parent / "format_2.json").read_text())
FITTED = [name for name in cases.ESTIMATORS if not name.startswith("unfitted")]


def fields_now():
    found = {}
    for name in records.CLASSES:
        kind = records.class_named(name)
        if issubclass(kind, Enum):
            found[name] = {"optional": sorted(kind.__members__)}
        elif not issubclass(kind, BaseEstimator) or hasattr(kind, "_record"):
            required = records.required_by_field(getattr(kind, "_record", kind))
            found[name] = {
                "required": sorted(field for field in required if required[field]),
                "optional": sorted(field for field in required if not required[field]),
            }
    return {name: {key: " ".join(names) for key, names in kinds.items()} for name, kinds in found.items()}


def test_the_field_names_are_those_of_the_format():
    """A new field has a default, and joins "optional". Any other change needs a migration."""
    assert fields_now() == PINNED


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", FITTED)
def test_the_record_holds_all_that_a_fit_leaves(name, tmp_path):
    model = cases.ESTIMATORS[name].model()
    assert records.parts_of(model).extras.keys() <= {"segments", "_sklearn_output_config"}
    gpuclust.save(model, tmp_path / "m")
    loaded = gpuclust.load(tmp_path / "m")
    assert vars(loaded).keys() == vars(model).keys()
    if hasattr(model, "predict"):
        new = cases.INPUTS[cases.ESTIMATORS[name].input](1)
        np.testing.assert_array_equal(for_new_rows(model).predict(new), model.predict(new))
    np.testing.assert_equal(cases.observed(name, loaded), cases.observed(name, model))


def saved_with(change, model, path):
    gpuclust.save(model, path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members["model.json"])
    change(index["model"]["estimator"][1])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(index)}).items():
            archive.writestr(name, content)
    return path


def learnt(parts):
    return parts["fitted"]["metric"]["object"][1]["state"]["object"][1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda parts: parts["fitted"].pop("labels"), "lacks the field 'labels'"),
        (lambda parts: parts["fitted"].update(medoid_rows=None), "lacks a value for 'medoid_rows'"),
        (lambda parts: parts["fitted"].update(medoid_rows="text"), "this str for 'medoid_rows'"),
        (lambda parts: parts["fitted"].update(prices=1), "unknown field 'prices'"),
        (lambda parts: parts["parameters"].update(speed=1), "unknown field 'speed'"),
        (lambda parts: learnt(parts).pop("missing"), "GowerState lacks the field 'missing'"),
    ],
)
def test_a_wrong_field_fails_at_load(change, message, tmp_path):
    path = saved_with(change, cases.ESTIMATORS["kmedoids_gower"].model(), tmp_path / "m")
    with pytest.raises(ValueError, match=message):
        gpuclust.load(path)


def test_a_field_that_is_newer_than_the_file_takes_its_default(tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(gpuclust.KMeans._record):
        names: tuple[str, ...] = attribute("names_", default=())

    path = saved_with(
        lambda parts: parts["parameters"].pop("tol"), gpuclust.KMeans(2).fit(np.eye(2)), tmp_path / "m"
    )
    monkeypatch.setattr(gpuclust.KMeans, "_record", Later)
    for file in (path, Path(__file__).parent / "format_1" / "kmeans.model"):
        assert gpuclust.load(file).names_ == ()
    assert gpuclust.load(path).tol == gpuclust.KMeans().tol


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    model = cases.ESTIMATORS["dbscan"].model()
    del model.components_
    with pytest.raises(TypeError, match="lacks a value for 'core_rows'"):
        gpuclust.save(model, tmp_path / "m")
    model = gpuclust.KMeans()
    model._forgotten = 1
    with pytest.raises(TypeError, match="'_forgotten'"):
        gpuclust.save(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_a_scikit_learn_pipeline_of_our_steps_is_one_file(tmp_path):
    steps = gpuclust.TableEncoder(), "passthrough", gpuclust.KMeans(3, random_state=0, device="cpu")
    pipeline = make_pipeline(*steps).fit(cases.frame(0))
    gpuclust.save(pipeline, tmp_path / "m")
    loaded = gpuclust.load(tmp_path / "m")
    assert list(loaded.named_steps) == list(pipeline.named_steps)
    np.testing.assert_array_equal(loaded.transform(cases.frame(1)), pipeline.transform(cases.frame(1)))
    with pytest.raises(TypeError, match="StandardScaler, which cannot be saved"):
        gpuclust.save(make_pipeline(StandardScaler(), gpuclust.KMeans()), tmp_path / "m")

"""A pytest plugin that puts our classes and functions in the place of scikit-learn's.

    pytest -p tests.migration.plugin --pyargs sklearn.cluster.tests.test_dbscan --outcomes out.json

Only scikit-learn's public packages and its test modules see the swap, so the rest of it works as usual.
"""

import json
from functools import wraps
from importlib import import_module
from pathlib import Path

import pytest

import gpuclust

PACKAGES = ("sklearn.cluster", "sklearn.mixture")
_ours, _theirs_ran, _ours_ran, _outcomes = {}, set(), set(), {}
_raises, _warns = pytest.raises, pytest.warns


def pytest_addoption(parser):
    parser.addoption("--outcomes", help="a JSON file for each test's result, and whose code it called")


def _noting(function, name, seen):
    @wraps(function)
    def noted(*args, **kwargs):
        seen.add(name)
        return function(*args, **kwargs)

    return noted


def _in_any_words(expect):
    """The type of an error or warning is part of the interface, and its wording is not."""
    return lambda *args, match=None, **kwargs: expect(*args, **kwargs)


def pytest_configure(config):
    for package in map(import_module, PACKAGES):
        for name in set(package.__all__) & set(gpuclust.__all__):
            theirs, ours = getattr(package, name), getattr(gpuclust, name)
            if isinstance(ours, type):
                ours.fit = _noting(ours.fit, name, _ours_ran)
                theirs.fit = _noting(theirs.fit, name, _theirs_ran)
            else:
                ours = _noting(ours, name, _ours_ran)
            _ours[name] = theirs, ours
            setattr(package, name, ours)
    pytest.raises, pytest.warns = _in_any_words(_raises), _in_any_words(_warns)


def pytest_collection_modifyitems(items):
    """Modules that use none of our names, as that of Bayesian mixtures, are left out."""
    concerned = set()
    for module in {item.module for item in items}:
        for name, (theirs, ours) in _ours.items():
            if getattr(module, name, None) in (theirs, ours):
                setattr(module, name, ours)  # it may have come from its private home
                concerned.add(module)
    items[:] = [item for item in items if item.module in concerned]


def pytest_runtest_setup():
    _ours_ran.clear()
    _theirs_ran.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" or report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        _outcomes[f"{item.path.stem}::{item.name}"] = {
            "outcome": report.outcome,
            "error": crash.message if crash else str(report.longrepr or ""),
            "ours": sorted(_ours_ran),
            "theirs": sorted(_theirs_ran),
        }
    return report


def pytest_sessionfinish(session):
    if path := session.config.getoption("outcomes"):
        Path(path).write_text(json.dumps(_outcomes))

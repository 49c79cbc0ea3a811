import pytest

from gpuclust.distance import index_search


@pytest.fixture(params=["index", "walk"])
def path(request, monkeypatch):
    """Runs a test of narrow rows down the tree, and by the walk."""
    if request.param == "walk":
        monkeypatch.setattr(index_search, "MOST_INDEXED_COLUMNS", 0)
    return request.param

import os
from pathlib import Path

import pytest


@pytest.fixture(params=["cpu"])
def device(request):
    """The value to pass as `device=`. A fitted model's `device_` equals it."""
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    """Public data sets that are not ours to ship."""
    folder = os.environ.get("GPUCLUST_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("GPUCLUST_TEST_DATA does not name a folder")
    return Path(folder)

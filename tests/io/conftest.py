import pytest

import gpuclust


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return gpuclust.read_table(tmp_path / name, **options)

    return read

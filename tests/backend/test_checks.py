import copy

import pytest

from gpuclust.backend.selfcheck import all_checks, check_primitives


@pytest.mark.parametrize("name", all_checks())
def test_a_primitive_equals_float64_numpy(backend, name):
    all_checks()[name](backend)


def test_a_wrong_primitive_is_reported_by_name():
    from gpuclust.backend.selection import select_backend

    broken = copy.copy(select_backend("cpu"))
    broken.moments = lambda rows, origin: select_backend("cpu").moments(rows, origin) * (1 + 1e-8)
    for name, fault in check_primitives(broken):
        assert (fault is not None) == (name == "moments")
        if fault:
            return
    pytest.fail("the fault was not found")

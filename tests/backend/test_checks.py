"""The checks against float64 pass on both backends, and leave no kernel out."""

import pytest

from gpuclust.backend import checks
from gpuclust.backend.cuda import source
from gpuclust.backend.devices import select_backend
from gpuclust.backend.examination import examine

NEVER_LAUNCHED = {
    "sparse/centres.cu REAL=double": {"describe"},  # the float instance's serves both
    "pairs/pairs.cu FORMULA=KL WORK=double": {"pair_mutual_sums"},  # which needs symmetry
    "pairs/pairs.cu FORMULA=STORED WORK=double": {"pair_mutual_sums"},
}


@pytest.mark.parametrize("instance", source.every_instance(), ids=str)
def test_a_check_passes_and_launches_every_kernel_of_its_instance(backend, instance):
    macros = dict(instance.macros)
    if backend.name == "cpu":  # where macros choose only the case
        checks.run(backend, instance.name, macros)
        return
    from gpuclust.backend.cuda.trust import examiner

    if instance.name in checks.TENSOR_CORE_FILES and backend.gpu.capability < (8, 0):
        pytest.skip("needs tensor cores")
    backend.gpu.module(instance.name, **macros)
    launched = examiner(backend.gpu.index).verdict(instance).launched
    kernels = source.signatures(source.text(instance.name), macros).keys()
    assert kernels - set(launched) == NEVER_LAUNCHED.get(str(instance), set())


def test_a_wrong_primitive_is_reported_by_name(monkeypatch):
    from gpuclust.backend.cpu.statistics.primitives import Primitives

    moments = Primitives.moments
    monkeypatch.setattr(Primitives, "moments", lambda *given: moments(*given) * (1 + 1e-8))
    failed = [finding.name for finding in examine(select_backend("cpu")) if finding.fault]
    assert failed == ["statistics/statistics"]

"""Kernels with a fault put in on purpose."""


def mutate(monkeypatch, file, old, new):
    """Replace a piece of text that stands once in a kernel file or its headers."""
    from gpuclust.backend.cuda import source

    text = source.text
    assert text(file).count(old) == 1
    monkeypatch.setattr(
        source, "text", lambda name: text(name).replace(old, new) if name == file else text(name)
    )


def unchecked_backend():
    """A new backend on GPU 0, which compiles the source as it is now and runs no check on it."""
    from gpuclust.backend.cuda.backend import CudaBackend
    from gpuclust.backend.cuda.gpu import Gpu
    from gpuclust.backend.cuda.launch import Module

    class UncheckedGpu(Gpu):
        def admit(self, instance):
            return Module(instance, self.index)

    return CudaBackend(UncheckedGpu(0, strict=True))


def preempt(monkeypatch, file):
    """Have the emulator switch threads before each store and atomic of a kernel file."""
    from gpuclust.backend.cuda import source
    from tests.gates.emulator import PREEMPTED

    text = source.text
    monkeypatch.setattr(source, "text", lambda name: text(name) + (PREEMPTED if name == file else ""))

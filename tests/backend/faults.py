"""Makes a kernel fail on the emulator, without a change to its source."""

from gpuclust.backend.cuda import source


def idle(monkeypatch, cupy, kernel):
    launch = cupy.RawKernel.__call__
    monkeypatch.setattr(
        cupy.RawKernel,
        "__call__",
        lambda self, *given, **named: self._name == kernel or launch(self, *given, **named),
    )


def refuse_to_compile(monkeypatch, cupy, file):
    def compiled(*, code, options):
        if code == source.text(file):
            raise RuntimeError("nvrtc: error: no such instruction")
        return cupy.RawModule(code=code, options=options)

    monkeypatch.setattr(cupy.module, "RawModule", compiled)

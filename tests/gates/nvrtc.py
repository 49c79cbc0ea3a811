"""Compiles kernel source for a named architecture, with no driver."""

import importlib
import re

from gpuclust.backend.cuda import source


def compile_report(name, options, architecture):
    """ptxas's report on one instance: {kernel: {"registers", "spilled", "stack", "shared"}}."""
    nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
    flags = [f"-D{key}={value}" for key, value in options.items()]
    # The last three are what CuPy adds to every compilation.
    flags += [f"-arch=sm_{architecture}", "--ptxas-options=-v", "--std=c++17", "-ftz=true", "-default-device"]
    flags += ["--diag-suppress=177"]  # a header's constants need not all be used
    program = nvrtc.createProgram(source.text(name), f"{name}.cu", [], [])
    try:
        try:
            nvrtc.compileProgram(program, flags)
        except nvrtc.NVRTCError:
            raise AssertionError(nvrtc.getProgramLog(program)) from None
        log = nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)
    assert "warning" not in log, log
    patterns = {
        "registers": r"Used (\d+) registers",
        "spilled": r"(\d+) bytes spill stores",
        "stack": r"(\d+) bytes stack frame",
        "shared": r"(\d+) bytes smem",
    }
    sections = re.split(r"Compiling entry function '(\w+)'", log)[1:]
    return {
        kernel: {
            key: max(map(int, re.findall(pattern, text)), default=0) for key, pattern in patterns.items()
        }
        for kernel, text in zip(sections[::2], sections[1::2], strict=True)
    }

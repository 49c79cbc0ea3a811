"""Why a device cannot do some work."""


class DeviceError(RuntimeError):
    """The requested GPU cannot be used."""


class KernelError(DeviceError):
    """A CUDA kernel does not compile on this GPU, or has failed its check against float64."""

    def __init__(self, kernel: str, cause: str) -> None:
        super().__init__(kernel, cause)
        self.kernel = kernel
        self.cause = cause

    def __str__(self) -> str:
        return f"The kernel {self.kernel} {self.cause}. `gpuclust doctor` tries it again."


def one_line(error: BaseException, most_characters: int = 300) -> str:
    """An error's kind and the start of its message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:most_characters]}".rstrip(".: ")


def lacks_memory(error: BaseException) -> bool:
    """Whether an allocation failed. Only CuPy's pool turns the driver's refusal into a `MemoryError`."""
    refusals = "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY"
    return isinstance(error, MemoryError) or any(name in str(error) for name in refusals)

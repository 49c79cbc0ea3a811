"""The processor, as CPU primitives see it."""

from typing import NamedTuple


class Cpu(NamedTuple):
    """What CPU primitives may use."""

    threads: int
    frugal: bool = False  # whether to give up some speed to hold less memory

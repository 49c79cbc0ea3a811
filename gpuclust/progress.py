"""Progress lines for `verbose=True`."""

import sys
import time
from typing import Protocol

_SECONDS_BETWEEN_LINES = 1.0


class Reporter(Protocol):
    def __call__(self, done: int) -> None:
        """`done` steps of the task are over."""


def silent(done: int) -> None:
    """A reporter that says nothing."""


def reporter(verbose: bool, task: str, most: int) -> Reporter | None:
    """Reports on standard error on a task of at most `most` steps: at its first step, then every second."""
    if not verbose:
        return None
    started = time.monotonic()
    due = 0.0

    def report(done: int) -> None:
        nonlocal due
        spent = time.monotonic() - started
        if done and spent >= due:
            due = spent + _SECONDS_BETWEEN_LINES
            left = spent / done * (most - done)
            print(f"gpuclust: {task} {done} of at most {most}, at most {left:.1f} s left", file=sys.stderr)

    return report

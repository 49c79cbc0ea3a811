"""Times contenders in turn, compares their answers, and reports ratios."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

OURS = "gpuclust"


@dataclass
class Contest:
    """One job, ready to run. A contender is a call, or the reason that it cannot take part."""

    contenders: dict[str, Callable[[], Any] | str]
    judge: Callable[[Any], float]  # a figure of an answer, which contenders should share
    bytes_moved: float = 0  # the least that the job must read and write
    matrix_flops: float = 0  # what it would take with no skipping
    note: Callable[[], str] | None = None  # one more measure of our run, taken after the timings
    cleanup: ExitStack = field(default_factory=ExitStack)


@dataclass(frozen=True)
class Case:
    name: str
    device: str
    prepare: Callable[[float], Contest]  # takes the share of the rows to use
    target: float | None = None  # the least ratio to the fastest peer that the project aims for
    unranked: tuple[str, ...] = field(default=())  # peers that are shown, but do another job


def run(
    case: Case, share: float, repeats: int, wait: Callable[[], None], ceilings: dict[str, float]
) -> dict[str, Any]:
    contest = case.prepare(share)
    with contest.cleanup:
        return _compare(case, contest, repeats, wait, ceilings) | {"note": contest.note and contest.note()}


def _compare(
    case: Case, contest: Contest, repeats: int, wait: Callable[[], None], ceilings: dict[str, float]
) -> dict[str, Any]:
    """Warm each contender, then time them in turn, so that drift in the machine falls on all alike.

    With no repeats, the first call is the one that is timed, which suits long cases whose kernels are cached.
    """
    calls, figures, absent, first_times = {}, {}, {}, {}
    for name, call in contest.contenders.items():
        if isinstance(call, str):
            absent[name] = call
            continue
        try:
            answers: list[Any] = []
            first_times[name] = time_once(partial(_keep, call, answers), wait)
            figures[name] = contest.judge(answers.pop())
            calls[name] = call
        except Exception as error:
            if name == OURS:
                raise
            absent[name] = f"{type(error).__name__}: {error}"[:200]
    times: dict[str, list[float]] = {name: [] if repeats else [first_times[name]] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            times[name].append(_seconds(call, wait))

    seconds = {name: statistics.median(values) for name, values in times.items()}
    peers = [name for name in calls if name != OURS and name not in case.unranked]
    best = min(peers, key=seconds.__getitem__, default=None)
    result = {"case": case.name, "seconds": seconds, "runs": times, "answers": figures, "absent": absent}
    result |= {"fastest_peer": best, "target": case.target, "ratio": best and seconds[best] / seconds[OURS]}
    result["answer_gap"] = best and (figures[OURS] - figures[best]) / (abs(figures[best]) or 1)
    if contest.bytes_moved and ceilings:
        result["share_of_bandwidth"] = contest.bytes_moved / seconds[OURS] / ceilings["copy_bytes_per_second"]
    if contest.matrix_flops and ceilings:
        result["share_of_matrix_rate"] = (
            contest.matrix_flops / seconds[OURS] / ceilings["matrix_flops_per_second"]
        )
    return result


def _keep(call: Callable[[], Any], answers: list[Any]) -> None:
    answers.append(call())


def _seconds(call: Callable[[], Any], wait: Callable[[], None]) -> float:
    """The time of one call. Quick calls are repeated, and their median is taken."""
    time.sleep(0.2)  # the last contender's OpenMP and BLAS threads spin for a while
    spans: list[float] = []
    while sum(spans) < 0.1:
        spans.append(time_once(call, wait))
    return statistics.median(spans)


def time_once(call: Callable[[], Any], wait: Callable[[], None]) -> float:
    wait()
    started = time.perf_counter()
    call()
    wait()
    return time.perf_counter() - started


HEADER = "| Case | gpuclust | Peers | Ratio | Target | Answer gap |\n|---|---|---|---|---|---|"


def line(result: dict[str, Any]) -> str:
    """One row of the Markdown table under HEADER."""
    seconds, ratio, target = result["seconds"], result["ratio"], result["target"]
    peers = [f"{name} {_duration(value)}" for name, value in seconds.items() if name != OURS]
    peers += [f"{name} absent" for name in result["absent"]]
    ours = ", ".join(filter(None, [_duration(seconds[OURS]), result.get("note")]))
    for key, label in (("share_of_bandwidth", "copy bandwidth"), ("share_of_matrix_rate", "matrix rate")):
        ours += f", {result[key]:.0%} of {label}" if key in result else ""
    aim = f"{target:g}x{' MISSED' if ratio and ratio < target else ''}" if target else ""
    gap = f"{result['answer_gap']:+.1e}" if ratio else ""
    cells = result["case"], ours, ", ".join(peers), f"{ratio:.2f}x" if ratio else "", aim, gap
    return f"| {' | '.join(cells)} |"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"

"""Weakens one term of an error bound, in CUDA or in Python, and sees whether a result then goes wrong."""

import inspect
from collections.abc import Callable
from importlib import import_module
from types import CodeType, FunctionType
from typing import NamedTuple

import numpy as np
import pytest

from gpuclust.backend import devices
from tests.bounds.interpreter import interpret
from tests.gates.mutants import unchecked_backend

U = 2.0**-24  # the unit roundoff of float32
HALF_STEP = 2.0**-10  # between float16 values just above 1
REMOVED = 0.0
QUARTERED = 0.25
RAISED = 2.0**10  # for a cap, which is then out of the way

_SWITCH = """#include <cstdlib>
template <class V>
V term(int number, double share, double neutral, V value) {
    if (atoi(getenv("WEAKENED_TERM")) != number) return value;
    return share ? neutral + (value - neutral) * share : neutral;
}
"""


class Term(NamedTuple):
    """A term of a bound, and a witness: a function of a backend that says whether its result was right."""

    name: str
    place: str  # a CUDA file, as "kmeans/assign", or a module of gpuclust, as "distance.sphere"
    text: str  # stands once there, and has the term between dollar signs
    share: float  # of the term that is kept
    witness: Callable[..., bool]
    neutral: float = 0.0  # 1 where the term is a factor
    cuda: bool = False  # whether a term in Python serves the GPU

    @property
    def on_gpu(self):
        return self.cuda or "/" in self.place

    def span(self, code):
        before, term, after = self.text.split("$")
        assert code.count(before + term + after) == 1, f"{self.place} must hold {self.text!r} once"
        start = code.index(before + term + after) + len(before)
        return start, start + len(term)


def each_term(terms):
    """Parametrizes a test by `term`."""
    cases = [
        pytest.param(term, id=f"{term.place}: {term.name}", marks=[pytest.mark.emulator] * term.on_gpu)
        for term in terms
    ]
    return pytest.mark.parametrize("term", cases)


def each_gpu_witness(terms):
    """Parametrizes a test by `witness`. It takes `backend`, so that it also runs on a real GPU."""
    witnesses = {term.witness: f"{term.place}: {term.name}" for term in terms if term.on_gpu}
    return pytest.mark.parametrize("witness", witnesses, ids=witnesses.values())


def assert_needed(term, terms):
    """Its witness is right as shipped, and wrong once the term is weakened and nothing else has changed."""

    def right():
        backend = unchecked_backend() if term.on_gpu else devices.select_backend("cpu")
        with backend.active(), pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(devices, "probe", lambda *arguments, **named: backend)  # for public functions
            return term.witness(backend)

    assert right(), "wrong as shipped"
    for weakened in (False, True):
        with pytest.MonkeyPatch.context() as monkeypatch, np.errstate(all="ignore"):
            if "/" in term.place:
                _splice(monkeypatch, term.place, terms)
                monkeypatch.setenv("WEAKENED_TERM", str(terms.index(term) if weakened else -1))
            else:
                _rewrite(monkeypatch, term if weakened else term._replace(share=1.0))
            assert right() != weakened, "right without the term" if weakened else "wrong with the whole term"


def _splice(monkeypatch, file, terms):
    """Give every term of a CUDA file a switch that is read at run time, so that one build serves them all."""
    from gpuclust.backend.cuda import source

    text = source.text
    code = text(file)
    insertions = []
    for number, term in enumerate(terms):
        if term.place == file:
            start, stop = term.span(code)
            insertions += [(start, -stop, f"term({number}, {term.share}, {term.neutral}, "), (stop, 0, ")")]
    for at, _, piece in sorted(insertions, reverse=True):
        code = code[:at] + piece + code[at:]
    monkeypatch.setattr(source, "text", lambda name: _SWITCH + code if name == file else text(name))


def _rewrite(monkeypatch, term):
    """Give a module's functions and methods the code of its changed source."""
    module = import_module(f"gpuclust.{term.place}")
    if term.place.startswith("backend.cpu."):
        interpret(monkeypatch, module.__package__)
    code = inspect.getsource(module)
    start, stop = term.span(code)
    weak = f"({term.neutral} + (({code[start:stop]}) - {term.neutral}) * {term.share})"
    changed = dict(_code_objects(compile(code[:start] + weak + code[stop:], module.__file__, "exec")))
    for owner in [module, *filter(inspect.isclass, vars(module).values())]:
        for function in vars(owner).values():
            if isinstance(function, FunctionType) and function.__code__.co_filename == module.__file__:
                monkeypatch.setattr(function, "__code__", changed[_key(function.__code__)])


def _key(code):
    return code.co_name, code.co_firstlineno


def _code_objects(code):
    yield _key(code), code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _code_objects(inner)

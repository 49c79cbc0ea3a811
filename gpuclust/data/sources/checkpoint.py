"""The state of a fit's loops in a folder, so that a run that is killed can go on to the same result."""

import hashlib
import json
import os
import shutil
import time
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuclust import parameters
from gpuclust.backend.families.sparse import Csr
from gpuclust.backend.protocol import on_host
from gpuclust.data.sources.base import RowSource, Shard
from gpuclust.errors import Message, Parameter, ParameterError
from gpuclust.outputs import DRAFT_PREFIX, atomic_write

FORMAT = 1
State = dict[str, np.ndarray]
_FILE = "checkpoint.npz"
_ABOUT = "about"
_CELLS_AT_ONCE = 2**19
_WORK_PER_WRITE = 20  # writing takes at most about one part in so many of the time


class _Store:
    """The checkpoint's file: what it is `about`, and each loop's arrays by name."""

    def __init__(self, path: Path, about: dict[str, Any], states: dict[str, State]) -> None:
        self.path = path
        self.about = about
        self.states = states
        self.due = 0.0

    def write(self) -> None:
        started = time.monotonic()
        arrays: dict[str, Any] = {
            f"{name}:{key}": array for name, state in self.states.items() for key, array in state.items()
        }
        arrays[_ABOUT] = np.array(json.dumps(self.about))
        with atomic_write(self.path) as draft:
            np.savez(draft, **arrays)
        self.due = started + _WORK_PER_WRITE * (time.monotonic() - started)


class Bookmark(NamedTuple):
    """One loop's place in a checkpoint. Without a store it keeps nothing."""

    store: _Store | None = None
    name: str = ""

    def __bool__(self) -> bool:
        return self.store is not None

    def at(self, name: str) -> "Bookmark":
        return Bookmark(self.store, f"{self.name}/{name}")

    def load(self) -> State | None:
        return self.store.states.get(self.name) if self.store else None

    def due(self, finished: bool) -> bool:
        """Whether to save now: a finished loop always, and another when that is worth its time."""
        return self.store is not None and (finished or time.monotonic() >= self.store.due)

    def save(self, **state: Any) -> None:
        if self.store is not None:
            self.store.states[self.name] = {key: np.array(on_host(array)) for key, array in state.items()}
            self.store.write()


class Checkpoint(NamedTuple):
    """The checkpoint that an estimator's parameters ask for, not yet opened."""

    folder: Path
    seeded: bool  # whether `random_state` is a number; if not, a resumed run takes the first one's seed

    @classmethod
    def of(cls, estimator: Any) -> "Checkpoint | None":
        folder = estimator.checkpoint
        if not (folder is None or isinstance(folder, str | os.PathLike)):
            raise parameters.refusal("checkpoint", "None or the path of a folder", folder)
        return None if folder is None else cls(Path(folder), isinstance(estimator.random_state, Integral))

    def open(self, source: RowSource, settings: dict[str, Any], seed: int) -> tuple[Bookmark, int]:
        """The checkpoint and its run's seed. `settings` are all else that decides the result."""
        path = self.folder / _FILE
        settings = settings | {"random_state": seed if self.seeded else None}
        if self.folder.is_file():
            raise ParameterError(
                "checkpoint", "{checkpoint} must be a folder, and {folder} is a file.", folder=self.folder
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        about = {
            "format": FORMAT,
            "seed": seed,
            "settings": {name: _plain(value) for name, value in settings.items()},
            "data": [source.n, source.d, source.dtype.name, source.total(_digest, exact=True) % 2**64],
        }
        if not path.exists():
            store = _Store(path, about, {})
            store.write()
            store.due = 0
        else:
            store = _read(path)
            _compare(self.folder, store.about, about)
        for draft in self.folder.glob(f"{DRAFT_PREFIX}*/draft.npz"):  # of a run that was killed in mid-write
            shutil.rmtree(draft.parent, ignore_errors=True)
        return Bookmark(store), store.about["seed"]


def _read(path: Path) -> _Store:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            store = _Store(path, json.loads(archive[_ABOUT].item()), {})
            for member in set(archive.files) - {_ABOUT}:
                name, key = member.split(":")
                store.states.setdefault(name, {})[key] = archive[member]
            return store
    except Exception as error:  # damage shows as almost any error, from zipfile, json or NumPy
        raise ValueError(
            f"{path} is not a checkpoint, or is damaged ({type(error).__name__}). Delete it to start again."
        ) from None


def _compare(folder: Path, kept: dict[str, Any], ours: dict[str, Any]) -> None:
    """Refuse a checkpoint that another fit wrote, and say how that differed."""
    if kept["format"] != FORMAT:
        cause = "a newer gpuclust"
    elif kept["settings"].keys() != ours["settings"].keys():
        cause = "another algorithm"
    elif changed := [name for name, value in kept["settings"].items() if value != ours["settings"][name]]:
        settings = [Parameter(name, kept["settings"][name]) for name in changed]
        cause = Message("other settings ({settings})", settings=Message.joined(", ", settings))
    elif kept["data"] != ours["data"]:
        cause = "other data or weights"
    else:
        return
    raise ParameterError(
        "checkpoint",
        "The checkpoint in {folder} is from {cause}. Name another folder, or empty this one.",
        folder=folder,
        cause=cause,
    )


def _plain(value: Any) -> Any:
    """A setting as JSON would give it back."""
    if isinstance(value, np.ndarray):
        return f"an array with digest {hashlib.sha256(value.astype(np.float64).tobytes()).hexdigest()[:16]}"
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else value


def _digest(shard: Shard) -> int:
    """A number that adds up to the same, whatever the shards.

    Each row has a checksum, in which every cell counts by its own odd multiplier. The checksum is
    mixed with the row's place, so that no two changes are likely to cancel.
    """
    values, weights, _ = shard.given
    if isinstance(values, Csr):
        arrays = (values.starts, values.columns, values.data, *([] if weights is None else [weights]))
        return int.from_bytes(hashlib.sha256(b"".join(on_host(array).tobytes() for array in arrays)).digest())
    xp = shard.backend.xp
    d = values.shape[2]
    total = 0
    multipliers = shard.backend.to_device(
        np.random.PCG64(FORMAT).random_raw(d * values.dtype.itemsize // 4) | 1
    )
    step = _CELLS_AT_ONCE // d + 1
    for at in range(0, shard.n, step):
        sums = (values[0, at : at + step].view(np.uint32) * multipliers).sum(axis=1)
        if weights is not None:
            sums = _mixed(sums) + weights[0, at : at + step].view(np.uint64)
        places = xp.arange(shard.start + at, shard.start + at + len(sums), dtype=np.uint64)
        total += int(_mixed(_mixed(sums) + places).sum())
    return total


def _mixed(words: Any) -> Any:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)

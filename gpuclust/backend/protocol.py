"""What an algorithm may ask of a device.

Shapes use these letters: `s` sets of `n` rows and `d` columns, and `b` problems of `k` centres.
`b` is a multiple of `s`, and problem `i` works on set `i // (b // s)`. Restarts are problems on one
set; `kmeans_batch` has a set for each problem.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")

Array: TypeAlias = Any
"""A C-contiguous array of the backend's `xp`."""

SEED_TIE = 1 - 1e-12
"""A later seeding candidate wins only below this share of the best cost, so sum order breaks no tie."""


def on_host(array: Array) -> np.ndarray:
    """A CuPy array's values in NumPy, after waiting for them; a NumPy array itself."""
    return array if isinstance(array, np.ndarray) else array.get()


class Formula(IntEnum):
    """A sum over columns. Its reference value is taken in float64, left to right, without fusing."""

    SQUARES = 0
    ABSOLUTE = 1


class Rows(NamedTuple):
    """Rows on a device. Row `i` stands for `values[i] * factors[i]`, multiplied in float64."""

    values: Array  # (s, n, d) float32 or float64
    weights: Array | None = None  # (s, n) float64
    factors: Array | None = None  # (s, n) float64


class Frame(NamedTuple):
    """Screens see `(row - origin) * scale`. A poor frame costs time and never changes an answer."""

    origin: Array  # (s, d) float64, representable in the rows' dtype
    scale: Array  # (s,) float64, a power of two that float32 can hold


class Grid(NamedTuple):
    """The fixed-point format of exact sums.

    The term `(x * scales[0]) * (weight * scales[1])` is at most `2**bits`. It is cut into `limbs`
    integers, each worth `2**-bits` of the one before. Integer sums are the same in any order, and
    taking a row out leaves no trace of it.
    """

    scales: Array  # (s, 2) float64 powers of two
    bits: int
    limbs: int


class Stage(IntEnum):
    """Where a problem stands in Lloyd's loop. Primitives pass over those from DONE on."""

    RUNNING = 0
    CLOSING = 1  # the centres have settled; one more assignment, unless it empties a cluster
    FINAL = 2  # one more assignment, whatever it gives
    DONE = 3
    STARVED = 4  # a cluster is empty; waits for the host


class Progress(NamedTuple):
    """The loop's state, kept on the device so that the host need not wait for each iteration."""

    stage: Array  # (b,) int32
    iterations: Array  # (b,) int32
    shift: Array  # (b,) float64, the squared movement of all centres in the last update
    limit: Array  # (b,) float64, the shift that counts as settled
    mass: Array  # (b, k) float64, each cluster's weight times `Grid.scales[1]`
    before: Array  # (b, k, d) float64, the centres that the labels were last assigned to


class Tracker(Protocol):
    """Follows each row's nearest centre as the centres move, skipping rows that cannot change."""

    labels: Array  # (b, n) int32
    sums: Array  # (b, copies, limbs, k, d + 1) int64, to be added over copies; column d is the weight

    def assign(self, centres: Array, stage: Array) -> None:
        """Bring `labels` and `sums` up to date with `centres`, (b, k, d) float64."""


class Conveyor(Protocol):
    """Brings host tiles to the device while it works on earlier ones."""

    def stage(self, tile: np.ndarray) -> Any:
        """Make a tile ready to send. Another thread may do this, at most one tile ahead of `deliver`."""

    def deliver(self, staged: Iterator[Any]) -> Iterator[Array]:
        """The tiles as device arrays that later work may use at once."""

    def close(self) -> None:
        """Wait for copies that are under way."""


@dataclass(frozen=True)
class Family(Generic[T]):
    """A group of primitives with protocol T, loaded on first use.

    `families/<name>.py` declares it, and `cpu/<name>.py` and `cuda/<name>.py` each hold a class `Primitives`.
    """

    name: str


class Backend(Protocol):
    """A device. Nearest always means by the reference formula, with ties to the lowest index."""

    name: str
    xp: Any
    steps_ahead: int  # iterations worth queueing between two looks at a result
    piece_cells: int  # that array code should take at once: a cache's worth, or enough to fill a GPU
    fresh_byte_cost: int  # of first touching memory, in columns of a distance between two rows

    def active(self) -> AbstractContextManager[Any]:
        """The context in which this backend's arrays are made and used."""

    def to_device(self, array: Any) -> Array:
        """A C-contiguous array on this device; `array` itself if it is one."""

    def conveyor(self) -> Conveyor:
        """A conveyor for one pass over tiles of which none is larger than the first."""

    def primitives(self, family: Family[T]) -> T:
        """This device's primitives of one family."""

    def free_bytes(self) -> int:
        """The memory that new arrays may take."""

    def magnitudes(self, values: Array) -> np.ndarray:
        """Host (s, 2): each set's largest and smallest non-zero magnitude. NaN counts as infinite."""

    def moments(self, rows: Rows, origin: Array) -> np.ndarray:
        """Host (s, d + 2): weighted sums of `row - origin`, of its squared norm, and of one."""

    def tracker(
        self, rows: Rows, frame: Frame, grid: Grid | None, b: int, k: int, formula: Formula
    ) -> Tracker:
        """A tracker that has assigned nothing yet. Without a grid it keeps no sums."""

    def frugal(self) -> "Backend":
        """The same device, with trackers that give up some speed to hold less, if it has such."""

    def tracker_bytes(self, n: int, d: int, k: int, limbs: int) -> int:
        """The most that a tracker of one problem holds between assignments."""

    def recentre(
        self,
        sums: Array,
        grid: Grid,
        medians: Array | None,
        spherical: bool,
        max_iter: int,
        centres: Array,
        progress: Progress,
    ) -> None:
        """Move running problems' centres to their means (or `medians`), and advance every stage."""

    def medians(
        self, values: Array, order: Array, counts: Array, labels: Array, stage: Array, k: int
    ) -> Array:
        """(b, k, d) float64 weighted medians; undefined for empty clusters and problems not running.

        `order` (s, d, n) int32 sorts each column, and `counts` (s, n) int64 are the rows' weights.
        """

    def own_distances(
        self, rows: Rows, centres: Array, labels: Array, formula: Formula
    ) -> tuple[Array, np.ndarray]:
        """(b, n) reference values from each row to its own centre, and their host (b,) weighted sums."""

    def two_nearest(self, rows: Rows, centres: Array, formula: Formula) -> tuple[Array, Array]:
        """(2, b, n) int32 nearest and next nearest centres, and (2, b, n) reference values to them."""

    def centre_distances(
        self, rows: Rows, centres: Array, formula: Formula, root: bool, gain: float
    ) -> Array:
        """(n, k) in the rows' dtype: `gain` times the formula or its root, for one set and problem."""

    def seed(self, rows: Rows, scale: Array, first: Array, draws: Array, formula: Formula) -> Array:
        """(b, k) int32 rows chosen by greedy k-means++, starting with `first`, (b,) int32.

        `draws` (b, k, trials) are uniform in [0, 1); `draws[:, j]` pick the candidates that follow
        centre `j`. Distances are taken in the rows' dtype, after multiplying set `i` by `scale[i]`.
        """

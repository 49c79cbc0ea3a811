"""Lists of near rows, by Euclidean distances between rows of at least 16 columns, rounded to 8 bits.

A list is a line of int64 keys in rising order, whose length is a multiple of LIST_STEP. A key's high word is
the bits of a float32 squared distance. Its low word is a link: twice the row's id, plus FRESH until the
descent has followed it. A list holds the least keys that it was offered, so their order does not matter.
"""

from typing import NamedTuple, Protocol

from gpuclust.backend.protocol import Array, Family

LIST_STEP = 8
FRESH = 1
NO_LINK = -1
NO_KEY = 0x7F7FFFFF_FFFFFFFF  # the largest float32, and NO_LINK
MOST_COLUMNS = 2**14
MOST_ROWS = 2**30  # so that a link fits in an int32


class Codes(NamedTuple):
    """Row i is close to `steps[i]` times the signed bytes of `codes[i]`."""

    codes: Array  # (n, words) int32, four columns in each, and zero past the last; words is a multiple of 8
    shifts: Array  # (n,) int32, for a backend whose products take one side unsigned
    steps: Array  # (n,) float32
    squares: Array  # (n,) float32, the squared norm of the rounded row
    errors: Array  # (n,) float32, how far rounding moved the row; infinite if it is huge or not a number

    @property
    def n(self) -> int:
        return len(self.steps)

    def take(self, rows: Array) -> "Codes":
        return Codes(*(array[rows] for array in self))


class Groups(NamedTuple):
    """Group g is `ids[bounds[g] : bounds[g + 1]]`. No id comes up twice."""

    ids: Array  # int32
    bounds: Array  # (n_groups + 1,) int32, from 0 to len(ids)


class ScaledRows(NamedTuple):
    """Row i stands for `values[i] * factors[i]`, multiplied in float64."""

    values: Array  # (n, d) float32 or float64
    factors: Array | None  # (n,) float64


class Hops(NamedTuple):
    """The ways from a query to more targets, and the targets that it has been offered already."""

    sources: Array  # (queries, any) int32 links to targets
    links: Array  # (targets, a multiple of 2 * LIST_STEP) int32 links to targets
    probes: Array  # (queries, any) int32: cells whose targets are passed over, or -1
    cell_of: Array  # (targets,) int32


class ApproximatePrimitives(Protocol):
    """`order` lists the queries, in int32, with near ones together. That serves the caches."""

    def quantise(self, rows: ScaledRows, origin: Array, scale: float) -> Codes:
        """The codes of `(row - origin) * scale`, for a float64 `origin`."""

    def means(self, rows: Codes, groups: Groups, d: int) -> Array:
        """(n_groups, d) float32: the mean of each group's rounded rows. No group is empty."""

    def offer_cells(self, queries: Codes, targets: Codes, askers: Groups, cells: Groups, keys: Array) -> None:
        """Offer each target of cell c, as FRESH, to the list of each query in group c of `askers`.

        The lists must not hold those targets yet.
        """

    def reverse_lists(self, keys: Array, width: int) -> Array:
        """(n, width) lists of the rows that have a row among their first `width`, unless that is mutual."""

    def descend(self, queries: Codes, targets: Codes, order: Array, hops: Hops, keys: Array) -> int:
        """Offer each list, as FRESH, the targets that one or two hops lead to, if one of those is FRESH.

        The result is about the number of distances that this took.
        """

    def measure(
        self, queries: ScaledRows, targets: ScaledRows, order: Array, ids: Array, m: int
    ) -> tuple[Array, Array]:
        """The nearest m of each query's int32 `ids`, and their float64 squared distances, by (distance, id).

        An id of -1 is infinitely far. Both sets have one dtype, and factors or none. Sums run in any order.
        """


APPROXIMATE: Family[ApproximatePrimitives] = Family("approximate")

"""A space's lists of neighbours, by the exact or the approximate search."""

from gpuclust.backend.budget import require
from gpuclust.backend.protocol import Array
from gpuclust.distance.space import Space
from gpuclust.neighbors.approximate import approximate_lists
from gpuclust.neighbors.exact import exact_lists
from gpuclust.neighbors.lists import Neighbours, put_self_first

_BYTES_A_NEIGHBOUR = 32


def nearest_neighbours(
    space: Space,
    m: int,
    others: Array | None = None,
    *,
    exact: bool | None = True,
    seed: int = 0,
    verbose: bool = False,
) -> Neighbours:
    """Each row's m nearest, on the device. Call it inside `with space.backend.active()`.

    Without `others` they are the space's own rows, and each list starts with its row. `others` are the
    `values` that a space of the same kind has kept. There must be at least m rows to choose from.

    With `exact` False or None, a few neighbours may be missed where the metric and the shapes let that save
    time. The distances stay true. A space from `rows.load_rows` spares cosine its copy of the rows.
    """
    what = f"Listing {m:,} neighbours for each of {space.n:,} rows"
    require(space.backend, space.n * m * _BYTES_A_NEIGHBOUR, what, "Use fewer neighbours.")
    if exact:
        found = exact_lists(space, m, others, verbose)
    else:
        found = approximate_lists(space, m, others, seed, verbose)
    if others is None:
        put_self_first(space.backend.xp, found)
    return found

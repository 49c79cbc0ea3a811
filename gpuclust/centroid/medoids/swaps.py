"""PAM (Kaufman and Rousseeuw, 1990) and FasterPAM (Schubert and Rousseeuw, 2021), by batches."""

import numpy as np

from gpuclust.backend.budget import require
from gpuclust.backend.families.medoids import SURE_SHARE, Search
from gpuclust.backend.protocol import Array, on_host
from gpuclust.centroid.medoids.pool import Outcome, Pool
from gpuclust.errors import Message, Parameter
from gpuclust.progress import reporter


def new_search(pool: Pool, starts: np.ndarray, patience: int) -> Search:
    """One problem for each of the (b, k) starts."""
    xp = pool.backend.xp
    b, k = starts.shape
    n = pool.n
    require(
        pool.backend,
        8 * b * n * (min(b, 2) * k + 4),
        f"Swapping {b} x {k:,} medoids on {n:,} rows",
        Message("Use {clara} or 'alternate', or a smaller {n_init}.", clara=Parameter("method", "clara")),
    )
    medoids = pool.to_device(starts)
    table = pool.distances_to(medoids.ravel()).reshape(n, b, k).transpose(1, 0, 2)
    search = Search(
        weights=pool.weights,
        medoids=medoids,
        table=xp.ascontiguousarray(table),
        labels=xp.empty((b, n), np.int32),
        near=xp.empty((b, n)),
        second=xp.empty((b, n)),
        swap_gains=xp.empty((b, pool.m)),
        slots=xp.empty((b, pool.m), np.int32),
        visits=xp.zeros(b, np.int32),
        calm=xp.zeros(b, np.int32),
        patience=patience,
        batch=pool.batch,
        cap=pool.cap,
    )
    pool.primitives.rank(search)
    return search


def first_best(merits: Array) -> int:
    """The lowest place whose merit is the largest but for rounding."""
    best = merits.max()
    return int((merits >= best - abs(best) * (1 - SURE_SHARE)).argmax())


def all_merits(pool: Pool, search: Search) -> Array:
    """The merit of every candidate, in a search of one problem."""
    for step, (begin, end) in enumerate(pool.stretches(1), 1):
        pool.primitives.scan(search, pool.panel(begin, end), begin, end, False)
        _is_finished(pool, search, step)  # the wait lets Ctrl-C through
    return search.swap_gains[0]


def pam(pool: Pool, start: np.ndarray, max_iter: int, verbose: bool) -> Outcome:
    """Make the best of all swaps, until none helps."""
    search = new_search(pool, start[None], 1)
    report = reporter(verbose, "swap", max_iter)
    for done in range(1, max_iter + 1):
        best = first_best(all_merits(pool, search))
        pool.primitives.scan(search, pool.panel(best, best + 1), best, best + 1, True)
        if report:
            report(done)
        if search.calm[0]:
            break
    return _best_outcome(pool, search)


def fasterpam(pool: Pool, starts: np.ndarray, max_iter: int, verbose: bool = False) -> Outcome:
    """Cycle over the candidates, swapping after each batch, until a whole cycle makes no swap."""
    search = new_search(pool, starts, -(-pool.m // pool.batch))
    report = reporter(verbose, "candidate", max_iter * pool.m)
    cycles = ((cycle, *stretch) for cycle in range(max_iter) for stretch in pool.stretches(len(starts)))
    for step, (cycle, begin, end) in enumerate(cycles, 1):
        pool.primitives.scan(search, pool.panel(begin, end), begin, end, True)
        if report:
            report(cycle * pool.m + end)
        if _is_finished(pool, search, step):
            break
    return _best_outcome(pool, search)


def _is_finished(pool: Pool, search: Search, step: int) -> bool:
    """Looks only as often as the device is worth waiting for. Finished problems ignore the extra steps."""
    return step % pool.backend.steps_ahead == 0 and bool(on_host(search.calm).min() >= search.patience)


def _best_outcome(pool: Pool, search: Search) -> Outcome:
    costs = pool.costs(search.near)
    best = first_best(-costs)
    cycles = -(-int(search.visits[best]) // search.patience)
    converged = search.calm[best] >= search.patience
    return Outcome(on_host(search.medoids[best]), float(costs[best]), cycles, bool(converged))

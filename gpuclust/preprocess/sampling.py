"""The one sample of a file. Its size follows from the file's shape, and its rows from the seed."""

import numpy as np

from gpuclust.io.chunks import Chunk, ChunkedFile
from gpuclust.preprocess.column_selection import MOST_USEFUL_LEVELS

MOST_ROWS = 100_000
_USUAL_CELLS = 2**22
# Wide rows get more cells, as the largest k that is tried grows with the rows of the sample.
_ENOUGH_ROWS = 20_000
_MOST_CELLS = 2**24
_FEWEST_ROWS = 1000


def sample_size(n_rows: int, width: int) -> int:
    for_wide_rows = max(min(_ENOUGH_ROWS, _MOST_CELLS // width), _FEWEST_ROWS)
    return min(n_rows, MOST_ROWS, max(_USUAL_CELLS // width, for_wide_rows))


def draw_sample(file: ChunkedFile, seed: int) -> Chunk:
    """All columns of some rows, or of all rows if they are few."""
    named = {name.strip().casefold() for name in file.options.categorical}
    one_hot_width = sum(
        len(reader.levels)
        for name, reader in file.readers.items()
        if len(reader.levels) <= MOST_USEFUL_LEVELS or name.casefold() in named
    )
    size = sample_size(file.n_rows, file.row_width + one_hot_width)
    if size == file.n_rows:
        return file.take(np.arange(size))
    return file.take(
        np.sort(np.random.default_rng(seed).choice(file.n_rows, size, replace=False, shuffle=False))
    )

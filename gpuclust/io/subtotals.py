"""Subtotal rows in the middle of a file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.data import arrow
from gpuclust.frames.columns import Kind
from gpuclust.io.chunks import ChunkedFile

_SUBTOTAL = r"^\s*sub[- ]?totals?\W*$"
_ANY_TOTAL = r"^\s*((sub[- ]?)?totals?\b.{0,40}|.{0,40}\b(sub[- ]?)?totals?\W*)$"


def subtotal_rows(file: ChunkedFile) -> list[int]:
    """The rows, from 0, that are labelled "Subtotal", or such as "North total" and sum up those above."""
    rows = _labelled_rows(file, _ANY_TOTAL)
    if not len(rows):
        return []
    found = _labelled_rows(file, _SUBTOTAL)
    sums_up = np.zeros(len(rows), bool)
    for name in file.names:
        if file.readers[name].kind == Kind.NUMERIC:
            sums_up |= _sums_up(file, name, rows)
    # One alone is the total of the whole table, which `check_totals` asks about.
    found = np.union1d(found, rows[sums_up]) if sums_up.sum() > max(1, len(rows) / 2) else found
    return found.tolist() if 2 * len(found) < file.n_rows else []


def _labelled_rows(file: ChunkedFile, pattern: str) -> np.ndarray:
    def matches(texts: pa.Array) -> np.ndarray:
        return arrow.as_mask(pc.match_substring_regex(texts, pattern, ignore_case=True))

    found = [np.empty(0, np.int64)]
    for name in file.names:
        levels = file.readers[name].levels
        if file.is_open_text(name):
            found += [chunk.rows[matches(chunk.values[name])] for chunk in file.chunks([name])]
        elif levels and len(codes := np.flatnonzero(matches(pa.array(levels)))):
            found += [chunk.rows[np.isin(chunk.values[name], codes)] for chunk in file.chunks([name])]
    return np.unique(np.concatenate(found))


def _sums_up(file: ChunkedFile, name: str, rows: np.ndarray) -> np.ndarray:
    """Whether each of these rows holds the sum of the column since the one before, over several rows."""
    sums = np.zeros(len(rows) + 1)
    for chunk in file.chunks([name]):
        values = np.nan_to_num(chunk.values[name], posinf=0, neginf=0)
        sums += np.bincount(np.searchsorted(rows, chunk.rows), values, len(sums))
    own = file.take(rows, [name]).values[name]
    several = np.diff(rows, prepend=-1) > 2
    return several & (own != 0) & np.isclose(2 * own, sums[:-1], rtol=1e-3, atol=0)

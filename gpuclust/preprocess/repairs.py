"""What preparation may do unasked."""

from typing import NamedTuple


class Repairs(NamedTuple):
    """None applies to an array or an embedding."""

    cells: bool = False  # read tick boxes, answer scales and codes for unknown; drop row and day numbers
    distances: bool = False  # keep unrelated columns, gaps and far rows from shaping the clusters
    flags: bool = False  # damp rare ones
    logs: bool = False  # of skewed amounts
    densities: bool = False  # keep rounding and copies from passing for dense places
    fits_far_rows: bool = False  # as an algorithm that has noise can
    fits_all_rows: bool = False  # as limits on the clusters' sizes need

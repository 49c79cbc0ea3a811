"""Great-circle distances, as chords between unit vectors."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuclust.backend.protocol import Array, Backend
from gpuclust.distance.cells import Cells, replace_where
from gpuclust.errors import Message, Parameter

EARTH_RADIUS = 6_371_008.8  # metres: the mean radius
_POOR_WITHIN = 1e-5  # radians of 0 or of half a turn, where a chord has under 10 digits of the angle
_ROUNDED = 1 + 1e-6  # pi in float32 is more than pi
_WORDS = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LATITUDE = {"lat", "latitude"}
_LONGITUDE = {"lon", "lng", "long", "longitude"}


class Sphere(NamedTuple):
    """The radius that distances are given on, and the unit of the angles."""

    radius: float
    half_turn: float  # 180 for degrees, and pi for radians
    longitude_first: bool = False


def is_longitude_first(names: Sequence[str] | None) -> bool:
    """Whether two columns' names, such as "pickup_lng" and "pickup_lat", put longitude before latitude."""
    if names is None or len(names) != 2:
        return False
    first, second = ({word.lower() for word in _WORDS.findall(name)} for name in names)
    says_so = first & _LONGITUDE or second & _LATITUDE
    says_otherwise = first & _LATITUDE or second & _LONGITUDE
    return bool(says_so and not says_otherwise)


def _angles(rows: Array, state: Sphere) -> tuple[Array, Array]:
    """The float64 latitudes and longitudes of (n, 2) rows."""
    first, second = rows.astype(np.float64).T
    return (second, first) if state.longitude_first else (first, second)


def unit_vectors(backend: Backend, cells: Cells, state: Sphere) -> Array:
    """(n, 3) points on the unit sphere, from checked latitudes and longitudes."""
    xp = backend.xp
    half_turn = state.half_turn
    if cells.values.shape[1] != 2:
        raise ValueError(
            f"{cells.name} must have two columns, latitude then longitude, not {cells.values.shape[1]}."
        )
    if half_turn == 180:
        latitudes = "A latitude lies from -90 to 90. Put latitude first, then longitude."
        longitudes = "A longitude lies from -360 to 360 degrees."
    else:
        latitudes = Message(
            "'haversine' takes radians, latitude first. For degrees, use {geo}.",
            geo=Parameter("metric", "geo"),
        )
        longitudes = latitudes
    highest = half_turn / 2 * (1 if half_turn == 180 else _ROUNDED)
    north, east = (1, 0) if state.longitude_first else (0, 1)
    cells.refuse(xp, abs(cells.values[:, north, None]) > highest, latitudes, north)
    cells.refuse(xp, abs(cells.values[:, east, None]) > 2 * half_turn * _ROUNDED, longitudes, east)
    latitude, longitude = _angles(cells.values, state)
    # One place gets one vector, however its longitude is written, and at the poles too.
    turns = xp.floor(longitude / (2 * half_turn) + 0.5)
    longitude = (longitude - 2 * half_turn * turns) * (math.pi / half_turn)
    ring = _cosine(xp, latitude, half_turn)
    return xp.stack(
        [ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude * (math.pi / half_turn))], axis=1
    )


def _cosine(xp: Array, latitude: Array, half_turn: float) -> Array:
    """The cosine of a latitude, which is exactly 0 at the poles."""
    return xp.maximum(xp.sin((half_turn / 2 - abs(latitude)) * (math.pi / half_turn)), 0)


def polish(backend: Backend, matrix: Array, left: Array, right: Array, state: Sphere) -> None:
    """Nearly equal and nearly opposite places, by the haversine formula on the stored angles."""
    xp = backend.xp
    radius = state.radius
    half_turn = state.half_turn

    def exact(x: Array, y: Array) -> Array:
        lat_x, lon_x = _angles(x, state)
        lat_y, lon_y = _angles(y, state)
        half = math.pi / half_turn / 2
        wrap = half_turn * xp.rint((lon_x - lon_y) / (2 * half_turn))
        east = ((lon_x - wrap) - (lon_y + wrap)) * half
        rings = _cosine(xp, lat_x, half_turn) * _cosine(xp, lat_y, half_turn)
        near = xp.sin((lat_x - lat_y) * half) ** 2 + rings * xp.sin(east) ** 2
        far = xp.sin((lat_x + lat_y) * half) ** 2 + rings * xp.cos(east) ** 2
        return 2 * radius * xp.arctan2(xp.sqrt(near), xp.sqrt(far))

    low = radius * _POOR_WITHIN
    high = radius * (math.pi - _POOR_WITHIN)
    replace_where(xp, matrix, left, right, lambda part, _: (part < low) | (part > high), exact)

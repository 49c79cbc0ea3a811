"""Between a `Mixture` and the arrays that users give and see, whose shapes follow the covariance type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backend.protocol import on_host
from gpuclust.data.arrays import LARGEST_VALUE, as_array
from gpuclust.errors import Parameter, ParameterError
from gpuclust.mixture.model import diagonals

KINDS = ("full", "tied", "diag", "spherical")


def shape_of(kind: str, k: int, d: int) -> tuple[int, ...]:
    """The shape in which users see the covariances of k components of d columns."""
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]


def parameter_count(kind: str, k: int, d: int) -> int:
    """The free parameters of a mixture, for BIC and AIC."""
    triangle = d * (d + 1) // 2
    return k - 1 + k * d + {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}[kind]


def outward(matrices: np.ndarray, kind: str) -> np.ndarray:
    """A `Mixture`'s covariances or roots in the shape that users see."""
    if kind == "spherical":
        return matrices[:, 0].copy()
    return matrices[0] if kind == "tied" else matrices


def inward(matrices: np.ndarray, kind: str, d: int) -> np.ndarray:
    """Covariances or roots as users give them, in the shape that a `Mixture` holds."""
    if kind == "spherical":
        return matrices[:, None].repeat(d, axis=1)
    return matrices[None] if kind == "tied" else matrices


def squared(roots: np.ndarray) -> np.ndarray:
    """Each root times its transpose: one at a time for Ctrl-C, and without BLAS for repeatable bits."""
    if roots.ndim == 2:
        return roots * roots
    return np.stack([np.einsum("ij,lj->il", root, root) for root in roots])


def checked(given: Any, name: str, shape: tuple[int, ...], largest: float = np.inf) -> np.ndarray:
    """A float64 copy on the host of a user's finite array of `shape`."""
    try:
        array = on_host(as_array(given, name)).astype(np.float64, order="C", casting="same_kind")
    except TypeError:
        raise ParameterError(
            name, "{name} must be a dense array of real numbers.", name=Parameter(name)
        ) from None
    if array.shape != shape:
        raise ParameterError(
            name,
            "The shape of {name} is {found}; these components and columns need {shape}.",
            name=Parameter(name),
            found=array.shape,
            shape=shape,
        )
    if not (valid := abs(array) < largest).all():
        at = [int(i) for i in np.unravel_index(valid.argmin(), shape)]
        raise ParameterError(
            name,
            "{name}{at} is {value:g}, which is not finite or is too large.",
            name=Parameter(name),
            at=at,
            value=array[tuple(at)],
        )
    return array


def checked_weights(given: Any, name: str, k: int) -> np.ndarray:
    weights = checked(given, name, (k,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5:
        raise ParameterError(
            name,
            "{name} must be at least 0 and sum to 1, not {least:g} and {total:g}.",
            name=Parameter(name),
            least=weights.min(),
            total=weights.sum(),
        )
    return weights / weights.sum()


def checked_means(given: Any, name: str, k: int, d: int) -> np.ndarray:
    return checked(given, name, (k, d), LARGEST_VALUE * 2)


def from_precisions(
    precisions: np.ndarray, name: str, factorise: Callable[[np.ndarray], np.ndarray]
) -> dict[str, np.ndarray]:
    """A mixture's covariances and roots, from precisions in its own form."""
    with np.errstate(all="ignore"):
        if precisions.ndim == 3:
            units = np.sqrt(diagonals(precisions))
            skew = abs(precisions - precisions.transpose(0, 2, 1)) / units[:, :, None] / units[:, None]
            covariances = squared(factorise(precisions))
            roots = factorise(covariances)
            symmetric = skew.max(axis=(1, 2)) < 1e-4
        else:
            covariances = 1 / precisions
            roots = np.sqrt(precisions)
            symmetric = True
        sound = symmetric & ((diagonals(roots) > 0) & (diagonals(covariances) < np.inf)).all(axis=1)
    if not sound.all():
        raise ParameterError(
            name,
            "{name} must be symmetric and positive definite, and number {number} is not.",
            name=Parameter(name),
            number=sound.argmin(),
        )
    return {"covariances": covariances, "roots": roots}

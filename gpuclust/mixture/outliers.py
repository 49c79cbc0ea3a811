"""The mixture that outliers are scored under, in which a few rows cannot make themselves look ordinary."""

from collections.abc import Callable

import numpy as np

from gpuclust.mixture.model import Mixture

_HANDFUL = 10  # rows


def background(mixture: Mixture, n_rows: int, factorise: Callable[[np.ndarray], np.ndarray]) -> Mixture:
    """`mixture` without its components of a handful of rows, and with the others widened.

    A handful is under 10 rows, or too few to span the columns, and under half of an average component. Each
    covariance has their weighted mean added, so that a thin or collapsed one cannot have a towering density.
    """
    k, d = mixture.means.shape
    kept = (mixture.weights * n_rows >= max(_HANDFUL, d + 1)) | (mixture.weights >= 0.5 / k)
    weights = mixture.weights[kept] / mixture.weights[kept].sum()
    if len(mixture.covariances) == 1:  # tied
        covariances = 2 * mixture.covariances
    else:
        own = mixture.covariances[kept]
        covariances = own + np.einsum("c,c...->...", weights, own)
    roots = factorise(covariances) if covariances.ndim == 3 else 1 / np.sqrt(covariances)
    return Mixture(weights=weights, means=mixture.means[kept], covariances=covariances, roots=roots)

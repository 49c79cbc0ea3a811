"""Models of generated rows."""

import numpy as np

import gpuclust

CENTRES = np.array([[10.0, 1.0], [1.0, 10.0], [20.0, 20.0]])
CLUSTERERS = {
    "kmeans": lambda **given: gpuclust.KMeans(3, random_state=0, **given),
    "kmedoids": lambda **given: gpuclust.KMedoids(3, random_state=0, **given),
    "gmm": lambda **given: gpuclust.GaussianMixture(3, random_state=0, **given),
    "dbscan": lambda eps=1.0, **given: gpuclust.DBSCAN(eps, min_samples=3, **given),
    "hdbscan": lambda **given: gpuclust.HDBSCAN(6, 3, **given),
    "leiden": lambda **given: gpuclust.Leiden(random_state=0, **given),
    "agglomerative": lambda **given: gpuclust.AgglomerativeClustering(3, linkage="average", **given),
    "diana": lambda **given: gpuclust.DivisiveClustering(3, **given),
    "bisecting": lambda **given: gpuclust.DivisiveClustering(3, method="bisecting", random_state=0, **given),
}


def groups(seed=0):
    """36 positive rows, of which row i lies near centre i % 3."""
    return CENTRES[np.arange(36) % 3] + np.random.default_rng(seed).uniform(-0.4, 0.4, (36, 2))

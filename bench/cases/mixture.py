"""Gaussian mixtures: beside scikit-learn on the CPU, and torchgmm, tgmm and gmmx on the GPU."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import sklearn.mixture

import gpuclust
from bench import data
from bench.cases.judging import inertia_on, short
from bench.harness import OURS, Case, Contest

# The GPU peers' start-up cannot be switched off, so runs there are long enough to dwarf it.
ITERATIONS = {"cpu": 10, "cuda": 100}
_REG_COVAR, _JUDGED_ROWS = 1e-6, 50_000


def _start(means: np.ndarray, kind: str, iterations: int) -> dict[str, Any]:
    """Equal weights and unit covariances, in scikit-learn's terms."""
    k, d = means.shape
    units = np.tile(np.eye(d, dtype=means.dtype), (k, 1, 1)) if kind == "full" else np.ones_like(means)
    given = {"weights_init": np.full(k, 1 / k, means.dtype), "means_init": means, "precisions_init": units}
    return {"covariance_type": kind, "reg_covar": _REG_COVAR, "max_iter": iterations, "tol": 0, **given}


def _means(model: Any, X: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # a fixed number of iterations does not converge
        return model.fit(X).means_


def _torchgmm(X: Any, given: dict[str, Any]) -> Any:
    import torch
    from torchgmm.bayes import GaussianMixture

    trainer = {
        "max_epochs": given["max_iter"],
        "accelerator": "gpu",
        "devices": 1,
        "enable_progress_bar": False,
    }
    model = GaussianMixture(
        len(given["means_init"]),
        covariance_type=given["covariance_type"],
        init_means=torch.from_numpy(given["means_init"]),
        convergence_tolerance=-1e30,  # at 0 it stops once the likelihood ceases to rise
        covariance_regularization=_REG_COVAR,
        trainer_params=trainer,
    )
    return model.fit(torch.from_dlpack(X)).model_.means


def _tgmm(X: Any, given: dict[str, Any]) -> Any:
    import torch
    from tgmm import GaussianMixture

    shared = {name: given[name] for name in ("covariance_type", "reg_covar", "max_iter")} | {"tol": 1e-30}
    means, units = (torch.from_numpy(given[name]).cuda() for name in ("means_init", "precisions_init"))
    model = GaussianMixture(len(means), init_means=means, init_covariances=units, device="cuda", **shared)
    return _means(model, torch.from_dlpack(X))


def _gmmx(X: Any, given: dict[str, Any]) -> Any:
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    start = (jax.numpy.asarray(given[f"{name}_init"]) for name in ("means", "precisions", "weights"))
    model = GaussianMixtureModelJax.from_squeezed(*start, covariance_type=given["covariance_type"])
    fitter = EMFitter(max_iter=given["max_iter"], tol=0, reg_covar=_REG_COVAR)
    return np.asarray(fitter.fit(jax.dlpack.from_dlpack(X), model).gmm.means_numpy)


def iterations(
    device: str, make: Callable[..., Any], kind: str, n: int, d: int, k: int, share: float
) -> Contest:
    """A fixed number of iterations from the first k rows."""
    xp = np if device == "cpu" else import_module("cupy")
    X = make(xp, max(int(n * share), 8 * k * (d if kind == "full" else 1)), d, k)
    given = _start(data.host(X[:k]).copy(), kind, ITERATIONS[device] if share >= 0.001 else 2)
    contenders: dict[str, Any] = {
        OURS: partial(_means, gpuclust.GaussianMixture(k, device=device, **given), X)
    }
    if device == "cpu":
        contenders["scikit-learn"] = partial(_means, sklearn.mixture.GaussianMixture(k, **given), X)
    else:
        for name, peer in {"torchgmm": _torchgmm, "tgmm": _tgmm, "gmmx": _gmmx}.items():
            contenders[name] = partial(peer, X, given) if find_spec(name) else "not installed"
    return Contest(contenders, inertia_on(X, _JUDGED_ROWS))


def default_fit(n: int, d: int, k: int, share: float) -> Contest:
    X = data.blobs(np, max(int(n * share), min(n, 8 * k * d)), d, k)
    models = {
        OURS: gpuclust.GaussianMixture(k, random_state=0, device="cpu"),
        "scikit-learn": sklearn.mixture.GaussianMixture(k, random_state=0),
    }
    return Contest({name: partial(_means, model, X) for name, model in models.items()}, inertia_on(X))


CASES = [
    *(
        Case(
            f"em-{kind}-{make.__name__}-{short(n)}x{d}-k{k}",
            device,
            partial(iterations, device, make, kind, n, d, k),
            target,
        )
        for device, kind, n, d, k, target in [
            ("cpu", "full", 200_000, 16, 16, 6),
            ("cpu", "diag", 200_000, 16, 16, 4),
            ("cpu", "full", 50_000, 128, 16, 2),
            ("cuda", "full", 2_000_000, 16, 32, 3),
            ("cuda", "diag", 1_000_000, 128, 256, 3),
        ]
        for make in (data.blobs, data.gaussian)
    ),
    *(
        Case(f"mixture-fit-{short(n)}x{d}-k{k}", "cpu", partial(default_fit, n, d, k))
        for n, d, k in [(300, 4, 3), (200_000, 16, 16)]
    ),
]

"""The k-means estimator."""

from typing import Any, Self

from gpuclust import parameters
from gpuclust.backend.fallback import method_falls_back
from gpuclust.centroid import job
from gpuclust.centroid.dataset import Dataset
from gpuclust.centroid.model import CentresModel
from gpuclust.centroid.task import Outcome, Task
from gpuclust.data.sources.checkpoint import Checkpoint


class KMeans(CentresModel):
    """k-means clustering, with exact nearest centres, on the GPU or the CPU.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : {"euclidean", "cosine", "manhattan"}, default="euclidean"
        "cosine" is spherical k-means, and "manhattan" is k-medians.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        A callable is called as ``init(X, n_clusters, random_state=...)``.
    n_init : "auto" or int, default="auto"
        Starts to try, as one batch. "auto" is 10 for random and callable starts, and otherwise 1.
    refine : "auto" or bool, default="auto"
        Move poorly placed centres after converging. "auto" is on unless `init` is an array.
    max_iter : int, default=300
        The most iterations in one run of Lloyd's loop.
    tol : float, default=1e-4
        Stop when the centres' squared movement is at most `tol` times the mean column variance.
    verbose : bool, default=False
        Show progress and the time left on standard error.
    random_state : int, RandomState, Generator or None, default=None
    copy_x, algorithm
        Accepted for scikit-learn's sake. X is never changed, and the answer is always Lloyd's.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    n_jobs : int or None, default=None
        The most CPU threads to use.
    memory_limit : int, str or None, default=None
        The most memory to work in on the device, such as "512MB". Rows that need more are streamed.
    checkpoint : path or None, default=None
        A folder in which the fit keeps its state, and from which the same fit goes on.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        A copy, in the input's dtype, of the float64 centres that the model uses.
    labels_ : int32 array of shape (n_samples,)
        For a Dask array, a lazy one.
    inertia_ : float
        The weighted sum of squared Euclidean, cosine or Manhattan distances to the nearest centre.
    n_iter_ : int
        Iterations of the run on all rows that gave the result.
    device_ : str
        "cpu" or "cuda:N".
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        refine: bool | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool | int = False,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str = "auto",
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.refine = refine
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint

    @method_falls_back
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. `y` is ignored."""
        parameters.one_of("algorithm", self.algorithm, ("lloyd", "elkan"))
        task = Task.of(self, X)
        outcome = task.run(self._find_centres, sample_weight)
        self._publish(task, outcome)
        return self

    def _find_centres(self, task: Task, data: Dataset) -> Outcome:
        plan = job.plan_for(
            data,
            task.rows,
            n_clusters=self.n_clusters,
            init=self.init,
            n_init=self.n_init,
            refine=self.refine,
            max_iter=self.max_iter,
            tol=self.tol,
            verbose=self.verbose,
            random_state=task.seed,
            checkpoint=Checkpoint.of(self),
            memory_limit=task.placement.memory_limit,
        )
        return task.outcome(data, job.run(data, plan))

"""`KMeans`: the scikit-learn interface, as a thin layer over `kmeans()` and its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from ..arrays import Array
from ..core.callback import Step
from ..core.incremental import IncrementalState
from ..errors import FewDistinctRowsWarning, warn_caller
from ..io.paths import PathLike
from ..io.shards import is_stored
from ..runtime.executor import execute_job
from ..runtime.frames import is_frame
from ..runtime.options import Init, Resources, Seed
from ..runtime.validation import as_matrix, get_ndim, reshape_flat_array
from ..utils.keywords import suggest_fields
from .fit import Fit
from .model_input import align_columns, get_feature_names
from .partial_fit import fit_batch, restore_state
from .result import Clustering, replace_centers


class EmptyClusterWarning(FewDistinctRowsWarning, ConvergenceWarning):
    """`FewDistinctRowsWarning`, in a form that filters for scikit-learn's warning also match."""


@suggest_fields
@dataclass(eq=False, repr=False)
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means with exact labels, as a scikit-learn estimator.

    The parameters are those of `kmeans`, whose documentation has the details.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    metric : {"euclidean", "cosine", "manhattan"}, default="euclidean"
        "cosine" is spherical k-means, and "manhattan" is k-medians.
    init : {"auto", "k-means++", "random"}, array (k, d), data frame or callable, default="auto"
        The seeding method, the initial centres of plain Lloyd, or a function that returns them.
    n_init : int or "auto", default="auto"
        The number of runs, of which the best is kept. "auto" is one.
    max_iter : int, default=300
        The maximum number of centre updates in a run of Lloyd's iteration.
    tol : float, default=1e-4
        The tolerance of the stopping rules. With 0, stop when no label changes.
    algorithm : {"auto", "lloyd", "elkan"}, default="auto"
        "auto" and "elkan" search for the lowest inertia. "lloyd" is the textbook iteration.
    backend : {"auto", "numpy", "cupy", "torch", "jax"}, default="auto"
        The array library that runs the fit.
    kernels : {"auto", "portable", "cpu", "cuda"}, default="auto"
        The implementation of the operations over rows.
    random_state : int, Generator or RandomState, default=None
        The seed. The same integer gives the same result.
    n_threads : int, default=None
        The maximum number of CPU threads. None uses every core that the process is allowed.
    memory_limit : int or str, default=None
        The memory limit for streamed input, in bytes or as a size such as "2GB".
    callback : callable, default=None
        Called with each `Step`. A true result ends the fit.
    verbose : bool, default=False
        Show a progress bar on standard error.
    checkpoint : path, default=None
        A directory in which the fit records its progress.
    resume : bool, default=False
        Continue from `checkpoint`.
    compute_labels : bool, default=True
        False skips the last exact pass. `labels_` and `inertia_` are then None.
    size_min, size_max : int or array (k,), default=None
        The minimum and maximum number of rows in each cluster.
    copy_x : bool, default=True
        Has no effect, because the input is never changed.

    Attributes
    ----------
    result_ : Clustering
        The result of `kmeans`.
    cluster_centers_ : array (k, d)
        The centres. The methods use any others that are assigned to it.
    labels_, inertia_, n_iter_, converged_, backend_, kernels_
        The fields of `result_` with these names.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray (d,)
        The column names of a fitted data frame, if they are all strings.

    Examples
    --------
    >>> from xkmeans import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [0, 4], [9, 0], [9, 2]])
    >>> model.cluster_centers_.tolist()
    [[0.0, 2.0], [9.0, 1.0]]
    >>> model.predict([[1, 1], [8, 8]]).tolist()
    [0, 1]
    """

    n_clusters: int = 8
    _: KW_ONLY
    metric: str = "euclidean"
    init: Init = "auto"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    algorithm: str = "auto"
    backend: str = "auto"
    kernels: str = "auto"
    random_state: Seed = None
    n_threads: int | None = None
    memory_limit: int | str | None = None
    callback: Callable[[Step], object] | None = None
    verbose: bool = False
    checkpoint: PathLike | None = None
    resume: bool = False
    compute_labels: bool = True
    size_min: ArrayLike | None = None
    size_max: ArrayLike | None = None
    copy_x: bool = True

    def fit(self, X: object, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`, and return the estimator. `y` is ignored."""
        _reject_batch(X)
        with Fit(X, self.n_clusters, sample_weight, vars(self)) as fit:
            if fit.options.run_count > 1 and fit.options.has_given_centers:
                message = f"init gives the centres, so there is one run in place of n_init={self.n_init}."
                warn_caller(message, RuntimeWarning)
            self._store_result(fit.build_model(execute_job(fit.job, fit.solve), EmptyClusterWarning))
        self._store_feature_names(X)
        self._minibatch_state: IncrementalState | None = None
        return self

    def partial_fit(self, X: object, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Update the model with one more batch. `labels_` and `inertia_` are then those of this batch."""
        _reject_batch(X)
        state = getattr(self, "_minibatch_state", None)
        batch_count = 0 if state is None else self.n_iter_
        previous = self._get_model(X) if hasattr(self, "result_") else None
        if previous is not None:
            if state is None or previous.centers is not self.result_.centers:
                state = restore_state(previous)
            X = align_columns(X, previous.feature_names)
        fit = Fit(X, self.n_clusters, sample_weight, vars(self))
        result, self._minibatch_state = fit_batch(fit, state, batch_count)
        if previous is None:
            self._store_feature_names(X)
        else:
            result = replace(result, feature_names=previous.feature_names)
        self._store_result(result)
        return self

    def predict(self, X: object) -> Array:
        """Return the index (n,) of the nearest centre of each row of `X`."""
        return self._get_model(X).predict(X)

    def transform(self, X: object) -> Array:
        """Return the distances (n, k) from the rows of `X` to the centres."""
        return self._get_model(X).transform(X)

    def score(self, X: object, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of `X` under the fitted centres. `y` is ignored."""
        return self._get_model(X).score(X, sample_weight)

    def fit_predict(self, X: object, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """Cluster the rows of `X`, and return their labels (n,). `y` is ignored."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def fit_transform(self, X: object, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """Cluster the rows of `X`, and return their distances (n, k) to the centres. `y` is ignored."""
        return self.fit(X, sample_weight=sample_weight)._get_model().transform(X)

    def save(self, path: PathLike) -> None:
        """Write the model to an `.npz` file that `xkmeans.load` opens."""
        self._get_model().save(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.cluster_centers_.shape[0]

    def _store_result(self, result: Clustering) -> None:
        self.result_ = result
        self.n_features_in_ = result.centers.shape[1]
        self.cluster_centers_ = result.centers
        self.labels_ = result.labels
        self.inertia_ = result.inertia
        self.n_iter_ = result.n_iter
        self.converged_ = result.converged
        self.backend_ = result.backend
        self.kernels_ = result.kernels

    def _store_feature_names(self, X: object) -> None:
        """As in scikit-learn, only string names count. `result_` records names of any type."""
        if is_frame(X) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(list(X.columns), object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    def _get_model(self, X: object = None) -> Clustering:
        """Validate `X`, and return the result with any changes to `cluster_centers_` or the resources."""
        if not hasattr(self, "result_"):
            raise NotFittedError("This KMeans is not fitted yet. Call fit first.")
        result = self.result_
        _reject_batch(X)
        if self.n_features_in_ == 1 and reshape_flat_array(X) is not X:
            as_matrix(X)  # raises the error for a flat array, as scikit-learn does
        if X is not None and result.preparation is None and not is_stored(X):
            shape: tuple[int, ...] = () if is_torch_array(X) else getattr(X, "shape", ())
            has_other_dimension = len(shape) == 2 and shape[1] != self.n_features_in_
            has_names = hasattr(self, "feature_names_in_")
            has_other_names = has_names and get_feature_names(X) != result.feature_names
            if has_other_names or has_other_dimension:  # scikit-learn's own errors and warnings
                validate_data(self, X, skip_check_array=True, reset=False)
        result = replace_centers(result, self.cluster_centers_)
        resources = (self.backend, self.kernels, self.n_threads, self.memory_limit)
        if resources == tuple(vars(result.resources).values()):
            return result
        return replace(result, resources=Resources(*resources))


def _reject_batch(X: object) -> None:
    if get_ndim(X) == 3:
        raise ValueError("KMeans takes one 2-D matrix, and X is 3-D. kmeans() takes a batch.")

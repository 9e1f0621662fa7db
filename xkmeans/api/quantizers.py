"""The product and the residual quantizer: several codebooks, whose indices form one code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, generate_slices, get_array_context, move_array, to_host
from ..core.incremental import fit_codebooks
from ..io.paths import PathLike
from ..runtime.executor import execute_job
from ..runtime.options import Resources, Seed, as_positive_integer, draw_seed
from ..runtime.validation import as_labels
from ..utils.keywords import suggest_fields, suggest_keywords
from ..utils.sampling import draw_row_indices
from .fit import Fit, kmeans
from .model_file import write_model
from .quantizer_rows import QuantizerRows
from .result import Clustering

_SAMPLE_ROWS_PER_CLUSTER = 256
# Within these bounds, a product quantizer is trained online, which is far faster than the default search.
_MAX_ONLINE_WIDTH = 32
_MIN_ONLINE_ROWS_PER_CLUSTER = 64


@dataclass(eq=False, kw_only=True)
class Quantizer(ABC):
    """Several codebooks of k centers each. A row's code has one index for each codebook."""

    kind: ClassVar[str]  # in the model file

    sample_size: int | None = None
    random_state: Seed = None
    backend: str = "auto"
    kernels: str = "auto"
    n_threads: int | None = None

    def __post_init__(self) -> None:
        self.n_clusters: int = as_positive_integer("n_clusters", self.n_clusters)
        if self.sample_size is None:
            self.sample_size = _SAMPLE_ROWS_PER_CLUSTER * self.n_clusters
        self.sample_size = as_positive_integer("sample_size", self.sample_size)
        self._resources = Resources(self.backend, self.kernels, self.n_threads)
        self._model: Clustering | None = None
        self._feature_names: tuple[str, ...] | None = None

    @property
    def codebooks(self) -> Array:
        """The centres of each codebook, as one 3-D array."""
        return self._get_model().centers

    def fit(self, X: object) -> Self:
        """Train the codebooks on at most `sample_size` rows of `X`, and return the quantiser.

        Parameters
        ----------
        X : array (n, d), data frame, sparse matrix or paths
            The rows. Of files, only the sample is held in memory.
        """
        rows = QuantizerRows(X)
        seed = draw_seed(self.random_state)
        indices = draw_row_indices(rows.row_count, self.sample_size or rows.row_count, seed)
        if len(indices) < self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters:,} needs at least as many rows, but X has "
                f"{rows.row_count:,} and sample_size is {self.sample_size:,}."
            )
        codebooks = move_array(self._train_codebooks(rows.take_rows(indices), seed), rows.output_context)
        model = Clustering.from_centers(codebooks, **vars(self._resources))
        self._model = replace(model, input_paths=rows.paths)
        self._feature_names = rows.feature_names
        return self

    def decode(self, codes: ArrayLike) -> Array:
        """Reconstruct rows from their codes.

        Parameters
        ----------
        codes : array of integers (n, number of codebooks)
            The result of `encode`.

        Returns
        -------
        array (n, d)
            The approximate rows, as the type of array that `codes` is.
        """
        indices = as_labels(codes, "codes", range(self.n_clusters), get_array_context(self.codebooks))
        codebook_count = self.codebooks.shape[0]
        if indices.ndim != 2 or indices.shape[1] != codebook_count:
            raise ValueError(f"codes must have shape (n, {codebook_count}); got {tuple(indices.shape)}.")
        return self._decode_indices(indices)

    def save(self, path: PathLike) -> None:
        """Write the codebooks to an `.npz` file that `xkmeans.load` opens.

        Parameters
        ----------
        path : path
            The file. It is replaced whole or not at all, and must not be an input of the fit.
        """
        options = {name: getattr(self, name) for name in ("sample_size", "balanced") if hasattr(self, name)}
        state = {"kind": self.kind, "options": options, "columns": self._feature_names}
        write_model(self._get_model(), path, quantizer=state)

    def _get_model(self) -> Clustering:
        """The codebooks as a batch of models."""
        if self._model is None:
            raise ValueError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def _fit_codebook(self, rows: Array, seed: int, **options: Any) -> Clustering:
        return kmeans(rows, self.n_clusters, random_state=seed, **vars(self._resources), **options)

    def _compute_codes(self, rows: QuantizerRows, dimension: int) -> np.ndarray:
        """The codes on the host, in the narrowest unsigned type. `dimension` is that of the fitted rows."""
        if rows.dimension != dimension:
            raise ValueError(f"X has {rows.dimension} columns, but the quantiser was fitted on {dimension}.")
        model = self._get_model()
        codes = np.empty((rows.row_count, model.centers.shape[0]), np.min_scalar_type(self.n_clusters - 1))
        for row_range, block in rows.iterate_blocks():
            codes[row_range] = to_host(self._label_block(model, block)).T
        return codes

    @abstractmethod
    def _train_codebooks(self, sample: Array, seed: int) -> Array: ...

    @abstractmethod
    def _label_block(self, model: Clustering, block: Array) -> Array:
        """The index of each row in each codebook, (codebooks, rows)."""

    @abstractmethod
    def _decode_indices(self, indices: Array) -> Array: ...


@suggest_fields
@dataclass(eq=False)
class ProductQuantizer(Quantizer):
    """Compress each row to one index for each of its subvectors.

    Parameters
    ----------
    n_subvectors : int
        The number of equal parts into which the columns are split. It must divide their number, d.
    n_clusters : int, default=256
        The number of centres in the codebook of each subvector.
    sample_size : int, default=None
        The maximum number of training rows. None means 256 for each centre.
    random_state : int, Generator or RandomState, default=None
        The seed of the sample and of the fits.
    backend, kernels : str, default="auto"
        As for `kmeans`.
    n_threads : int, default=None
        The maximum number of CPU threads.

    Attributes
    ----------
    codebooks : array (n_subvectors, n_clusters, d // n_subvectors)
        The centres, in the layout of faiss's product quantiser.

    Examples
    --------
    >>> from xkmeans import ProductQuantizer
    >>> X = [[0, 0, 5, 5], [0, 0, 7, 7], [1, 1, 5, 5], [1, 1, 7, 7]]
    >>> quantizer = ProductQuantizer(2, n_clusters=2, random_state=0).fit(X)
    >>> codes = quantizer.encode(X)
    >>> codes.shape, codes.dtype.name
    ((4, 2), 'uint8')
    >>> quantizer.decode(codes).tolist() == X
    True
    """

    kind = "product"

    n_subvectors: int
    n_clusters: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_subvectors = as_positive_integer("n_subvectors", self.n_subvectors)

    def encode(self, X: object) -> Array:
        """Find the nearest centre of each subvector of each row.

        Parameters
        ----------
        X : array (n, d), data frame, sparse matrix or paths
            The rows, which are read in blocks.

        Returns
        -------
        array (n, n_subvectors)
            The codes, in the narrowest unsigned integer type, as the type of array that `X` is.
        """
        rows = QuantizerRows(X, self._feature_names)
        codes = self._compute_codes(rows, self.n_subvectors * self.codebooks.shape[2])
        return move_array(codes, rows.output_context)

    def _train_codebooks(self, sample: Array, seed: int) -> Array:
        if (dimension := sample.shape[1]) % self.n_subvectors:
            raise ValueError(
                f"n_subvectors={self.n_subvectors} does not divide the {dimension} columns of X."
            )
        subvectors = self._split_rows(sample)
        _, row_count, width = subvectors.shape
        if width > _MAX_ONLINE_WIDTH or row_count < _MIN_ONLINE_ROWS_PER_CLUSTER * self.n_clusters:
            return self._fit_codebook(subvectors, seed, compute_labels=False).centers
        job = Fit(subvectors, self.n_clusters, None, vars(self._resources)).job
        return execute_job(job, fit_codebooks, self.n_clusters, seed).value

    def _label_block(self, model: Clustering, block: Array) -> Array:
        return model.predict(self._split_rows(block))

    def _decode_indices(self, indices: Array) -> Array:
        xp = get_array_context(indices).xp
        subvectors = self._get_model().decode(indices.T)
        dimension = self.n_subvectors * subvectors.shape[2]
        return xp.reshape(xp.permute_dims(subvectors, (1, 0, 2)), (indices.shape[0], dimension))

    def _split_rows(self, rows: Array) -> Array:
        """The rows (n, d) as a batch (n_subvectors, n, d // n_subvectors)."""
        xp = get_array_context(rows).xp
        return xp.permute_dims(xp.reshape(rows, (rows.shape[0], self.n_subvectors, -1)), (1, 0, 2))


@suggest_fields
@dataclass(eq=False)
class ResidualQuantizer(Quantizer):
    """Compress each row to a sequence of indices, from coarse to fine, whose centres sum to about the row.

    Parameters
    ----------
    n_levels : int
        The number of codebooks, and so the length of a code.
    n_clusters : int, default=256
        The number of centres in each codebook.
    balanced : bool, default=False
        Train each codebook with clusters of equal size, so that its indices are used more evenly.
    sample_size : int, default=None
        The maximum number of training rows. None means 256 for each centre.
    random_state : int, Generator or RandomState, default=None
        The seed of the sample and of the fits.
    backend, kernels : str, default="auto"
        As for `kmeans`.
    n_threads : int, default=None
        The maximum number of CPU threads.

    Attributes
    ----------
    codebooks : array (n_levels, n_clusters, d)
        The centres of each level.

    Examples
    --------
    >>> from xkmeans import ResidualQuantizer
    >>> X = [[0, 0], [0, 2], [100, 0], [100, 2]]
    >>> quantizer = ResidualQuantizer(2, n_clusters=2, random_state=0).fit(X)
    >>> quantizer.decode(quantizer.encode(X)).tolist() == X
    True
    >>> sorted(quantizer.encode([[0, 0], [0, 0]], unique=True)[:, 1].tolist())
    [0, 1]
    """

    kind = "residual"

    n_levels: int
    n_clusters: int = 256
    balanced: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.n_levels = as_positive_integer("n_levels", self.n_levels)
        self.balanced = bool(self.balanced)

    @suggest_keywords
    def encode(self, X: object, *, unique: bool = False) -> Array:
        """Find, level by level, the centre that is nearest to what is left of each row.

        Parameters
        ----------
        X : array (n, d), data frame, sparse matrix or paths
            The rows, which are read in blocks.
        unique : bool, default=False
            Give each row of `X` its own code. Rows that share all but the last index get different last
            indices, with the least total error. More than `n_clusters` such rows raise ValueError.

        Returns
        -------
        array (n, n_levels)
            The codes, in the narrowest unsigned integer type, as the type of array that `X` is.
        """
        rows = QuantizerRows(X, self._feature_names)
        codes = self._compute_codes(rows, self.codebooks.shape[2])
        if unique:
            self._separate_codes(rows, codes)
        return move_array(codes, rows.output_context)

    def _train_codebooks(self, sample: Array, seed: int) -> Array:
        row_count = sample.shape[0]
        limits = {}
        if self.balanced:
            limits = {"size_min": row_count // self.n_clusters, "size_max": -(-row_count // self.n_clusters)}
        codebooks = []
        residuals = sample
        for level in range(self.n_levels):
            model = self._fit_codebook(residuals, seed + level, **limits)
            codebooks.append(model.centers)
            # The next level must see the residuals that `encode` will give it, which has no limits.
            residuals = residuals - model.decode(model.predict(residuals) if limits else model.labels)
        return get_array_context(sample).xp.stack(codebooks)

    def _label_block(self, model: Clustering, block: Array) -> Array:
        labels = [model[0].predict(block)]
        for level in range(1, self.n_levels):
            block = block - model[level - 1].decode(labels[-1])
            labels.append(model[level].predict(block))
        return get_array_context(block).xp.stack(labels)

    def _decode_indices(self, indices: Array) -> Array:
        model = self._get_model()
        return sum(model[level].decode(indices[:, level]) for level in range(self.n_levels))

    def _separate_codes(self, rows: QuantizerRows, codes: np.ndarray) -> None:
        """Reassign the last index, in place, within each prefix in which a code is repeated.

        This is `assign(size_max=1)`, for which SciPy's matching is much faster on many small groups.
        """
        from scipy.optimize import linear_sum_assignment

        model = self._get_model()
        groups = self._find_colliding_groups(codes)
        largest_size = max(map(len, groups), default=1)
        for chunk in generate_slices(len(groups), rows.block_rows // largest_size):
            indices = np.sort(np.concatenate(groups[chunk]))
            residuals = to_host(rows.take_rows(indices))
            for level in range(self.n_levels - 1):
                residuals = residuals - model[level].decode(codes[indices, level])
            costs = model[-1].transform(residuals) ** 2
            for members in groups[chunk]:
                codes[members, -1] = linear_sum_assignment(costs[np.searchsorted(indices, members)])[1]

    def _find_colliding_groups(self, codes: np.ndarray) -> list[np.ndarray]:
        """The row indices of each prefix that holds a repeated code."""
        order = np.lexsort(codes.T[::-1])
        is_changed = codes[order[1:]] != codes[order[:-1]]
        starts = np.flatnonzero(np.r_[True, is_changed[:, :-1].any(axis=1)])
        sizes = np.diff(starts, append=len(codes))
        if sizes.max() > self.n_clusters:
            prefix = codes[order[starts[sizes.argmax()]], :-1].tolist()
            raise ValueError(
                f"{sizes.max():,} rows share the prefix {prefix}, but the last level has only "
                f"{self.n_clusters:,} codes. Raise n_levels or n_clusters, or remove duplicate rows."
            )
        has_repeat = np.logical_or.reduceat(np.r_[False, ~is_changed.any(axis=1)], starts)
        return [order[starts[index] : starts[index] + sizes[index]] for index in np.flatnonzero(has_repeat)]

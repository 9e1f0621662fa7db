"""Residual quantization: each codebook is fitted to the error that the previous ones leave."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arrays import Array, generate_slices, get_array_context, move_array, to_host
from ..runtime.options import Resources, Seed, as_positive_integer
from ..utils.keywords import suggest_keywords
from .quantizer import Quantizer
from .quantizer_rows import QuantizerRows
from .result import Clustering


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

    @suggest_keywords
    def __init__(
        self,
        n_levels: int,
        n_clusters: int = 256,
        balanced: bool = False,
        *,
        sample_size: int | None = None,
        random_state: Seed = None,
        backend: str = "auto",
        kernels: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        super().__init__(n_clusters, sample_size, random_state, Resources(backend, kernels, n_threads))
        self.n_levels = as_positive_integer("n_levels", n_levels)
        self.balanced = bool(balanced)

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
        dimension = self.codebooks.shape[2]
        rows = QuantizerRows(X, self._feature_names)
        codes = self._compute_codes(rows, dimension)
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
        model = self._make_model()
        return sum(model[level].decode(indices[:, level]) for level in range(self.n_levels))

    def _get_saved_options(self) -> dict[str, Any]:
        return super()._get_saved_options() | {"balanced": self.balanced}

    def _separate_codes(self, rows: QuantizerRows, codes: np.ndarray) -> None:
        """Reassign the last index, in place, within each prefix in which a code is repeated.

        This is `assign(size_max=1)`, for which SciPy's matching is much faster on many small groups.
        """
        from scipy.optimize import linear_sum_assignment

        model = self._make_model()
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

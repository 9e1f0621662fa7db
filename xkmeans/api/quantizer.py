"""What the product and the residual quantizer share: the sample, the blocks, the codes and the file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, get_array_context, move_array, to_host
from ..io.paths import PathLike
from ..runtime.options import Options, Resources, Seed, as_positive_integer
from ..runtime.validation import as_labels
from ..utils.sampling import draw_row_indices
from .fit import kmeans
from .model_file import write_model
from .quantizer_rows import QuantizerRows
from .result import Clustering

_SAMPLE_ROWS_PER_CLUSTER = 256


class Quantizer(ABC):
    """Several codebooks of k centers each. A row's code has one index for each codebook."""

    kind: ClassVar[str]  # in the model file

    def __init__(
        self, n_clusters: int, sample_size: int | None, random_state: Seed, resources: Resources
    ) -> None:
        self.n_clusters = as_positive_integer("n_clusters", n_clusters)
        self.sample_size = _SAMPLE_ROWS_PER_CLUSTER * self.n_clusters
        if sample_size is not None:
            self.sample_size = as_positive_integer("sample_size", sample_size)
        self.random_state = random_state
        self._resources = resources
        self._codebooks: Array = None
        self._feature_names: tuple[str, ...] | None = None
        self._input_paths: tuple[Path, ...] = ()

    @property
    def codebooks(self) -> Array:
        """The centres of each codebook, as one 3-D array."""
        if self._codebooks is None:
            raise ValueError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._codebooks

    def fit(self, X: object) -> Self:
        """Train the codebooks on at most `sample_size` rows of `X`, and return the quantiser.

        Parameters
        ----------
        X : array (n, d), data frame, sparse matrix or paths
            The rows. Of files, only the sample is held in memory.
        """
        rows = QuantizerRows(X)
        seed = Options(random_state=self.random_state).draw_seed()
        indices = draw_row_indices(rows.row_count, self.sample_size, seed)
        if len(indices) < self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters:,} needs at least as many rows, but X has "
                f"{rows.row_count:,} and sample_size is {self.sample_size:,}."
            )
        self._codebooks = move_array(
            self._train_codebooks(rows.take_rows(indices), seed), rows.output_context
        )
        self._feature_names = rows.feature_names
        self._input_paths = rows.paths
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
        model = replace(self._make_model(), input_paths=self._input_paths)
        state = {"kind": self.kind, "options": self._get_saved_options(), "columns": self._feature_names}
        write_model(model, path, quantizer=state)

    @classmethod
    def _from_saved(cls, codebooks: np.ndarray, state: dict[str, Any]) -> Self:
        codebook_count, n_clusters, _ = codebooks.shape
        quantizer = cls(codebook_count, n_clusters, **state["options"])
        quantizer._codebooks = codebooks
        quantizer._feature_names = state["columns"]
        return quantizer

    def _get_saved_options(self) -> dict[str, Any]:
        return {"sample_size": self.sample_size}

    def _make_model(self) -> Clustering:
        """The codebooks as a batch of models."""
        return Clustering.from_centers(self.codebooks, **vars(self._resources))

    def _fit_codebook(self, rows: Array, seed: int, **options: Any) -> Clustering:
        return kmeans(rows, self.n_clusters, random_state=seed, **vars(self._resources), **options)

    def _compute_codes(self, rows: QuantizerRows, dimension: int) -> np.ndarray:
        """The codes on the host, in the narrowest unsigned type. `dimension` is that of the fitted rows."""
        if rows.dimension != dimension:
            raise ValueError(f"X has {rows.dimension} columns, but the quantiser was fitted on {dimension}.")
        model = self._make_model()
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

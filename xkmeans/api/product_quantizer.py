"""Product quantization: one codebook for each group of consecutive columns."""

from __future__ import annotations

from ..arrays import Array, get_array_context, move_array
from ..core.incremental import fit_codebooks
from ..runtime.executor import execute_job
from ..runtime.options import Resources, Seed, as_positive_integer
from ..utils.keywords import suggest_keywords
from .fit import prepare_fit
from .quantizer import Quantizer
from .quantizer_rows import QuantizerRows
from .result import Clustering

# Within these bounds, online updates end about 1% above the default search at most, and far sooner.
_MAX_ONLINE_WIDTH = 32
_MIN_ONLINE_ROWS_PER_CLUSTER = 64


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

    @suggest_keywords
    def __init__(
        self,
        n_subvectors: int,
        n_clusters: int = 256,
        *,
        sample_size: int | None = None,
        random_state: Seed = None,
        backend: str = "auto",
        kernels: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        super().__init__(n_clusters, sample_size, random_state, Resources(backend, kernels, n_threads))
        self.n_subvectors = as_positive_integer("n_subvectors", n_subvectors)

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
        dimension = self.n_subvectors * self.codebooks.shape[2]
        rows = QuantizerRows(X, self._feature_names)
        return move_array(self._compute_codes(rows, dimension), rows.output_context)

    def _train_codebooks(self, sample: Array, seed: int) -> Array:
        if (dimension := sample.shape[1]) % self.n_subvectors:
            raise ValueError(
                f"n_subvectors={self.n_subvectors} does not divide the {dimension} columns of X."
            )
        subvectors = self._split_rows(sample)
        _, row_count, width = subvectors.shape
        if width > _MAX_ONLINE_WIDTH or row_count < _MIN_ONLINE_ROWS_PER_CLUSTER * self.n_clusters:
            return self._fit_codebook(subvectors, seed, compute_labels=False).centers
        job = prepare_fit(subvectors, self.n_clusters, None, vars(self._resources)).job
        return execute_job(job, fit_codebooks, self.n_clusters, seed).value

    def _label_block(self, model: Clustering, block: Array) -> Array:
        return model.predict(self._split_rows(block))

    def _decode_indices(self, indices: Array) -> Array:
        xp = get_array_context(indices).xp
        subvectors = self._make_model().decode(indices.T)
        row_count = indices.shape[0]
        dimension = self.n_subvectors * subvectors.shape[2]
        return xp.reshape(xp.permute_dims(subvectors, (1, 0, 2)), (row_count, dimension))

    def _split_rows(self, rows: Array) -> Array:
        """The rows (n, d) as a batch (n_subvectors, n, d // n_subvectors)."""
        xp = get_array_context(rows).xp
        return xp.permute_dims(xp.reshape(rows, (rows.shape[0], self.n_subvectors, -1)), (1, 0, 2))

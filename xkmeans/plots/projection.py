"""A two-dimensional view of a sample of rows, shared by the scatter plot and the iteration plots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from ..analysis.features import get_display_names, get_log_columns, restore_units
from ..analysis.inputs import compute_assignment, get_feature_matrix, prepare_host_points, select_rows
from ..analysis.outliers import MIN_SEGMENT_ROWS, find_outlier_clusters
from ..analysis.pca import PrincipalComponents, fit_pca
from ..analysis.sampling import limit_sample_rows, sample_stratified_rows
from ..api.result import Clustering
from ..arrays import Array, is_sparse
from ..io.distances import is_geographic
from .style import set_log_scale
from .text import get_literal_text_properties, truncate_text

_MAX_POINTS = 20_000  # more only add overplotting
_MAX_FEW_POINTS = 1500  # more are fainter, and are rasterized to keep PDF and SVG files small
_MAX_AXIS_LABEL_LENGTH = 50
_MAX_ASPECT_LATITUDE = 80  # nearer a pole, a map would be too narrow to read
_OUTLIER_PADDING = (
    0.08  # outliers are drawn this far outside the range of the other rows, as a fraction of it
)


class Projection:
    """Sampled rows in two dimensions: the features themselves if d ≤ 2, or else two principal components.

    Coordinates are drawn as a map, with the longitude on the x axis.
    Clusters of outliers are drawn at the axis limits, so that they do not compress the other rows.
    """

    def __init__(self, data: object, model: Clustering, max_points: int = _MAX_POINTS) -> None:
        matrix = get_feature_matrix(data, model)
        self.model = model
        self.total_row_count, self.feature_count = matrix.shape
        if not is_sparse(matrix):
            max_points = limit_sample_rows(max_points, self.feature_count)
        labels, distances = compute_assignment(matrix, model)
        indices = sample_stratified_rows(labels, max_points, 2 * MIN_SEGMENT_ROWS, None).indices
        indices = np.random.default_rng(0).permutation(indices)  # so that the drawing order favors no cluster
        self.rows = select_rows(matrix, indices)
        self.labels = labels[indices]
        sizes = np.bincount(labels, minlength=model.centers.shape[0])
        is_inlier = ~np.isin(self.labels, find_outlier_clusters(model, sizes, distances.mean()))

        points = prepare_host_points(self.rows, model.metric)
        self.pca: PrincipalComponents | None = None
        self._map_center: np.ndarray | None = None  # (longitude, latitude), if the rows are coordinates
        if is_geographic(model):
            self._map_center = restore_units(points.mean(axis=0), model)[::-1]
            self._axis_labels = get_display_names(data, model)[::-1]
        elif self.feature_count > 2:
            self.pca = fit_pca(points[is_inlier], 2)
            self._axis_labels = [
                f"Component {number} ({ratio:.0%} of the variance)"
                for number, ratio in enumerate(self.pca.explained_variance_ratio, 1)
            ]
        else:
            self._axis_labels = [*get_display_names(data, model), ""][:2]
        coordinates = self._reduce_dimensions(points)
        inliers = coordinates[is_inlier]
        padding = _OUTLIER_PADDING * np.ptp(inliers, axis=0)
        padding[padding == 0] = np.inf  # on an axis where the other rows are equal, nothing is compressed
        self._limits = (inliers.min(axis=0) - padding, inliers.max(axis=0) + padding)
        self.is_outlier = (coordinates != coordinates.clip(*self._limits)).any(axis=1)
        self.points = self._convert_to_plot_units(coordinates)
        if self.feature_count == 1:  # vertical jitter shows the density at each value
            self.points[:, 1] = np.random.default_rng(0).uniform(-1, 1, len(indices))

    def project_points(self, rows: Array) -> np.ndarray:
        """Return the plot coordinates (m, 2) of `rows` in the model's feature space."""
        return self._convert_to_plot_units(
            self._reduce_dimensions(prepare_host_points(rows, self.model.metric))
        )

    def draw_points(self, ax: Axes, colors: np.ndarray, marker_scale: float = 1) -> PathCollection:
        point_count = len(self.points)
        if self._map_center is not None:
            # A degree of longitude is shorter than one of latitude, except at the equator.
            latitude = min(abs(self._map_center[1]), _MAX_ASPECT_LATITUDE)
            # The limits grow to fill the axes. Matplotlib allows that only if the axes are not shared.
            is_shared = len(ax.get_shared_x_axes().get_siblings(ax)) > 1
            ax.set_aspect(1 / np.cos(np.radians(latitude)), adjustable="box" if is_shared else "datalim")
            ax.xaxis.set_major_formatter(
                lambda value, _: f"{round((value + 180) % 360 - 180, 6):.9g}".replace("-", "−")
            )
        elif self.pca is None:
            log_columns = get_log_columns(self.model)
            for axis_name, label, values in zip("xy", self._axis_labels, self.points.T, strict=True):
                if label in log_columns:
                    set_log_scale(ax, axis_name, values)
        if self.feature_count == 1:
            ax.set(yticks=[], ylim=(-2.5, 2.5))
        return ax.scatter(
            self.points[:, 0],
            self.points[:, 1],
            c=colors,
            s=np.clip(9000 / point_count**0.8, 4, 45) * marker_scale,
            alpha=0.85 if point_count < _MAX_FEW_POINTS else 0.55,
            linewidths=0,
            rasterized=point_count > _MAX_FEW_POINTS,
        )

    def label_axes(self, ax: Axes, font_size: float = 10) -> None:
        labels = [truncate_text(label, _MAX_AXIS_LABEL_LENGTH) for label in self._axis_labels]
        for index, scale in enumerate([ax.get_xscale(), ax.get_yscale()]):
            labels[index] += "" if scale == "linear" else " (log scale)"
        properties = get_literal_text_properties(labels)
        ax.set_xlabel(labels[0], size=font_size, **properties)
        ax.set_ylabel(labels[1], size=font_size, **properties)

    def _reduce_dimensions(self, points: Array) -> np.ndarray:
        if self._map_center is not None:
            latitudes, longitudes = restore_units(points, self.model).T
            # The map's edge is opposite the rows, so that the date line splits no cluster.
            west_edge = self._map_center[0] - 180
            return np.column_stack([west_edge + (longitudes - west_edge) % 360, latitudes])
        if self.pca is not None:
            return self.pca.transform(points)
        return points.toarray() if is_sparse(points) else points

    def _convert_to_plot_units(self, coordinates: np.ndarray) -> np.ndarray:
        coordinates = coordinates.clip(*self._limits)
        if self.pca is not None or self._map_center is not None:
            return coordinates
        return np.pad(restore_units(coordinates, self.model), ((0, 0), (0, 2 - self.feature_count)))

"""A two-dimensional view of a sample of rows, shared by the scatter plot and the iteration plots."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from ..analysis.features import get_display_names, get_log_columns, restore_units
from ..analysis.inputs import get_feature_matrix, get_labels, prepare_host_points, select_rows
from ..analysis.outliers import MIN_SEGMENT_ROWS
from ..analysis.pca import PrincipalComponents, fit_pca
from ..analysis.sampling import limit_sample_rows, sample_stratified_rows
from ..api.result import Clustering
from ..arrays import Array, is_sparse
from ..io.distances import is_geographic
from .style import hide_top_and_right_spines, set_log_scale
from .text import get_literal_text_properties, truncate_text

_MAX_POINTS = 20_000  # more only add overplotting
_MAX_FEW_POINTS = 1500  # more are fainter, and are rasterized to keep PDF and SVG files small
_MAX_AXIS_LABEL_LENGTH = 50
_MAX_ASPECT_LATITUDE = 80  # nearer a pole, a map would be too narrow to read
_INLIER_QUANTILE = 0.05  # the central range of an axis excludes this share at each end
_OUTLIER_RANGE_FACTOR = 1.5  # outliers lie this many central ranges outside it: 6.6σ for a Gaussian
_OUTLIER_RADIUS_FACTOR = 4  # PCA omits rows this many times farther out than 95% of the rows


class Projection:
    """Sampled rows in two dimensions: the features themselves if d ≤ 2, or else two principal components.

    Coordinates are drawn as a map, with the longitude on the x axis.
    Outliers are drawn at the axis limits, so that they do not compress the other rows. No segment is.
    """

    def __init__(self, data: object, model: Clustering, max_points: int = _MAX_POINTS) -> None:
        matrix = get_feature_matrix(data, model)
        self.model = model
        self.total_row_count, self.feature_count = matrix.shape
        if not is_sparse(matrix):
            max_points = limit_sample_rows(max_points, self.feature_count)
        labels = get_labels(matrix, model)
        indices = sample_stratified_rows(labels, max_points, 2 * MIN_SEGMENT_ROWS, None).indices
        indices = np.random.default_rng(0).permutation(indices)  # so that the drawing order favors no cluster
        self.rows = select_rows(matrix, indices)
        self.labels = labels[indices]
        visible_clusters = np.flatnonzero(np.bincount(self.labels) >= MIN_SEGMENT_ROWS)

        points = prepare_host_points(self.rows, model.metric)
        self.pca: PrincipalComponents | None = None
        self._map_center: np.ndarray | None = None  # (longitude, latitude), if the rows are coordinates
        if is_geographic(model):
            self._map_center = restore_units(points.mean(axis=0), model)[::-1]
            self._axis_labels = get_display_names(data, model)[::-1]
        elif self.feature_count > 2:
            self.pca = fit_pca(_drop_outliers(points, self.labels, visible_clusters), 2)
            self._axis_labels = [
                f"Component {number} ({ratio:.0%} of the variance)"
                for number, ratio in enumerate(self.pca.explained_variance_ratio, 1)
            ]
        else:
            self._axis_labels = [*get_display_names(data, model), ""][:2]
        coordinates = self._reduce_dimensions(points)
        self._limits = _compute_limits(coordinates, self.labels, visible_clusters)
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
        hide_top_and_right_spines(ax)
        if self._map_center is not None:
            # A degree of longitude is shorter than one of latitude, except at the equator.
            latitude = min(abs(self._map_center[1]), _MAX_ASPECT_LATITUDE)
            ax.set_aspect(1 / np.cos(np.radians(latitude)))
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
            west_edge = (
                self._map_center[0] - 180
            )  # opposite the rows, so that the date line splits no cluster
            return np.column_stack([west_edge + (longitudes - west_edge) % 360, latitudes])
        if self.pca is not None:
            return self.pca.transform(points)
        return points.toarray() if is_sparse(points) else points

    def _convert_to_plot_units(self, coordinates: np.ndarray) -> np.ndarray:
        coordinates = coordinates.clip(*self._limits)
        if self.pca is not None or self._map_center is not None:
            return coordinates
        return np.pad(restore_units(coordinates, self.model), ((0, 0), (0, 2 - self.feature_count)))


def _drop_outliers(points: Array, labels: np.ndarray, visible_clusters: np.ndarray) -> Array:
    """Remove the rows that would otherwise determine a principal component on their own."""
    if is_sparse(points):
        return points
    radii = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    typical_radii = [np.median(radii[labels == cluster]) for cluster in visible_clusters]
    typical_radius = max([np.quantile(radii, 1 - _INLIER_QUANTILE, method="lower"), *typical_radii])
    return points[radii <= _OUTLIER_RADIUS_FACTOR * typical_radius] if typical_radius > 0 else points


def _compute_limits(
    coordinates: np.ndarray, labels: np.ndarray, visible_clusters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bound of each axis, beyond which a point is an outlier."""
    anchors = [np.median(coordinates[labels == cluster], axis=0) for cluster in visible_clusters]
    anchors.append(np.quantile(coordinates, _INLIER_QUANTILE, axis=0, method="higher"))
    anchors.append(np.quantile(coordinates, 1 - _INLIER_QUANTILE, axis=0, method="lower"))
    lower = np.min(anchors, axis=0)
    upper = np.max(anchors, axis=0)
    margin = np.where(upper > lower, _OUTLIER_RANGE_FACTOR * (upper - lower), np.inf)
    is_below = coordinates < lower - margin
    is_above = coordinates > upper + margin
    # Outliers are drawn just outside the range of the other points.
    inlier_min = coordinates.min(axis=0, where=~is_below, initial=np.inf)
    inlier_max = coordinates.max(axis=0, where=~is_above, initial=-np.inf)
    padding = 0.08 * (inlier_max - inlier_min)
    return (
        np.where(is_below.any(axis=0), inlier_min - padding, -np.inf),
        np.where(is_above.any(axis=0), inlier_max + padding, np.inf),
    )

"""What a model keeps from one fit to the next: the names of its clusters, its columns and its centers."""

import re
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ..runtime.validation import is_prepared
from .model_input import match_without_reading, read_table_for_model

if TYPE_CHECKING:
    from .result import Clustering

_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]+")  # no control characters or undecodable bytes


def validate_names(names: Mapping[Any, Any], k: int) -> dict[int, str]:
    """Return `names` in cluster order, without surrounding spaces."""
    clusters_by_name: dict[str, int] = {}
    for cluster, name in names.items():
        if not isinstance(cluster, Integral) or not 0 <= int(cluster) < k:
            raise ValueError(f"There is no cluster {cluster!r}: the clusters are numbered from 0 to {k - 1}.")
        if not isinstance(name, str) or not _NAME.fullmatch(name.strip()):
            raise ValueError(f"The name of cluster {cluster} must be one line of text; got {name!r}.")
        other_cluster = clusters_by_name.setdefault(name.strip().casefold(), int(cluster))
        if other_cluster != cluster:
            raise ValueError(f"Clusters {other_cluster} and {cluster} would both have the name {name!r}.")
    return {int(cluster): names[cluster].strip() for cluster in sorted(names)}


def remove_clipping(model: "Clustering") -> "Clustering":
    """Return `model` without the clipping of outliers that a model file of version 0.2.0 may have."""
    preparation = model.preparation
    if preparation is None or preparation.kind != "table":
        return model
    return replace(model, preparation=preparation.remove_clipping())


def refit_model(
    model: "Clustering", data: Any, sample_weight: ArrayLike | None, options: dict[str, Any]
) -> "Clustering":
    """Run Lloyd's iteration on `data` from the centers of `model`. `options` are passed to `kmeans`."""
    from .fit import kmeans

    model = remove_clipping(model)
    weight_column = getattr(data, "weight_column", None) or model.weight_column
    rows: Any = match_without_reading(data, model)
    if rows is None:
        rows = read_table_for_model(data, model)
    elif is_prepared(data) and rows is data.matrix:
        rows = data
    if sample_weight is None and weight_column is not None and hasattr(rows, "with_weights"):
        rows = rows.with_weights(weight_column)
    refitted = kmeans(
        rows,
        model.centers.shape[-2],
        sample_weight=sample_weight,
        metric=model.metric,
        init=model.centers,
        **vars(model.resources),
        **options,
    )
    return replace(
        refitted,
        preparation=model.preparation,
        feature_names=model.feature_names,
        names=model.names,
        weight_column=weight_column,
    )

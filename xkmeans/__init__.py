"""Fast, exact k-means on NumPy or CuPy."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Each name is imported on first use, so that unused libraries are never loaded.
_LAZY_IMPORTS = {
    "BackendUnavailableError": "errors",
    "Clustering": "api.result",
    "KMeans": "api.estimator",
    "Step": "core.callback",
    "available_backends": "runtime.backends",
    "choose_k": "analysis",
    "kmeans": "api.fit",
    "kmeans_plusplus": "api.seeding",
    "load": "api.model_file",
    "profile": "analysis",
    "read_shards": "io.shards",
    "read_table": "io.tables",
    "read_tags": "io.tags",
}
__all__ = [*_LAZY_IMPORTS, "plots"]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module(".plots", __name__)
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_LAZY_IMPORTS[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)

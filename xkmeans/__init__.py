"""Fast k-means with exact labels, on NumPy, CuPy, PyTorch or JAX arrays."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Each name is imported on first use, so that unused libraries are never loaded.
_LAZY_IMPORTS = {
    "BackendUnavailableError": "errors",
    "Clustering": "api.result",
    "KMeans": "api.estimator",
    "ProductQuantizer": "api.quantizers",
    "ResidualQuantizer": "api.quantizers",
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

if TYPE_CHECKING:  # the same names, for type checkers and editors
    from . import plots as plots
    from .analysis import choose_k as choose_k
    from .analysis import profile as profile
    from .api.estimator import KMeans as KMeans
    from .api.fit import kmeans as kmeans
    from .api.model_file import load as load
    from .api.quantizers import ProductQuantizer as ProductQuantizer
    from .api.quantizers import ResidualQuantizer as ResidualQuantizer
    from .api.result import Clustering as Clustering
    from .api.seeding import kmeans_plusplus as kmeans_plusplus
    from .core.callback import Step as Step
    from .errors import BackendUnavailableError as BackendUnavailableError
    from .io.shards import read_shards as read_shards
    from .io.tables import read_table as read_table
    from .io.tags import read_tags as read_tags
    from .runtime.backends import available_backends as available_backends
else:
    __all__ = [*_LAZY_IMPORTS, "plots"]

    def __getattr__(name: str) -> object:
        if name == "plots":
            return import_module(".plots", __name__)
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_LAZY_IMPORTS[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(__all__)

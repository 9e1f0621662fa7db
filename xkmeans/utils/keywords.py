"""The names of options in messages: suggestions for mistyped keywords, and flags for the commands."""

import functools
import inspect
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# The names that this package, scikit-learn, SciPy, faiss and the command line have for the same parameter.
_SYNONYMS = (
    {"k", "ks", "n_clusters", "num_clusters", "ncentroids", "n_components"},
    {"random_state", "seed", "rng"},
    {"max_iter", "niter", "n_iter", "iter", "iterations"},
    {"n_init", "nredo", "nstart", "restarts"},
    {"n_threads", "n_jobs", "threads", "num_threads"},
    {"sample_weight", "weight", "weights"},
    {"metric", "distance", "spherical"},
    {"backend", "device", "gpu"},
    {"init", "init_centroids", "minit"},
    {"tol", "tolerance", "thresh"},
    {"memory_limit", "memory"},
    {"size_min", "min_size"},
    {"size_max", "max_size"},
    {"delimiter", "sep"},
    {"sheet", "sheet_name"},
    {"missing", "na_values"},
    {"columns", "usecols"},
)
_RENAMED_FLAGS = {
    "sample_weight": "weight",
    "memory_limit": "memory",
    "compute_labels": "labels",
    "ids": "id",
}

_uses_flags = False  # not a context variable, because reader threads format messages too


@contextmanager
def use_flag_names() -> Iterator[None]:
    """Make `format_option` return command-line flags."""
    global _uses_flags
    _uses_flags = True
    try:
        yield
    finally:
        _uses_flags = False


def format_option(keyword: str, value: object = None) -> str:
    """An option as the caller writes it: `scale='none'` in Python, and `--scale none` in a command."""
    if not _uses_flags:
        return f"{keyword}=" if value is None else f"{keyword}={value!r}"
    name = _RENAMED_FLAGS.get(keyword, keyword).replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    text = repr(text) if text in (".", ",") else shlex.quote(text)
    return f"--{name}={text}" if text.startswith("-") else f"--{name} {text}"


def suggest_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate `function` so that the TypeError for an unknown keyword names the nearest parameter."""
    names = [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]
    name_set = frozenset(names)
    function_name = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def check_keywords(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for keyword in kwargs:
            if keyword not in name_set:
                advice = _suggest_name(keyword, names)
                raise TypeError(f"{function_name}() got an unexpected keyword argument {keyword!r}. {advice}")
        return function(*args, **kwargs)

    return check_keywords


def suggest_fields(data_class: type[Result]) -> type[Result]:
    """Apply `suggest_keywords` to the generated constructor of a dataclass."""
    data_class.__init__ = suggest_keywords(data_class.__init__)  # type: ignore[method-assign]
    return data_class


def _suggest_name(keyword: str, names: Sequence[str]) -> str:
    from difflib import get_close_matches

    matches = [name for group in _SYNONYMS if keyword in group for name in names if name in group]
    matches += get_close_matches(keyword, names)
    return f"Did you mean {matches[0]!r}?" if matches else f"Its parameters are {', '.join(names)}."

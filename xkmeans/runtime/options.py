"""The options of a fit, checked once for the function, the estimator and the command line."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import to_host
from ..core.callback import Step
from ..metrics import METRICS
from ..utils.text import parse_bytes

InitFunction: TypeAlias = Callable[..., ArrayLike]  # called as function(X, k, random_state=...)
Init: TypeAlias = str | ArrayLike | InitFunction  # a seeding method, centers, or a function that returns them
Seed: TypeAlias = "int | np.random.Generator | np.random.RandomState | np.random.SeedSequence | None"

BACKENDS = ("auto", "numpy", "cupy", "torch", "jax")
KERNELS = ("auto", "portable", "cpu", "cuda")
_MAX_RUNS = 100_000  # a larger n_init is a mistake, and the fit would never finish


@dataclass(frozen=True)
class Resources:
    """The backend, kernels, threads and memory of a job. A fitted model keeps these for predicting."""

    backend: str = "auto"
    kernels: str = "auto"
    n_threads: int | None = None
    memory_limit: int | str | None = None

    def __post_init__(self) -> None:
        _unwrap_scalar_fields(self)
        check_choice("backend", self.backend, BACKENDS)
        check_choice("kernels", self.kernels, KERNELS)
        if self.n_threads is not None:
            as_positive_integer("n_threads", self.n_threads)
        parse_bytes(self.memory_limit)

    @property
    def memory_bytes(self) -> int | None:
        return parse_bytes(self.memory_limit)


@dataclass(frozen=True)
class Options:
    """The options of `kmeans` that decide the result or report its progress."""

    metric: str | None = None  # None: "euclidean", or the default of the input's preprocessor
    init: Init = "auto"
    start: ArrayLike | None = None
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    algorithm: str = "auto"
    random_state: Seed = None
    callback: Callable[[Step], object] | None = None
    verbose: bool = False
    checkpoint: str | os.PathLike[str] | None = None  # a directory
    resume: bool = False
    compute_labels: bool = True
    size_min: ArrayLike | None = None  # an integer, or one for each cluster
    size_max: ArrayLike | None = None

    def __post_init__(self) -> None:
        _unwrap_scalar_fields(self)
        if self.metric is not None:
            check_choice("metric", self.metric, tuple(METRICS))
        if isinstance(self.init, str) or self.init is None:
            check_choice("init", self.init, ("auto", "k-means++", "random"), ", centres or a function")
        if self.start is not None and not (isinstance(self.init, str) and self.init != "random"):
            shown_init = repr(self.init) if isinstance(self.init, str) else "centres or a function"
            raise ValueError(f"start requires init='auto' or 'k-means++'; got {shown_init}.")
        if self.n_init != "auto":
            as_positive_integer("n_init", self.n_init)
            if self.run_count > _MAX_RUNS:
                raise ValueError(f"n_init must be at most {_MAX_RUNS:,}; got {self.run_count:,}.")
        as_positive_integer("max_iter", self.max_iter)
        if not (isinstance(self.tol, int | float) and 0 <= self.tol < np.inf):
            raise ValueError(f"tol must be a finite number >= 0; got {self.tol!r}.")
        # In scikit-learn, "elkan" gives the result of the default, so here it means "auto".
        check_choice("algorithm", self.algorithm, ("auto", "lloyd", "elkan"))
        if not isinstance(self.compute_labels, bool):
            raise ValueError(f"compute_labels must be True or False; got {self.compute_labels!r}.")
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function of one Step; got {self.callback!r}.")

    @property
    def has_given_centers(self) -> bool:
        return not (isinstance(self.init, str) or callable(self.init))

    @property
    def run_count(self) -> int:
        return 1 if self.n_init == "auto" else int(self.n_init)


def draw_seed(random_state: Seed) -> int:
    """The seed of a fit. A generator's state advances, as it would in scikit-learn."""
    state = unwrap_scalar(random_state)
    if isinstance(state, np.random.RandomState):
        return int(state.randint(2**63, dtype=np.int64))
    if isinstance(state, int) and state >= 0:
        return int(state)
    if state is None or isinstance(state, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(state).integers(2**63))
    raise ValueError(f"random_state must be None, an integer >= 0, or a NumPy generator; got {state!r}.")


def convert_limit(limit: ArrayLike | None) -> int | list[int] | None:
    """`size_min` or `size_max` as plain Python values: a number, a list or None."""
    values: Any = limit
    if getattr(values, "ndim", 0):
        values = (to_host(values) if compat.is_array_api_obj(values) else values).tolist()
    if isinstance(values, list | tuple | range):
        return list(map(unwrap_scalar, values))
    return unwrap_scalar(values)


def unwrap_scalar(value: Any) -> Any:
    """A 0-D array of any library as a Python scalar, and a whole float as an int. Others are unchanged."""
    if compat.is_array_api_obj(value) and getattr(value, "ndim", None) == 0:
        value = value.item() if isinstance(value, np.generic) else to_host(value).item()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _unwrap_scalar_fields(options: "Options | Resources") -> None:
    for name, value in vars(options).items():
        if value is not None and type(value) not in (str, int, bool):
            object.__setattr__(options, name, unwrap_scalar(value))


def check_choice(name: str, value: object, choices: tuple[str, ...], alternatives: str = "") -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}{alternatives}; got {value!r}."
        )


def as_positive_integer(name: str, value: object) -> int:
    number = unwrap_scalar(value)
    if isinstance(number, bool) or not isinstance(number, int) or number < 1:
        raise ValueError(f"{name} must be an integer >= 1; got {value!r}.")
    return number

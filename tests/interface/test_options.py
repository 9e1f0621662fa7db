import inspect
from functools import partial

import numpy as np
import pytest

from xkmeans import Clustering, KMeans, kmeans
from xkmeans.runtime.options import Options, Resources

from ..reference import assert_exact, make_blobs

X = make_blobs(200, 2, 5, spread=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "l2"}, "metric must be one of 'euclidean'"),
        ({"init": "kmeans++"}, "init must be one of"),
        ({"init": X[:2]}, "init has 2 centres, but 3"),
        ({"init": np.ones((3, 5))}, r"init has shape \(3, 5\), but X has 2 columns"),
        ({"init": np.ones((4, 3, 2))}, "its batch size is 4, but that of X is 1"),
        ({"init": Clustering.from_centers(X[:3])}, "got Clustering. Pass its .centers attribute"),
        ({"init": [[0, 0], [1, 1], [2]]}, r"init\[0\] has \(2,\), and init\[2\] has \(1,\)"),
        ({"init": np.ones((1, 1, 3, 2))}, r"reshape\(-1, 3, 2\) merges the leading axes"),
        ({"init": X[:3] * np.nan}, "init has NaN"),
        ({"init": X[:3] * 0, "metric": "cosine"}, "no direction"),
        ({"n_init": 0}, "n_init must be an integer >= 1"),
        ({"n_init": 10**9}, "n_init must be at most 100,000"),
        ({"max_iter": 2.5}, "max_iter must be an integer >= 1"),
        ({"tol": -1}, "tol must be"),
        ({"algorithm": "full"}, "algorithm must be one of"),
        ({"backend": "gpu"}, "backend must be one of"),
        ({"kernels": "numba"}, "kernels must be one of"),
        ({"random_state": "x"}, "random_state must be"),
        ({"n_threads": -1}, "n_threads must be"),
        ({"memory_limit": "lots"}, "size such as '2GB'"),
        ({"memory_limit": 0.5}, "size such as '2GB'"),
        ({"memory_limit": "1e400"}, "size such as '2GB'"),
        ({"callback": 3}, "callback must be"),
    ],
)
def test_function_and_estimator_raise_the_same_error(options, message):
    for fit in (lambda: kmeans(X, 3, **options), lambda: KMeans(3, **options).fit(X)):
        with pytest.raises(ValueError, match=message):
            fit()


@pytest.mark.parametrize("function", [partial(kmeans, X, 3), KMeans])
@pytest.mark.parametrize(
    ("keyword", "advice"),
    [
        ("max_iters", "Did you mean 'max_iter'"),
        ("seed", "Did you mean 'random_state'"),
        ("niter", "Did you mean 'max_iter'"),
        ("nredo", "Did you mean 'n_init'"),
        ("n_jobs", "Did you mean 'n_threads'"),
        ("xyzzy", "Its parameters are .*random_state"),
    ],
)
def test_unknown_option_gets_the_nearest_name(function, keyword, advice):
    with pytest.raises(TypeError, match=f"'{keyword}'. {advice}"):
        function(**{keyword: 1})


def test_each_interface_names_its_own_keyword_for_the_cluster_count():
    with pytest.raises(TypeError, match="Did you mean 'k'"):
        kmeans(X, n_clusters=3)
    with pytest.raises(TypeError, match="Did you mean 'n_clusters'"):
        KMeans(k=3)


def test_function_and_estimator_have_the_defaults_of_the_option_classes():
    expected = vars(Options()) | vars(Resources())
    assert {name: inspect.signature(kmeans).parameters[name].default for name in expected} == expected
    del expected["start"]
    assert KMeans().get_params().items() >= (expected | {"metric": "euclidean"}).items()


@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_generator_determines_the_fit_and_advances(generator):
    def fit_centers(state):
        return kmeans(X, 9, init="random", algorithm="lloyd", max_iter=1, random_state=state).centers

    shared = generator(0)
    np.testing.assert_array_equal(fit_centers(shared), fit_centers(generator(0)))
    assert not np.array_equal(fit_centers(shared), fit_centers(generator(0)))


def test_callback_receives_the_seeding_and_each_iteration():
    steps = []
    result = kmeans(X, 4, init=X[:4], tol=0, callback=steps.append)
    assert [(step.phase, step.iteration) for step in steps[:2]] == [("seeding", 0), ("lloyd", 1)]
    assert len(steps) == result.n_iter + 1
    np.testing.assert_array_equal([steps[0].centers, steps[-1].centers], [X[:4], result.centers])


@pytest.mark.parametrize(
    ("n", "phase"), [(200, "seeding"), (200, "lloyd"), (200, "search"), (20_000, "minibatch")]
)
def test_callback_can_stop_any_phase(n, phase):
    rows = make_blobs(n, 2, 5, spread=1)
    phases = []
    result = kmeans(
        rows, 40, n_init=3, callback=lambda step: phases.append(step.phase) or step.phase == phase
    )
    assert phases.index(phase) == len(phases) - 1
    assert_exact(rows, result)


def test_verbose_shows_progress_on_standard_error(capsys):
    kmeans(X, 3, verbose=True)
    captured = capsys.readouterr()
    assert ("Iterating" in captured.err, captured.out) == (True, "")

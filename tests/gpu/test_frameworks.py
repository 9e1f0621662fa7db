"""PyTorch and JAX: as backends for any input, and as input for the other backends. No GPU is needed."""

import numpy as np
import pytest
from scipy import sparse

from xkmeans import BackendUnavailableError, available_backends, kmeans
from xkmeans.arrays import get_bfloat16_dtype, to_host
from xkmeans.runtime.backends import select_backend
from xkmeans.runtime.options import Resources
from xkmeans.runtime.validation import as_matrix

from ..reference import assert_exact, make_blobs

X = make_blobs(1200, 6, 5)
OPTIONS = {"init": X[:5], "max_iter": 3}


@pytest.fixture(params=["torch", "jax"])
def framework(request):
    pytest.importorskip(request.param)
    return request.param


def make_cpu_array(framework, values, dtype):
    library = pytest.importorskip(framework)
    if framework == "torch":
        return library.asarray(values).to(getattr(library, dtype))
    return library.numpy.asarray(values, dtype, device=library.devices("cpu")[0])


def test_numpy_input_runs_in_the_framework_and_gives_the_same_result(framework):
    expected = kmeans(X, 5, backend="numpy", **OPTIONS)
    actual = kmeans(X, 5, backend=framework, **OPTIONS)
    assert available_backends()[framework].usable
    assert (actual.backend, actual.kernels) == (framework, "portable")
    assert (type(actual.centers), actual.centers.dtype) == (np.ndarray, np.float64)
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_allclose(actual.centers, expected.centers, rtol=1e-12)
    np.testing.assert_array_equal(actual.predict(X), expected.labels)


def test_streamed_rows_run_in_torch(tmp_path):
    pytest.importorskip("torch")
    np.save(tmp_path / "rows.npy", X)
    actual = kmeans(tmp_path / "rows.npy", 5, backend="torch", memory_limit="100kB", **OPTIONS)
    assert actual.backend == "torch"
    assert any("streamed" in note for note in actual.notes)
    np.testing.assert_array_equal(actual.labels, kmeans(X, 5, **OPTIONS).labels)


def test_sparse_rows_are_rejected(framework):
    with pytest.raises(BackendUnavailableError, match="dense rows only"):
        kmeans(sparse.csr_array(X), 5, backend=framework)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_cpu_arrays_reach_the_compiled_kernels_without_a_copy(framework, dtype):
    array = make_cpu_array(framework, X, dtype)
    view = select_backend(as_matrix(array).data, 5, Resources()).data[0]
    address = array.data_ptr() if framework == "torch" else array.unsafe_buffer_pointer()
    assert (view.ctypes.data, view.dtype) == (
        address,
        get_bfloat16_dtype() if dtype == "bfloat16" else np.float32,
    )

    result = kmeans(array, 5, init=array[:5], max_iter=3)
    assert (result.backend, result.kernels) == ("numpy", "cpu")
    assert type(result.centers) is type(result.labels) is type(array)
    expected = kmeans(view.astype(np.float32), 5, init=view[:5], max_iter=3)
    assert_exact(view.astype(float), expected)
    np.testing.assert_array_equal(to_host(result.labels), expected.labels)
    np.testing.assert_allclose(to_host(result.centers), expected.centers, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_non_contiguous_tensors_reach_the_compiled_kernels(dtype):
    tensor = make_cpu_array("torch", X, dtype)[:, ::2]
    result = kmeans(tensor, 5, init=tensor[:5], max_iter=3)
    assert (result.kernels, type(result.labels)) == ("cpu", type(tensor))
    assert result.labels.equal(kmeans(tensor.contiguous(), 5, init=tensor[:5], max_iter=3).labels)


def test_lists_of_arrays_are_stacked_if_their_shapes_are_equal(framework):
    array = make_cpu_array(framework, X, "bfloat16")
    assert kmeans([array[:20], array[20:40]], 2).centers.shape == (2, 2, 6)
    with pytest.raises(ValueError, match=r"X\[0\] has \(20, 6\), and X\[1\] has \(30, 6\)"):
        kmeans([array[:20], array[20:50]], 2)


@pytest.mark.slow
def test_jax_compiles_nothing_for_other_rows_of_the_same_shape(caplog):
    jax = pytest.importorskip("jax")
    options = {"backend": "jax", "algorithm": "lloyd", "random_state": 0}
    # Rounded rows have ties and copies of the seeds, whose number differs from fit to fit.
    first_rows, other_rows = (make_blobs(330, 3, 5, seed=seed).round() for seed in (0, 1))
    with jax.log_compiles():
        kmeans(first_rows, 5, **options)
        assert "Compiling" in caplog.text
        caplog.clear()
        kmeans(other_rows, 5, **options)
    assert "Compiling" not in caplog.text

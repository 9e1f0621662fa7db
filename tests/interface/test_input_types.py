"""Tensors of every layout, scalars of every type, images, and errors in one item of a batch."""

import warnings

import numpy as np
import pytest

from xkmeans import KMeans, kmeans
from xkmeans.errors import FewDistinctRowsWarning

from ..reference import make_blobs

X = np.random.default_rng(0).integers(0, 8, (60, 5)).astype(np.float32)  # exact in every float8 type
EXPECTED = kmeans(X, 4, init=X[:4])

pytestmark = pytest.mark.filterwarnings("ignore:.*(prototype stage|beta state|quantize_per_tensor)")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


TENSOR_CONVERSIONS = {
    "list": lambda torch, tensor: list(tensor),
    "list with gradients": lambda torch, tensor: list(tensor.requires_grad_()),
    "parameter": lambda torch, tensor: torch.nn.Parameter(tensor),
    "nested": lambda torch, tensor: torch.nested.nested_tensor(list(tensor)),
    "coo": lambda torch, tensor: tensor.to_sparse(),
    "csr": lambda torch, tensor: tensor.to_sparse_csr(),
    "csc of float16": lambda torch, tensor: tensor.half().to_sparse_csc(),
    "e4m3": lambda torch, tensor: tensor.to(torch.float8_e4m3fn),
    "e5m2": lambda torch, tensor: tensor.to(torch.float8_e5m2),
    "uint16": lambda torch, tensor: tensor.to(torch.uint16),
    "quantized": lambda torch, tensor: torch.quantize_per_tensor(tensor, 0.5, 0, torch.quint8),
}


@pytest.mark.parametrize("name", TENSOR_CONVERSIONS)
def test_tensors_of_any_layout_give_tensors(torch, name):
    rows = TENSOR_CONVERSIONS[name](torch, torch.tensor(X))
    result = kmeans(rows, 4, init=X[:4])
    for labels in (result.labels, result.predict(rows), KMeans(4, init=X[:4]).fit(rows).predict(rows)):
        assert isinstance(labels, torch.Tensor)
        np.testing.assert_array_equal(labels, EXPECTED.labels)


def test_lists_of_tensors_are_a_batch_and_its_weights(torch):
    tensor = torch.tensor(X)
    weights = torch.ones(60, requires_grad=True)
    result = kmeans([tensor, tensor], 4, init=list(tensor[:4]), sample_weight=[weights, 2 * weights])
    assert isinstance(result.inertia, torch.Tensor)
    np.testing.assert_allclose(result.inertia, np.array([1, 2]) * EXPECTED.inertia)


def test_unsupported_tensors_get_a_message_that_names_the_cause(torch):
    ragged = [torch.ones(5, 2), torch.ones(7, 2)]
    for rows, message in [
        (ragged, r"X\[0\] has \(5, 2\), and X\[1\] has \(7, 2\)"),
        (torch.nested.nested_tensor(ragged), r"X\[1\] has \(7, 2\)"),
        (torch.ones(2, 5, 2).to_sparse(), r"X.to_dense\(\)"),
        (torch.ones(5, 2, device="meta"), "meta device"),
    ]:
        with pytest.raises(ValueError, match=message):
            kmeans(rows, 2)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_numpy_float8_is_accepted(dtype):
    rows = X.astype(getattr(pytest.importorskip("ml_dtypes"), dtype))
    np.testing.assert_array_equal(kmeans(rows, 4, init=X[:4]).centers, EXPECTED.centers)


@pytest.mark.parametrize("library", ["torch", "numpy", "float"])
def test_scalars_of_any_type_are_accepted(library):
    convert = float if library == "float" else pytest.importorskip(library).asarray
    options = {"size_max": 20, "max_iter": 9, "n_init": 2, "random_state": 1, "tol": 0.5, "n_threads": 1}
    expected = kmeans(X, 3, **options)
    options = {name: convert(value) for name, value in options.items()}
    result = kmeans(X, convert(3), **options)
    np.testing.assert_array_equal(result.labels, expected.labels)
    np.testing.assert_array_equal(KMeans(convert(3), **options).fit(X).labels_, expected.labels)
    assert repr(result.size_max) == "20"
    assert result.nearest(X, top=convert(2))[0].shape == (60, 2)
    assert kmeans(X, 2, size_max=[convert(20), convert(40)]).size_max == [20, 40]


def test_fractional_size_limit_is_refused():
    with pytest.raises(ValueError, match=r"size_max must be an integer.*20.5"):
        kmeans(X, 3, size_max=20.5)


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((6, 9, 3), r"X.reshape\(-1, 3\)"),
        ((6, 9, 4), r"X.reshape\(-1, 4\)"),
        ((3, 6, 9), r"X.reshape\(3, -1\).T"),
    ],
)
def test_an_image_gets_a_warning_with_the_reshape(shape, advice):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    with pytest.warns(UserWarning, match=advice) as records:
        kmeans(image, 2)
    assert records[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        kmeans(image.astype(np.float32), 2)
        kmeans(image.reshape(-1, 3), 2).predict(image.reshape(2, -1, 3))


def test_errors_and_warnings_name_the_batch_item():
    batch = np.stack([make_blobs(20, 2, 3)] * 4)
    is_third = np.arange(4)[:, None, None] == 2
    for rows, options, message in [
        (batch, {"sample_weight": np.where(is_third, 0, batch**2)[..., 0]}, "every row of batch item 2"),
        (batch, {"sample_weight": np.where(is_third, -1, batch**2)[..., 0]}, "row 0 of batch item 2"),
        (batch, {"init": np.where(is_third, np.nan, batch[:, :3])}, "Batch item 2 of init has NaN"),
        (np.where(is_third, 0, batch), {"metric": "cosine"}, "Batch item 2: .* direction"),
    ]:
        with pytest.raises(ValueError, match=message):
            kmeans(rows, 3, **options)
    batch[[1, 3]] = 1
    with pytest.warns(FewDistinctRowsWarning, match=r"Batch item 1 of X has only 1 distinct row.*too: 3\."):
        kmeans(batch, 3)

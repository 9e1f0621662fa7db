"""The product and the residual quantizer, against brute force."""

import itertools
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from xkmeans import ProductQuantizer, ResidualQuantizer, kmeans, load
from xkmeans.api import quantizer_rows
from xkmeans.arrays import get_array_context, to_host

from ..reference import compute_costs

X = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)

for_each_class = pytest.mark.parametrize("quantizer_class", [ProductQuantizer, ResidualQuantizer])


@pytest.fixture
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(quantizer_rows, "_VALUES_PER_BLOCK", 70 * X.shape[1])


def compute_expected_codes(quantizer_class, codebooks, rows):
    """The codes and the reconstruction."""
    codes = []
    reconstruction = np.zeros_like(rows)
    for index, codebook in enumerate(codebooks):
        width = codebook.shape[1]
        start = index * width if quantizer_class is ProductQuantizer else 0
        columns = slice(start, start + width)
        codes.append(compute_costs((rows - reconstruction)[:, columns], codebook).argmin(axis=1))
        reconstruction[:, columns] += codebook[codes[-1]]
    return np.stack(codes, axis=1), reconstruction


def skip_if_interpreted(backend_case):
    if backend_case.interpreted:
        pytest.skip("too slow for Triton's interpreter")


def measure_error(quantizer, rows, **options):
    return np.square(quantizer.decode(quantizer.encode(rows, **options)) - rows).sum()


@for_each_class
def test_codes_are_the_nearest_centers_on_every_backend(backend_case, quantizer_class):
    skip_if_interpreted(backend_case)
    rows = backend_case.asarray(X[:60])
    quantizer = quantizer_class(2, 4, random_state=0, **backend_case.resource_options).fit(rows)
    codes = quantizer.encode(rows)
    decoded = quantizer.decode(codes)
    assert {get_array_context(array) == get_array_context(rows) for array in (codes, decoded)} == {True}
    expected_codes, expected = compute_expected_codes(quantizer_class, to_host(quantizer.codebooks), X[:60])
    np.testing.assert_array_equal(to_host(codes), expected_codes.astype(np.uint8), strict=True)
    np.testing.assert_allclose(to_host(decoded), expected, atol=1e-6)


@for_each_class
def test_more_codebooks_lower_the_error_on_new_rows(quantizer_class):
    errors = [
        measure_error(quantizer_class(count, 8, random_state=0).fit(X[:200]), X[200:]) for count in (1, 3)
    ]
    assert errors[1] < 0.5 * errors[0]


@for_each_class
@pytest.mark.usefixtures("_use_small_blocks")
def test_every_form_of_input_gives_the_same_codes(quantizer_class, tmp_path):
    np.save(tmp_path / "0.npy", X[:100])
    pd.DataFrame({"vector": list(X[100:])}).to_parquet(tmp_path / "1.parquet")
    quantizer = quantizer_class(3, 4, sample_size=50, random_state=0).fit(X)
    expected = compute_expected_codes(quantizer_class, quantizer.codebooks, X)[0]
    for rows in (X, pd.DataFrame(X), sparse.csr_array(X), [tmp_path / "0.npy", tmp_path / "1.parquet"]):
        np.testing.assert_array_equal(quantizer.fit(rows).encode(rows), expected)
    with pytest.raises(ValueError, match="input"):
        quantizer.save(tmp_path / "0.npy")


@for_each_class
def test_frames_are_matched_by_column_name(quantizer_class, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    quantizer = quantizer_class(2, 4).fit(frame)
    quantizer.save(tmp_path / "quantizer.npz")
    np.testing.assert_array_equal(
        load(tmp_path / "quantizer.npz").encode(frame.iloc[:, ::-1]), quantizer.encode(X)
    )


@pytest.mark.parametrize(("n_clusters", "dtype"), [(256, np.uint8), (257, np.uint16)])
def test_codes_have_the_narrowest_unsigned_type(n_clusters, dtype):
    rows = X[:n_clusters]
    quantizer = ProductQuantizer(1, n_clusters).fit(rows)
    codes = quantizer.encode(rows)
    assert (codes.dtype, codes.max()) == (dtype, n_clusters - 1)
    np.testing.assert_array_equal(quantizer.decode(codes), rows)


@for_each_class
def test_memory_is_that_of_the_sample_and_one_block(quantizer_class, monkeypatch):
    rows = np.random.default_rng(0).random((30_000, 128), np.float32)
    quantizer = quantizer_class(2, 4, sample_size=50, random_state=0, kernels="portable").fit(rows)
    monkeypatch.setattr(quantizer_rows, "_VALUES_PER_BLOCK", 500 * 128)
    peak_bytes = []
    for row_count in (1000, len(rows)):
        tracemalloc.start()
        quantizer.fit(rows[:row_count]).encode(rows[:row_count])
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] - peak_bytes[0] < rows.nbytes / 10


@for_each_class
def test_a_saved_quantizer_gives_the_same_codes(quantizer_class, tmp_path, xkmeans):
    quantizer = quantizer_class(2, 5, sample_size=99).fit(X)
    quantizer.save("quantizer.npz")
    loaded = load("quantizer.npz")
    assert (type(loaded), loaded.n_clusters, loaded.sample_size) == (quantizer_class, 5, 99)
    np.testing.assert_array_equal(loaded.decode(loaded.encode(X)), quantizer.decode(quantizer.encode(X)))
    with np.load("quantizer.npz", allow_pickle=False) as archive:
        assert json.loads(archive["header"].tobytes())["version"] == 3
    assert "holds a quantiser" in xkmeans("predict", "quantizer.npz", "x.npy", "--out", "y.npy", status=2)


@for_each_class
@pytest.mark.usefixtures("_use_small_blocks")
def test_bad_input_gets_a_clear_error(quantizer_class, tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        quantizer_class(2).encode(X)
    with pytest.raises(ValueError, match=r"n_clusters=256 .* X has 9 "):
        quantizer_class(2).fit(X[:9])
    quantizer = quantizer_class(2, 4).fit(X)
    with_nan = X.copy()
    with_nan[200, 4] = np.nan
    pd.DataFrame({"vector": [X[0], None, X[1]]}).to_parquet(tmp_path / "gap.parquet")
    for method, argument, message in [
        (quantizer.encode, X[:, :4], "4 columns, but the quantiser was fitted on 6"),
        (quantizer.encode, with_nan, "row 200, column 4"),
        (quantizer.encode, tmp_path / "gap.parquet", "Row 1 of X has no vector"),
        (quantizer.fit, X[None], "one 2-D matrix"),
        (quantizer.decode, [[0, 4]], r"from 0 to 3; codes\[0, 1\] is 4"),
        (quantizer.decode, [[-1, 0]], "from 0 to 3"),
        (quantizer.decode, [[0, 0, 0]], r"shape \(n, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            method(argument)


def test_the_subvectors_must_divide_the_columns():
    with pytest.raises(ValueError, match="n_subvectors=4 does not divide the 6 columns"):
        ProductQuantizer(4, 2).fit(X)


@pytest.mark.parametrize("n_levels", [1, 3])
@pytest.mark.usefixtures("_use_small_blocks")
def test_unique_codes_have_the_least_error_within_each_prefix(n_levels):
    quantizer = ResidualQuantizer(n_levels, 6, random_state=0).fit(X)
    rows = np.concatenate([X[:3], X[:2]] if n_levels == 1 else [X[:40], X[:4]])
    plain_codes = quantizer.encode(rows)
    codes = quantizer.encode(rows, unique=True)
    assert len(np.unique(plain_codes, axis=0)) < len(np.unique(codes, axis=0)) == len(rows)
    np.testing.assert_array_equal(codes[:, :-1], plain_codes[:, :-1])
    last_codebook = quantizer.codebooks[-1]
    costs = compute_costs(rows - quantizer.decode(codes) + last_codebook[codes[:, -1]], last_codebook)
    for prefix in set(map(tuple, codes[:, :-1])):
        members = np.flatnonzero((codes[:, :-1] == prefix).all(axis=1))
        expected = min(
            costs[members, choice].sum() for choice in itertools.permutations(range(6), len(members))
        )
        assert costs[members, codes[members, -1]].sum() == pytest.approx(expected, rel=1e-5)


def test_unique_codes_need_enough_codes_for_each_prefix():
    with pytest.raises(ValueError, match=r"5 rows share the prefix \[\d\], but the last level has only 4"):
        ResidualQuantizer(2, 4).fit(X).encode(X[[0] * 5], unique=True)


def test_balanced_codebooks_are_used_more_evenly(tmp_path):
    rows = np.exp(X)
    plain, balanced = (ResidualQuantizer(2, 6, flag, random_state=0).fit(rows) for flag in (False, True))
    for level in range(2):
        spreads = [np.bincount(quantizer.encode(rows)[:, level]).std() for quantizer in (plain, balanced)]
        assert spreads[1] < 0.75 * spreads[0]
    balanced.save(tmp_path / "quantizer.npz")
    assert load(tmp_path / "quantizer.npz").balanced


def test_online_training_is_about_as_good_as_the_default_search(backend_case):
    skip_if_interpreted(backend_case)
    rows = np.sort(np.random.default_rng(0).lognormal(size=(4096, 4)), axis=0).astype(np.float32)
    rows[:, 1::2] = np.random.default_rng(1).normal(size=(4096, 2))
    quantizer = ProductQuantizer(2, 16, random_state=0, **backend_case.resource_options)
    reconstruction = compute_expected_codes(
        ProductQuantizer, to_host(quantizer.fit(backend_case.asarray(rows)).codebooks), rows
    )[1]
    expected = sum(kmeans(rows[:, start : start + 2], 16, random_state=0).inertia for start in (0, 2))
    assert np.square(reconstruction - rows).sum() < 1.1 * expected


def test_online_training_gives_each_rare_value_a_center():
    rows = np.zeros((2000, 4))
    rows[:7] = np.arange(1, 8)[:, None]
    assert measure_error(ProductQuantizer(2, 8, random_state=0).fit(rows), rows) < 1e-20

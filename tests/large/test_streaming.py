import errno
import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from xkmeans import KMeans, kmeans, load, read_shards
from xkmeans.io.shards import decoded_copy, parquet
from xkmeans.kernels.cpu import CpuBlock
from xkmeans.sources import budget
from xkmeans.utils.text import parse_bytes

from ..reference import compute_costs, make_blobs
from .files import LIMIT, write_npy, write_parquet


def write_memmap(X, directory, order="C", dtype=np.float32):
    np.save(directory / "X.npy", np.asarray(X, dtype, order))
    return np.load(directory / "X.npy", mmap_mode="r")


def open_hdf5(path, mode="r"):
    return pytest.importorskip("h5py").File(path, mode)


def write_hdf5(X, directory):
    with open_hdf5(directory / "X.h5", "w") as file:
        file.create_dataset("emb", data=X, chunks=(500, 4), compression="gzip")
        file["ids"] = np.arange(len(X))
    return directory / "X.h5"


def write_zarr(X, directory):
    return zarr.create_array(directory / "X.zarr", data=X, chunks=(650, 8))


SOURCES = {
    "npy": write_npy,
    "parquet": write_parquet,
    "directory": lambda X, directory: write_parquet(X, directory) and directory,
    "map": write_memmap,
    "Fortran map": lambda X, directory: write_memmap(X, directory, "F", ">f4"),
    "reversed map": lambda X, directory: write_memmap(X[::-1], directory)[::-1],
    "HDF5 path": write_hdf5,
    "HDF5 array": lambda X, directory: open_hdf5(write_hdf5(X, directory))["emb"],
    "Zarr array": write_zarr,
    "Zarr path": lambda X, directory: write_zarr(X, directory).store.root,
}


def measure_peak_memory(function, *args, **kwargs):
    """The function's result, and the most bytes that it had allocated at once."""
    tracemalloc.start()
    try:
        return function(*args, **kwargs), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_same_fit(actual, expected):
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_allclose(actual.centers, expected.centers, rtol=1e-6, atol=1e-6)
    assert actual.n_iter == expected.n_iter
    assert actual.inertia == pytest.approx(expected.inertia, rel=1e-9)


@pytest.mark.parametrize("source", SOURCES)
def test_a_streamed_fit_equals_the_in_memory_fit(X, tmp_path, source):
    options = {"init": X[:12], "max_iter": 4}
    streamed = kmeans(SOURCES[source](X, tmp_path), 12, memory_limit=LIMIT, **options)
    assert any("streamed" in note for note in streamed.notes)
    assert_same_fit(streamed, kmeans(X, 12, **options))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weights_zero_rows_and_empty_clusters_on_every_kernel_set(X, tmp_path, host_backend_case, metric):
    X = X.copy()
    weights = np.arange(len(X)) % 3
    X[2400:2700] = 0
    options = {"init": X[[0, 0, 0, 1, 2]], "max_iter": 3, "metric": metric, "sample_weight": weights}
    if host_backend_case.interpreted:
        pytest.skip("too long for Triton's interpreter")
    placement = {"backend": host_backend_case.backend, "kernels": host_backend_case.kernels}
    streamed = kmeans(write_npy(X, tmp_path), 5, memory_limit=LIMIT, **placement, **options)
    assert streamed.kernels == host_backend_case.kernels
    assert_same_fit(streamed, kmeans(X, 5, **options))


def test_sorted_shards_and_a_two_row_outlier_cluster_are_recovered(tmp_path):
    rng = np.random.default_rng(1)
    true_labels = np.repeat(np.arange(8), [3000] * 7 + [2])
    centers = rng.normal(size=(8, 8)) * np.where(np.arange(8) < 7, 10, 1000)[:, None]
    X = centers[true_labels] + rng.normal(size=(len(true_labels), 8))
    model = kmeans(write_npy(X, tmp_path), 8, memory_limit=LIMIT, random_state=0)
    assert len(set(zip(true_labels, model.labels, strict=True))) == len(set(model.labels)) == 8


def test_threads_and_free_memory_do_not_change_the_result(X, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_BLOCK_BYTES", 50_000)
    monkeypatch.setattr(budget, "_SAMPLE_BYTES", 100_000)
    pattern = write_npy(X.astype(np.float64) / 3, tmp_path)
    fits = []
    # All, some and none of the blocks stay in memory.
    for free_bytes, thread_count in ((10**10, 1), (2 * 10**6, 2), (400_000, 3)):
        monkeypatch.setattr(budget, "get_free_memory", lambda free_bytes=free_bytes: free_bytes)
        fits.append(kmeans(pattern, 12, random_state=3, n_threads=thread_count))
    assert len({(fit.centers.tobytes(), fit.labels.tobytes(), fit.inertia) for fit in fits}) == 1
    monkeypatch.setattr(budget, "get_free_memory", lambda: 100_000)
    with pytest.raises(MemoryError, match="memory_limit="):
        kmeans(pattern, 12)


def test_labels_larger_than_the_limit_spill_to_disk(tmp_path):
    X = np.random.default_rng(0).random((1_500_000, 2), np.float32)
    pattern = write_npy(X, tmp_path)
    options = {"memory_limit": "4MB", "max_iter": 2, "random_state": 0}
    kmeans(pattern, 4, **options)  # loads the kernels
    model, peak_bytes = measure_peak_memory(kmeans, pattern, 4, **options)
    assert peak_bytes < 4e6 < model.labels.nbytes
    np.testing.assert_array_equal(model.labels, model.predict(X))


def test_the_memory_limit_includes_decoded_zarr_chunks(tmp_path):
    X = np.random.default_rng(0).random((100_000, 32), np.float32)
    array = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(40_000, 32))
    options = {"init": X[:4], "max_iter": 1}
    expected = kmeans(X, 4, **options)
    with pytest.raises(ValueError, match=r"chunks that take .* to decode") as error:
        kmeans(array, 4, memory_limit="4MB", **options)
    limit = parse_bytes(str(error.value).split()[-1].rstrip(".")) + 4 * 10**6
    actual, peak_bytes = measure_peak_memory(kmeans, array, 4, memory_limit=limit, **options)
    assert peak_bytes < limit
    assert_same_fit(actual, expected)


def test_parquet_segments_that_threads_decode_keep_their_order(X, tmp_path, monkeypatch):
    monkeypatch.setattr(decoded_copy, "_is_in_memory", lambda directory: False)
    monkeypatch.setattr(parquet, "_MIN_SEGMENT_VALUES", 1)
    write_parquet(X, tmp_path)
    vectors = pa.array([None, X[0], X[1], None, None, None, X[2]], pa.list_(pa.float32()))
    pq.write_table(pa.table({"emb": vectors}), tmp_path / "part6.parquet", row_group_size=2)
    expected = np.concatenate([X, X[:3]])
    row_ranges = [slice(0, 1), slice(650, 2700), slice(2700, 2701), slice(4000, 6003)]
    cached_shards = read_shards(tmp_path)
    cached_shards.cache_decoded_rows(3, lambda row_count: None)
    assert not cached_shards.needs_decoding
    for shards in (read_shards(tmp_path), cached_shards):
        for rows, chunk in zip(row_ranges, shards.read_ranges(row_ranges), strict=True):
            np.testing.assert_array_equal(chunk, expected[rows])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_model_streams_new_rows(X, tmp_path, metric):
    model = KMeans(5, metric=metric, random_state=0, memory_limit=LIMIT).fit(X[:500])
    pattern = write_parquet(X, tmp_path)
    np.testing.assert_array_equal(model.predict(pattern), model.predict(X))
    np.testing.assert_allclose(model.transform(pattern), model.transform(X), rtol=1e-5)
    np.testing.assert_allclose(model.result_.nearest(pattern), model.result_.nearest(X))
    assert model.score(pattern) == pytest.approx(model.score(X))


def test_the_estimator_fits_paths_and_saves(X, tmp_path):
    write_npy(X, tmp_path)
    model = KMeans(12, memory_limit=LIMIT, random_state=0, n_init=2).fit(sorted(tmp_path.glob("*.npy")))
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(load(tmp_path / "model.npz").predict(X), model.labels_)
    assert model.inertia_ < 1.005 * kmeans(X, 12, random_state=0).inertia


def test_manhattan_requires_the_rows_to_fit_in_memory(X, tmp_path):
    pattern = write_npy(X, tmp_path)
    options = {"metric": "manhattan", "init": X[:3], "max_iter": 2}
    assert_same_fit(kmeans(pattern, 3, **options), kmeans(X, 3, **options))
    with pytest.raises(ValueError, match="exact medians"):
        kmeans(pattern, 3, memory_limit=LIMIT, **options)


@pytest.mark.parametrize("init", ["auto", "random"])
def test_a_zero_row_is_never_a_seed(tmp_path, init):
    X = np.zeros((6000, 3), np.uint8)
    reported_centers = []
    X[[10, 3000, 5999]] = np.eye(3)
    options = {"metric": "cosine", "memory_limit": "100kB", "random_state": 0, "init": init}
    model = kmeans(
        write_npy(X, tmp_path), 3, callback=lambda step: reported_centers.append(step.centers), **options
    )
    assert reported_centers[0].any(axis=1).all()
    assert model.inertia == 5997
    with pytest.raises(ValueError, match="none has a direction"):
        kmeans(write_npy(X * 0, tmp_path), 3, **options)


def test_the_error_names_a_sufficient_memory_limit(X, tmp_path):
    pattern = write_npy(X, tmp_path)
    with pytest.raises(ValueError, match="too small for 100 clusters") as error:
        kmeans(pattern, 100, memory_limit="50kB")
    min_limit = str(error.value).split()[-1].rstrip(".")
    assert len(set(kmeans(pattern, 100, memory_limit=min_limit, max_iter=2, random_state=0).labels)) == 100


def test_a_copy_on_write_map_keeps_its_changes(X, tmp_path):
    write_memmap(X, tmp_path)
    copy_on_write = np.load(tmp_path / "X.npy", mmap_mode="c")
    copy_on_write += 1
    model = kmeans(read_shards(copy_on_write), 1, memory_limit=LIMIT)
    np.testing.assert_array_equal(copy_on_write, X + 1)
    np.testing.assert_allclose(model.centers[0], X.mean(axis=0, dtype=float) + 1, rtol=1e-6)


def test_the_labeling_pass_reuses_the_last_search(monkeypatch):
    X = make_blobs(20_000, 16, 6)
    searches = []
    find_nearest = CpuBlock.find_nearest

    def record_search(block, prepared_centers, is_iterating):
        searches.append(prepared_centers[0])
        return find_nearest(block, prepared_centers, is_iterating)

    monkeypatch.setattr(CpuBlock, "find_nearest", record_search)
    result = kmeans(read_shards(X), 30, random_state=0, memory_limit="2MB")
    assert not any(np.array_equal(centers, result.centers) for centers in searches)
    np.testing.assert_array_equal(result.labels, compute_costs(X, result.centers).argmin(axis=1))


def test_a_tie_follows_the_final_numbering():
    # The rows of weight 0 lie midway between the two centers, and the heavier cluster is seeded either way.
    X = np.tile([[-1.0], [1.0], [1.0], [0.0]], (5000, 8))
    weights = np.abs(X[:, 0])
    for seed in range(4):
        result = kmeans(
            read_shards(X), 2, sample_weight=weights, random_state=seed, algorithm="lloyd", memory_limit="2MB"
        )
        np.testing.assert_array_equal(result.labels, np.tile([1, 0, 0, 0], 5000))


@pytest.mark.parametrize("obstacle", [None, "little space", "tmpfs", "full disk"])
def test_fit_decodes_parquet_once_if_the_disk_has_room(X, tmp_path, monkeypatch, obstacle):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    mount = SimpleNamespace(mountpoint=tmp_path.anchor, fstype="tmpfs" if obstacle == "tmpfs" else "ext4")
    monkeypatch.setattr("psutil.disk_partitions", lambda **options: [mount])
    if obstacle == "little space":
        monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=X.nbytes))
    if obstacle == "full disk":
        monkeypatch.setattr(
            decoded_copy, "tempfile", SimpleNamespace(gettempdir=str, TemporaryFile=raise_disk_full)
        )
    shards = read_shards(write_parquet(X, tmp_path))
    options = {"init": X[:4], "max_iter": 3, "memory_limit": LIMIT}
    model = kmeans(shards, 4, **options)
    np.testing.assert_array_equal(model.labels, kmeans(write_npy(X, tmp_path), 4, **options).labels)
    assert shards.needs_decoding == (obstacle is not None)
    np.testing.assert_array_equal(shards.load_rows(), X)
    assert len(pickle.dumps(shards)) < X.nbytes / 10

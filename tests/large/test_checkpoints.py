import numpy as np
import pytest
from scipy import sparse

from xkmeans import KMeans, kmeans
from xkmeans.arrays import get_bfloat16_dtype
from xkmeans.io.shards import Shards
from xkmeans.io.shards.arrays import ArrayShard
from xkmeans.sources import checkpoint

from .files import LIMIT, write_npy


class InterruptingShard(ArrayShard):
    """Counts the blocks that are read, and raises KeyboardInterrupt at block `interrupt_at`."""

    def __init__(self, X, interrupt_at=None):
        super().__init__("X", lambda: X)
        self.interrupt_at = interrupt_at
        self.read_count = 0

    def read_ranges(self, row_ranges):
        for chunk in super().read_ranges(row_ranges):
            self.read_count += len(chunk) > 1  # single rows are read for the fingerprint
            if self.read_count == self.interrupt_at:
                raise KeyboardInterrupt
            yield chunk


def get_exact_result(model):
    return model.centers.tobytes(), model.labels.tobytes(), model.inertia, model.n_iter, model.converged


def make_interrupting_callback(iteration):
    def interrupt_fit(step):
        if step.phase == "lloyd" and step.iteration == iteration:
            raise KeyboardInterrupt

    return interrupt_fit


@pytest.mark.parametrize("options", [{}, {"algorithm": "lloyd", "n_init": 2, "max_iter": 5, "tol": 0}])
def test_a_fit_interrupted_at_any_block_resumes_to_the_same_result(X, tmp_path, monkeypatch, options):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 0)
    options = options | {"memory_limit": "500kB", "random_state": 0, "n_threads": 1}
    directory = tmp_path / "checkpoint"
    uninterrupted_shard = InterruptingShard(X)
    expected = kmeans(Shards([uninterrupted_shard]), 20, **options)
    total_reads = uninterrupted_shard.read_count
    resumed_reads = []
    for interrupt_at in [*np.linspace(2, total_reads - 8, 5, dtype=int), total_reads]:
        with pytest.raises(KeyboardInterrupt):
            kmeans(Shards([InterruptingShard(X, interrupt_at)]), 20, checkpoint=directory, **options)
        resumed_shard = InterruptingShard(X)
        actual = kmeans(Shards([resumed_shard]), 20, checkpoint=directory, resume=True, **options)
        assert get_exact_result(actual) == get_exact_result(expected)
        assert not directory.exists()
        resumed_reads.append(resumed_shard.read_count)
    assert resumed_reads == sorted(resumed_reads, reverse=True)
    assert resumed_reads[-1] < total_reads / 2


def test_repeated_interrupts_leave_a_constant_number_of_files(X, tmp_path):
    options = {"init": X[:30], "tol": 0, "max_iter": 20, "checkpoint": tmp_path, "resume": True}
    (tmp_path / "notes.txt").write_text("the user's own file")
    file_counts = set()
    for iteration in (3, 4, 15):
        with pytest.raises(KeyboardInterrupt):
            KMeans(30, callback=make_interrupting_callback(iteration), **options).fit(X)
        file_counts.add(len(list(tmp_path.iterdir())))
    assert len(file_counts) == 1
    iterations = []
    resumed = kmeans(X, 30, callback=lambda step: iterations.append(step.iteration), **options)
    assert iterations == [0, *range(15, 21)]
    assert get_exact_result(resumed) == get_exact_result(kmeans(X, 30, **options))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_an_unseeded_fit_resumes_with_its_original_seed(X, tmp_path):
    options = {"algorithm": "lloyd", "checkpoint": tmp_path, "resume": True}
    reported_centers = []

    def interrupt_first_step(step):
        reported_centers.append(step.centers)
        if len(reported_centers) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kmeans(X, 12, callback=interrupt_first_step, **options)
    kmeans(X, 12, callback=interrupt_first_step, **options)
    np.testing.assert_array_equal(reported_centers[0], reported_centers[1])


def test_resuming_with_other_settings_or_data_raises(X, tmp_path):
    pattern = write_npy(X, tmp_path / "data")
    directory = tmp_path / "checkpoint"
    options = {
        "k": 12,
        "random_state": 0,
        "memory_limit": LIMIT,
        "checkpoint": directory,
        "algorithm": "lloyd",
    }
    with pytest.raises(KeyboardInterrupt):
        kmeans(pattern, callback=make_interrupting_callback(2), **options)
    original_files = set(directory.iterdir())
    for changed_options, message in (
        ({"k": 11}, "k was 12, and is now 11"),
        ({"random_state": 1}, "seed was 0"),
        ({"memory_limit": "1MB"}, "memory limit was 200000"),
        ({"sample_weight": 2}, "sample_weight was"),
    ):
        with pytest.raises(ValueError, match=f"Cannot resume.*{message}"):
            kmeans(pattern, resume=True, **options | changed_options)
    np.load(tmp_path / "data/part4.npy", mmap_mode="r+")[7, 0] += 1
    with pytest.raises(ValueError, match=r"part4\.npy has changed"):
        kmeans(pattern, resume=True, **options)
    assert set(directory.iterdir()) == original_files


def test_the_error_names_a_truncated_record(X, tmp_path):
    options = {"init": X[:12], "checkpoint": tmp_path, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        kmeans(X, 12, callback=make_interrupting_callback(2), **options)
    record_path = next(tmp_path.glob("pass-lloyd*"))
    record_path.write_bytes(record_path.read_bytes()[:100])
    with pytest.raises(ValueError, match=f"{record_path.name} is damaged"):
        kmeans(X, 12, **options)


def test_resume_requires_a_checkpoint_directory(X):
    with pytest.raises(ValueError, match="needs checkpoint="):
        kmeans(X, 12, resume=True)


@pytest.mark.parametrize("init", [sparse.csr_array(np.eye(2)), np.eye(2, dtype=get_bfloat16_dtype())])
def test_a_checkpoint_takes_sparse_and_bfloat16_centers(tmp_path, init):
    model = kmeans(np.array([[3.0, 0], [0, 5]]), 2, init=init, checkpoint=tmp_path / "checkpoint")
    assert model.centers.tolist() == [[3, 0], [0, 5]]


@pytest.mark.parametrize("is_mapped", [False, True])
def test_bfloat16_rows_are_streamed_and_resumed(X, tmp_path, is_mapped):
    rows = X.astype(get_bfloat16_dtype())
    if is_mapped:
        rows.tofile(tmp_path / "rows.bin")
        rows = np.memmap(tmp_path / "rows.bin", rows.dtype, "r", shape=rows.shape)
    options = {"init": X[:12], "max_iter": 4, "tol": 0}
    expected = kmeans(rows.astype(np.float32), 12, **options)
    options |= {"memory_limit": "200kB", "checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        kmeans(rows, 12, callback=make_interrupting_callback(2), **options)
    actual = kmeans(rows, 12, resume=True, **options)
    assert any("streamed" in note for note in actual.notes)
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_allclose(actual.centers, expected.centers, atol=1e-5)

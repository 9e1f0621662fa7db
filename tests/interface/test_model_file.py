import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xkmeans import KMeans, choose_k, kmeans, load, read_table

from ..reference import METRICS, WATERMELONS, make_blobs

SAMPLE_MODELS = Path(__file__).parent / "models"
EXAMPLES = Path(__file__).parents[2] / "examples"
FIELDS = [
    "centers",
    "labels",
    "weights",
    "inertia",
    "n_iter",
    "converged",
    "backend",
    "kernels",
    "notes",
    "metric",
]


def assert_same_model(loaded, original):
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(original, name), strict=True)


@given(st.sampled_from(METRICS), st.sampled_from([np.float32, np.float64]), st.booleans(), st.integers(1, 6))
def test_save_and_load_round_trip(tmp_path, metric, dtype, batch, k):
    X = make_blobs(60, 3, 4, dtype=dtype).reshape((2, 30, 3) if batch else (60, 3))
    model = kmeans(X, k, metric=metric, algorithm="lloyd")
    model.save(tmp_path / "model")
    assert_same_model(load(tmp_path / "model"), model)
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.labels)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.fixture
def model_path(tmp_path):
    KMeans(3, random_state=0).fit(WATERMELONS).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@given(st.data())
def test_corruption_is_detected_or_harmless(model_path, data):
    content = bytearray(model_path.read_bytes())
    damaged = model_path.with_name("damaged.npz")
    for _ in range(20):
        offset = data.draw(st.integers(0, len(content) - 1))
        changed = content.copy()
        changed[offset] ^= data.draw(st.integers(1, 255))
        damaged.write_bytes(changed if offset % 4 else content[:offset])
        try:
            outcome = load(damaged)
        except ValueError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert "damaged.npz is damaged" in outcome
        else:
            assert_same_model(outcome, load(model_path))


def test_newer_format_version_suggests_an_upgrade(model_path):
    arrays = dict(np.load(model_path))
    header = json.loads(arrays["header"].tobytes()) | {"version": 99}
    np.savez(model_path, header=np.frombuffer(json.dumps(header).encode(), np.uint8))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        load(model_path)


def test_unknown_header_keys_and_arrays_are_ignored(model_path):
    expected = load(model_path)
    arrays = dict(np.load(model_path))
    header = json.loads(arrays["header"].tobytes())
    assert header["version"] == 2
    header |= {"later_key": 1, "arrays": [*header["arrays"], "later_array"]}
    arrays |= {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), "later_array": np.zeros(2)}
    np.savez(model_path, **arrays)
    assert_same_model(load(model_path), expected)


def test_pickles_and_other_archives_are_rejected(model_path):
    np.savez(model_path, **dict(np.load(model_path)) | {"centers": np.array([print], object)})
    with pytest.raises(ValueError, match="allow_pickle"):
        load(model_path)
    np.savez(model_path, x=WATERMELONS)
    with pytest.raises(ValueError, match="not an xkmeans model"):
        load(model_path)


@pytest.mark.parametrize("shape", [(10**6, 10**6), (0, 10**30)])
def test_oversized_array_header_is_rejected_without_allocating(model_path, shape):
    np.savez(model_path, header=np.load(model_path)["header"])
    array_header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        array_header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(model_path, "a") as archive:
        archive.writestr("centers.npy", array_header.getvalue())
    with pytest.raises(ValueError, match="more than the file holds"):
        load(model_path)


def test_save_does_not_replace_the_models_input(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, WATERMELONS)
    for model in (kmeans(path, 2), kmeans(read_table(path), 2), choose_k(read_table(path), [2]).model):
        with pytest.raises(ValueError, match="is an input"):
            model.save(path)
    np.testing.assert_array_equal(np.load(path), WATERMELONS)


def test_failed_save_keeps_the_previous_file(model_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    before = model_path.read_bytes()
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        kmeans(WATERMELONS, 2).save(model_path)
    assert (model_path.read_bytes(), list(model_path.parent.iterdir())) == (before, [model_path])


@pytest.mark.parametrize(
    ("name", "rows", "metric"),
    [
        ("v1-array", WATERMELONS, "manhattan"),
        ("v1-table", EXAMPLES / "watermelon.csv", "euclidean"),
        ("v1-tags", EXAMPLES / "recipes.jsonl", "cosine"),
        ("v1-shards", WATERMELONS, "euclidean"),
        ("v2-array", WATERMELONS, "manhattan"),
        ("v2-shards", WATERMELONS, "euclidean"),
        ("v2-frame", pd.DataFrame(WATERMELONS[:, ::-1], columns=["sugar", "density"]), "euclidean"),
        ("v2-vectors", {"emb": WATERMELONS.tolist()}, "cosine"),
        ("v2-table", EXAMPLES / "watermelon.csv", "euclidean"),
        ("v2-tags", EXAMPLES / "recipes.jsonl", "cosine"),
    ],
)
def test_files_of_each_format_version_load_completely(name, rows, metric):
    """The sample files must never be regenerated."""
    model = load(SAMPLE_MODELS / f"{name}.npz")
    assert model.metric == metric
    np.testing.assert_array_equal(model.predict(rows), model.labels)
    np.testing.assert_array_equal(model.weights, np.bincount(model.labels))
    assert model.score(rows) == pytest.approx(-model.inertia)

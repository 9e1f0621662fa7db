import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xkmeans import kmeans, load
from xkmeans.cli import main

from ..cli.samples import read_files, read_labels
from .files import LIMIT, write_npy, write_parquet

# A process that was started in the background inherits SIG_IGN for SIGINT.
RUN_WITH_SIGINT_HANDLER = """
import signal, xkmeans.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
xkmeans.cli.main()
"""


def get_checkpoint_times():
    return [path.stat().st_mtime_ns for path in Path().glob("run/checkpoint/pass-lloyd*")]


def test_parquet_shards_fit_and_predict(xkmeans, X):
    pattern = write_parquet(X, Path("emb"))
    summary = xkmeans(
        "fit",
        pattern,
        "--vector",
        "emb",
        "-k",
        12,
        "--memory",
        LIMIT,
        "--out",
        "run",
        "--no-report",
        "--json",
    )
    model = load("run/model.npz")
    table = read_labels("run")
    assert summary == json.loads(Path("run/summary.json").read_bytes())
    assert sorted(read_files("run")) == sorted(summary["files"])
    assert list(table) == ["doc_id", "cluster", "distance"]
    assert table.doc_id.tolist() == [f"doc{row}" for row in range(len(X))]
    np.testing.assert_allclose([table.cluster, table.distance], model.nearest(X))
    assert (summary["rows"], summary["sizes"]) == (len(X), np.bincount(table.cluster).tolist())
    assert summary["inertia"] == pytest.approx(-model.score(X))
    np.testing.assert_array_equal(
        pd.read_csv("run/centers.csv", index_col=0, dtype=np.float32), model.centers
    )

    assert xkmeans("predict", "run", pattern, "--out", "predicted", "--json")["sizes"] == summary["sizes"]
    pd.testing.assert_frame_equal(read_labels("predicted"), table)
    xkmeans("predict", "run", "emb/part0.parquet", "--id", "year", "--out", "one.csv")
    assert pd.read_csv("one.csv")[["year", "cluster"]].values.tolist() == [
        *map(list, enumerate(table.cluster[:2500]))
    ]

    refitted = xkmeans("fit", pattern, "--vector", "emb", "--init", "run/centers.csv", "--json")
    assert refitted["inertia"] == pytest.approx(summary["inertia"], rel=1e-3)


def test_npy_shards_with_zero_rows_under_cosine(xkmeans, X):
    X = X.copy()
    X[[0, 5000]] = 0
    pattern = write_npy(X, Path("emb"))
    printed = xkmeans(
        "fit", pattern, "-k", 4, "--metric", "cosine", "--memory", LIMIT, "--out", "run", "--no-report"
    )
    assert "4 clusters of 5,998 rows from 6 shards" in printed
    labels = np.concatenate([np.load(f"run/labels.part{index}.npy") for index in range(6)])
    np.testing.assert_array_equal(labels, np.where(X.any(axis=1), load("run/model.npz").predict(X), -1))


def test_k_is_chosen_and_a_sample_can_be_fitted(xkmeans):
    X = np.eye(3, dtype=np.float32)[np.arange(6000) // 2000] * 20 + np.random.default_rng(0).random((6000, 3))
    write_parquet(X, Path("emb"))
    summary = xkmeans("fit", "emb", "-k", "2..4", "--memory", LIMIT, "--json")
    assert (summary["sizes"], summary["sweep"]["k"]) == ([2000] * 3, [2, 3, 4])
    sampled = xkmeans(
        "fit", "emb", "-k", 3, "--sample", 90, "--memory", LIMIT, "--out", "run", "--no-report", "--json"
    )
    assert (sampled["sizes"], sampled["fitted_rows"]) == ([2000] * 3, 90)


def test_plain_columns_and_shards_with_equal_names(xkmeans):
    for day in (1, 2):
        Path(f"day={day}").mkdir()
        pq.write_table(pa.table({"a": [0, 10], "b": [day, day]}), f"day={day}/data.parquet")
    summary = xkmeans(
        "fit", ".", "-k", 2, "--columns", "a,b", "--scale", "none", "--out", "run", "--no-report", "--json"
    )
    assert (summary["inertia"], summary["columns"]) == (1, ["a", "b"])
    assert summary["files"][:2] == ["labels.0.data.parquet", "labels.1.data.parquet"]


def test_usage_errors(xkmeans, X):
    pattern = write_parquet(X, Path("emb"))
    Path("big.csv").write_text("a,b\n" + "1,2\n" * 10_000)
    xkmeans(
        "fit",
        write_npy(X[:, :3], Path("narrow")),
        "-k",
        2,
        "--memory",
        LIMIT,
        "--out",
        "narrow-run",
        "--no-report",
    )
    for arguments, message in (
        (["fit", pattern, "--vector", "text"], "no column 'text'"),
        (["fit", pattern, "--label", "topic"], "no column 'topic'"),
        (["fit", pattern, "--label", "emb", "--vector", "emb"], "cannot also be a feature"),
        (["fit", pattern, "--memory", LIMIT, "--missing", "0"], "does not support --missing"),
        (["fit", "emb", "--columns", "year", "--memory", LIMIT], "--scale none"),
        (["fit", "emb", "-k", 3, "--memory", "lots"], "such as '2GB'"),
        (["fit", "emb", "-k", 3, "--memory", LIMIT, "--sample", 5000], "--sample 5000 is too many"),
        (["fit", "big.csv", "-k", 1, "--memory", LIMIT], "big.csv cannot be streamed"),
        (["fit", "big.csv", "--resume"], "--resume needs the --out"),
        (["predict", "narrow-run", "emb", "--out", "x"], "has 8 columns, but the model has 3"),
        (
            ["predict", "narrow-run", "narrow/part0.npy", "--memory", LIMIT, "--out", "narrow/part0.npy"],
            "an input",
        ),
    ):
        assert message in xkmeans(*arguments, status=2)


def test_full_disk_keeps_the_previous_run_and_the_checkpoint(xkmeans, X, monkeypatch):
    command = ["fit", write_parquet(X, Path("emb")), "--memory", LIMIT, "--out", "run", "--no-report", "-k"]
    xkmeans(*command, 3)
    previous_files = read_files("run")
    fsync = os.fsync

    def fail_at_fourth_file(descriptor):
        if len(list(Path("run").glob(".*/new/labels.*"))) == 4:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_at_fourth_file)
        error = xkmeans(*command, 5, status=2)
    assert "No space left" in error
    assert "--resume" in error
    assert read_files("run") == previous_files
    assert "k was 5, and is now 6" in xkmeans(*command, 6, "--resume", status=2)
    xkmeans(*command, 5, "--resume")
    expected = kmeans("emb", 5, memory_limit=LIMIT, random_state=0)
    np.testing.assert_array_equal(read_labels("run").cluster, expected.labels)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.slow
def test_resuming_after_ctrl_c_and_a_kill(xkmeans, X):
    command = ["fit", write_npy(X, Path("emb")), "-k", "40", "--algorithm", "lloyd", "--tol", "0"]
    command += [
        "--memory",
        LIMIT,
        "--kernels",
        "portable",
        "--backend",
        "numpy",
        "--resume",
        "--no-report",
        "--out",
    ]
    for signal_number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        previous_times = get_checkpoint_times()
        with subprocess.Popen([sys.executable, "-c", RUN_WITH_SIGINT_HANDLER, *command, "run"]) as process:
            while process.poll() is None and get_checkpoint_times() in ([], previous_times):
                time.sleep(0.005)
            process.send_signal(signal_number)
        assert process.returncode == status
    resumed, uninterrupted = (xkmeans(*command, out, "--json") for out in ("run", "uninterrupted"))
    assert (resumed["n_iter"], resumed["inertia"]) == (uninterrupted["n_iter"], uninterrupted["inertia"])
    for name in ("centers.csv", "labels.part0.npy", "labels.part5.npy"):
        assert read_files("run")[name] == read_files("uninterrupted")[name]
    assert not Path("run/checkpoint").exists()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_only_on_a_terminal(X, tmp_path, monkeypatch, capsys, is_terminal):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    np.save("rows.npy", X)
    fit_arguments = ["fit", "rows.npy", "-k", "3", "--out", "run", "--no-report"]
    for arguments in (fit_arguments, ["predict", "run/model.npz", "rows.npy", "--out", "labels.npy"]):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--memory", "300kB"])
        lines = capsys.readouterr().err.splitlines()
        assert any("compiling" not in line for line in lines) == is_terminal


def test_parquet_under_a_memory_limit_uses_only_the_system_allocator(tmp_path):
    pq.write_table(pa.table({"emb": list(np.random.default_rng(0).random((300, 8)))}), tmp_path / "a.parquet")
    script = """
from contextlib import suppress
from xkmeans.cli import main
with suppress(SystemExit):
    main(["fit", "a.parquet", "-k", "2", "--memory", "100kB", "--kernels", "portable", "--no-labels"])
import pyarrow
print(pyarrow.default_memory_pool().backend_name, pyarrow.default_memory_pool().max_memory() > 0)
"""
    environment = {name: value for name, value in os.environ.items() if name != "ARROW_DEFAULT_MEMORY_POOL"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert output.endswith("system True\n")

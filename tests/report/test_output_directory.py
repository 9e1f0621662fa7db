"""The output directory's transaction, ownership rule and lock."""

import errno
import itertools
import json
import os
import shutil
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from xkmeans.io import output_directory
from xkmeans.io.manifest import compute_checksum, exclude_outputs
from xkmeans.io.output_directory import open_output_directory

FILE_SYSTEM_WRITES = ("replace", "rename", "link", "symlink", "unlink", "rmdir", "mkdir", "fsync")
USER_FILES = {"notes.txt": "user"}

name_sets = st.sets(st.sampled_from(["labels.csv", "labels.xlsx", "model.npz", "report.html"]), max_size=3)


def write_run(path, files, command="fit", overwrite=False):
    with open_output_directory(path, command, overwrite) as directory, directory.stage_files() as staging:
        for name, content in files.items():
            (staging / name).write_text(content)


def read_visible_files(path):
    return {file.name: file.read_text() for file in path.iterdir() if file.is_file() and file.name[0] != "."}


def inject_fault(patch, call_index, fault):
    """Call `fault` before the file system write with index `call_index`."""
    counter = itertools.count()

    def wrap_function(function):
        def call_function(*args, **kwargs):
            if next(counter) == call_index:
                fault()
            return function(*args, **kwargs)

        return call_function

    for name in FILE_SYSTEM_WRITES:
        patch.setattr(os, name, wrap_function(getattr(os, name)))
    return counter


def create_previous_run(path, files):
    shutil.rmtree(path, ignore_errors=True)
    write_run(path, files)
    (path / "notes.txt").write_text(USER_FILES["notes.txt"])


@pytest.mark.skipif(os.name != "posix", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
@pytest.mark.parametrize("has_links", [True, False])
@settings(max_examples=1)  # each example forks once for every write
@example({"labels.csv"}, {"labels.xlsx"})
@given(name_sets, name_sets)
def test_kill_at_any_write_leaves_one_complete_run(tmp_path, monkeypatch, has_links, old_names, new_names):
    if not has_links:
        monkeypatch.setattr(output_directory, "_supports_links", lambda *paths: False)
    path = tmp_path / "run"
    old_files = dict.fromkeys([*old_names, "summary.json"], "old")
    new_files = dict.fromkeys([*new_names, "summary.json"], "new")
    complete_runs = [old_files | USER_FILES, new_files | USER_FILES]
    for call_index in itertools.count():
        create_previous_run(path, old_files)
        if (process_id := os.fork()) == 0:
            try:
                inject_fault(monkeypatch, call_index, lambda: os._exit(9))  # no cleanup, as with SIGKILL
                write_run(path, new_files)
                os._exit(0)
            finally:
                os._exit(1)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        after_kill = read_visible_files(path)
        if exit_code != 9:
            break
        assert not {"old", "new"} <= set(after_kill.values())
        with open_output_directory(path, "fit", overwrite=False):
            recovered = read_visible_files(path)
        assert recovered in complete_runs
        assert after_kill == recovered or not has_links
        assert not any(file.is_symlink() or file.is_dir() for file in path.iterdir())
        write_run(path, new_files)  # the recovered manifest matches the recovered files
    assert call_index > 10
    assert (exit_code, after_kill) == (0, complete_runs[1])


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_exception_at_any_write_leaves_one_complete_run(tmp_path, monkeypatch, error):
    path = tmp_path / "run"
    old_files = {"labels.csv": "old", "model.npz": "old"}
    new_files = {"labels.xlsx": "new", "model.npz": "new"}

    def raise_error():
        raise error

    outcomes = []
    for call_index in itertools.count():
        create_previous_run(path, old_files)
        with monkeypatch.context() as patch:
            counter = inject_fault(patch, call_index, raise_error)
            with suppress(type(error)):
                write_run(path, new_files)
        outcomes.append([old_files | USER_FILES, new_files | USER_FILES].index(read_visible_files(path)))
        if next(counter) <= call_index:
            break
    assert set(outcomes) == {0, 1}


def test_stale_files_are_removed_unless_edited(tmp_path):
    write_run(tmp_path, {"a": "1", "b": "1", "c": "1"})
    (tmp_path / "c").write_text("edited")
    write_run(tmp_path, {"a": "2"})
    assert read_visible_files(tmp_path) == {"a": "2", "c": "edited"}


@pytest.mark.parametrize("author", ["user", "predict", "editor"])
def test_file_of_another_author_is_replaced_only_with_overwrite(tmp_path, author):
    if author != "user":
        write_run(tmp_path, {"labels.csv": "1"}, "predict" if author == "predict" else "fit")
    if author != "predict":
        (tmp_path / "labels.csv").write_text("2")
    before = read_visible_files(tmp_path)
    with pytest.raises(ValueError, match=r"labels\.csv.*overwrite=True"):
        write_run(tmp_path, {"labels.csv": "new", "model.npz": "new"})
    assert read_visible_files(tmp_path) == before
    write_run(tmp_path, {"labels.csv": "new"}, overwrite=True)
    assert read_visible_files(tmp_path) == {"labels.csv": "new"}


def test_copied_directory_is_recognized(tmp_path):
    write_run(tmp_path / "run", {"a": "1", "b": "1"})
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy", copy_function=shutil.copyfile)
    write_run(copy, {"a": "2"})
    assert read_visible_files(copy) == {"a": "2"}


def test_manifest_cannot_name_files_outside_its_directory(tmp_path):
    write_run(tmp_path, {"outside": "old"})
    checksum = compute_checksum(tmp_path / "outside")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/.xkmeans-fit.json").write_text(json.dumps({"files": {"../outside": checksum}}))
    write_run(tmp_path / "run", {"model.npz": "new"})
    assert (tmp_path / "outside").exists()


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.EAGAIN])
def test_file_system_without_locks(tmp_path, monkeypatch, error_number):
    def refuse_lock(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse_lock)
    for content in ("old", "new"):
        write_run(tmp_path, {"a": content})
    assert read_visible_files(tmp_path) == {"a": "new"}


def test_inputs_are_never_replaced_or_removed(tmp_path):
    write_run(tmp_path, {"labels.csv": "old"})
    with open_output_directory(tmp_path, "fit", overwrite=True) as directory:
        directory.protect_inputs([tmp_path / "labels.csv"])
        with pytest.raises(ValueError, match="is an input"):
            directory.check_names(["labels.csv"])
        with directory.stage_files() as staging:
            (staging / "labels.npy").write_text("new")
    assert read_visible_files(tmp_path) == {"labels.csv": "old", "labels.npy": "new"}


def test_second_run_is_rejected_while_the_directory_is_locked(tmp_path):
    with open_output_directory(tmp_path / "a" / "run", "fit", overwrite=False):
        for command in ("fit", "predict"):
            with pytest.raises(ValueError, match="in use by another xkmeans run"):
                write_run(tmp_path / "a" / "run", {"a": "1"}, command)
    assert list(tmp_path.iterdir()) == []


def test_outputs_are_excluded_from_inputs_unless_nothing_else_matches(tmp_path):
    write_run(tmp_path, {"labels.npy": "1"})
    write_run(tmp_path, {"labels.b.npy": "1"}, "predict")
    outputs = [tmp_path / "labels.npy", tmp_path / "labels.b.npy"]
    assert exclude_outputs([*outputs, tmp_path / "X.npy"]) == [tmp_path / "X.npy"]
    assert exclude_outputs(outputs) == outputs

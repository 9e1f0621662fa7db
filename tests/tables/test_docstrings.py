"""The examples in the docstrings of the classes that the readers return."""

import doctest
import shutil

import pytest

from xkmeans.io.shards import base
from xkmeans.io.tables import dataset, table

from ..cli.samples import EXAMPLES


@pytest.mark.parametrize("module", [base, dataset, table])
def test_examples_run(module, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(module)
    assert results.attempted
    assert not results.failed

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
EXPECTED_OUTPUTS = {
    "table.py": ("k=4 (silhouette 0.41)", ["melons-labelled.csv", "melons.png"]),
    "tagged_items.py": ("soy sauce", ["recipes-labelled.jsonl"]),
    "switch_backends.py": ("numpy (", []),
}


@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example_prints_and_writes_its_outputs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    runpy.run_path(str(EXAMPLES / script))
    expected_text, expected_files = EXPECTED_OUTPUTS[script]
    assert expected_text in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == expected_files

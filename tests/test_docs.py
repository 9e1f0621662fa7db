"""Run the Python examples and the commands in the documentation, and check its links."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from xkmeans import kmeans

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages hold only design notes and measurements. Every other page must have a runnable example.
PAGES_WITHOUT_EXAMPLES = {"architecture.md", "default-fit.md", "index.md", "performance.md"}


def find_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def find_commands(page):
    """Return the arguments of each xkmeans command whose input is in examples/."""
    pattern = r"xkmeans ((?:\w+ (?:run\S* )?examples/|name run/ )[^`\n#]*)"
    return re.findall(pattern, page.read_text(encoding="utf-8"))


def find_links(page):
    """Return the (path, anchor) of each relative link or image."""
    return re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', page.read_text(encoding="utf-8"))


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def has_examples(page):
    return bool(find_python_blocks(page) or find_commands(page))


def test_every_user_page_has_an_example():
    assert {page.name for page in PAGES if not has_examples(page)} <= PAGES_WITHOUT_EXAMPLES


@pytest.mark.filterwarnings("ignore::xkmeans.errors.FallbackWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if has_examples(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "__main__"}
    for block in find_python_blocks(page):
        if "import faiss" in block:
            pytest.importorskip("faiss")
        exec(compile(block, str(page), "exec"), namespace)
    for arguments in find_commands(page):
        process = subprocess.run(
            [sys.executable, "-m", "xkmeans", *shlex.split(arguments)], capture_output=True
        )
        assert process.returncode == 0, (arguments, process.stderr)


def test_links_resolve():
    links = [(page, path, anchor) for page in PAGES for path, anchor in find_links(page)]
    assert links
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            assert anchor in find_anchors(target), f"{page.name} links to {path}#{anchor}"


def test_option_table_lists_the_keyword_only_parameters_of_kmeans():
    section = (ROOT / "docs/python.md").read_text(encoding="utf-8").split("## Options")[1].split("\n## ")[0]
    documented = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
    assert set(documented) == set(inspect.getfullargspec(inspect.unwrap(kmeans)).kwonlyargs)


def test_textbook_command_clusters_unscaled_values(xkmeans):
    (arguments,) = [text for text in find_commands(ROOT / "docs/command-line.md") if "--steps" in text]
    arguments = [ROOT / word if word.startswith("examples/") else word for word in shlex.split(arguments)]
    assert xkmeans(*arguments, "--no-report", "--json")["scale"] == "none"


def test_help_and_manual_give_the_same_default_memory_limit(xkmeans):
    help_words = re.findall(r"\w+", xkmeans("fit", "--help"))
    assert "three quarters" in " ".join(help_words)
    assert "three quarters" in (ROOT / "docs/large-data.md").read_text(encoding="utf-8")

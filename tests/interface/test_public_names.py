"""Every public name is documented, typed and visible to tools, and its example runs."""

import ast
import doctest
import inspect
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import is_typeddict

import pytest
from numpydoc.docscrape import NumpyDocString

import xkmeans

ROOT = Path(__file__).parents[2]
MODULES = [xkmeans, *(import_module(f"xkmeans.{name}") for name in ("analysis", "plots", "report"))]
PUBLIC_OBJECTS = {
    f"{value.__module__}.{name}": value
    for module in MODULES
    for name in module.__all__
    if not inspect.ismodule(value := getattr(module, name))
}

for_each_public_object = pytest.mark.parametrize("value", PUBLIC_OBJECTS.values(), ids=PUBLIC_OBJECTS)


def list_functions(value):
    """The function itself, or the public methods that a class of this package defines."""
    if not inspect.isclass(value):
        return [value]
    members = [member for name, member in inspect.getmembers(value) if not name.startswith("_")]
    methods = [member for member in members if inspect.isfunction(member) or inspect.ismethod(member)]
    return [method for method in methods if method.__module__.startswith("xkmeans")]


def parse_entries(value, *sections):
    """The type text of each name in these sections of the docstring."""
    docstring = NumpyDocString(inspect.getdoc(value) or "")
    entries = [entry for section in sections for entry in docstring[section]]
    return {name.strip(" *"): entry.type for entry in entries for name in entry.name.split(",")}


@for_each_public_object
def test_docstring_gives_parameters_defaults_and_results(value):
    is_function = not inspect.isclass(value)
    if not is_function and issubclass(value, Exception):
        return
    parameters = value.__annotations__ if is_typeddict(value) else inspect.signature(value).parameters
    assert set(parameters) <= set(parse_entries(value, "Parameters", "Attributes"))
    for name, type_text in parse_entries(value, "Parameters").items():
        if (default := parameters[name].default) is not inspect.Parameter.empty:
            assert ast.literal_eval(type_text.partition("default=")[2] or "...") == default, name
    if is_function and inspect.signature(value).return_annotation not in (None, "None"):
        assert NumpyDocString(inspect.getdoc(value))["Returns"]


@for_each_public_object
def test_functions_and_methods_have_docstrings_and_list_their_keywords(value):
    for function in list_functions(value):
        assert function.__doc__, function
        assert not inspect.getfullargspec(inspect.unwrap(function)).varkw, function
        assert "_SupportsArray" not in str(inspect.signature(function)), function


@pytest.mark.filterwarnings("ignore::xkmeans.errors.FallbackWarning")
@for_each_public_object
def test_examples_run(value, tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    assert ">>>" in value.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for item in {value, *list_functions(value)}:
        runner.run(
            doctest.DocTestParser().get_doctest(inspect.getdoc(item) or "", {}, item.__name__, None, 0)
        )
    plt.close("all")
    assert runner.failures == 0


def test_type_checkers_see_the_names_that_are_loaded_lazily():
    tree = ast.parse(Path(xkmeans.__file__).read_text(encoding="utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level]
    modules = {alias.asname: node.module for node in imports for alias in node.names}
    assert modules == xkmeans._LAZY_IMPORTS | {"plots": None}


@pytest.mark.slow
def test_mypy_finds_the_mistakes_in_a_script(tmp_path):
    pytest.importorskip("mypy")
    script = tmp_path / "script.py"
    script.write_text("""\
import numpy as np
import xkmeans
from xkmeans import KMeans, kmeans

X = np.zeros((9, 2))
result = kmeans(X, 3, max_iter=5, init=X[:3], random_state=np.random.default_rng(), size_max=4)
print(result.centers, KMeans(3).fit(X).labels_, xkmeans.load("model.npz").predict(X), xkmeans.plots.clusters)
kmeans(X, 3, max_iters=5)
result.centres
xkmeans.k_means
xkmeans.read_table("table.csv", sep=";")
xkmeans.choose_k(X, seed=0)
""")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", script]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = [line for line in output.splitlines() if ": error:" in line]
    names = ["max_iters", "centres", "k_means", "sep", "seed"]
    assert len(errors) == len(names), output
    for name, error in zip(names, errors, strict=True):
        assert f'"{name}"' in error

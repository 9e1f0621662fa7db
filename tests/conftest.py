import json
import os

import pytest
from hypothesis import HealthCheck, settings

from xkmeans.cli import main

from .backend_cases import BACKEND_CASES, BackendCase

# Otherwise the kernel set of a test would depend on the state of the kernel cache.
os.environ["XKMEANS_COMPILE"] = "foreground"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_INTERPRETED_TESTS = (
    "tests/core/test_edge_cases",
    "tests/core/test_known_results",
    "tests/kernels/test_contract",
    "tests/kernels/test_routed",
    "tests/gpu",
)
_TESTS_WITH_MANY_ROWS = ("test_long_float32_sums", "test_mini_batches_give_the_same_clusters")


def is_exhaustive(backend_case, node_id):
    """JAX compiles each operation for each shape, and Triton's interpreter takes a millisecond per row."""
    if backend_case.interpreted:
        return not node_id.startswith(_INTERPRETED_TESTS)
    return backend_case.name == "jax"


def is_slow(backend_case, node_id):
    if backend_case.name == "strict32":  # its float32 sums are pairwise, in small products
        return any(name in node_id for name in _TESTS_WITH_MANY_ROWS)
    return backend_case.interpreted or backend_case.name == "jax"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        for case in (value for value in values if isinstance(value, BackendCase)):
            if is_slow(case, item.nodeid):
                item.add_marker("slow")
            if is_exhaustive(case, item.nodeid):
                item.add_marker("exhaustive")


@pytest.fixture(params=BACKEND_CASES, ids=lambda backend_case: backend_case.name)
def backend_case(request):
    """Each backend and kernel set that is present."""
    if reason := request.param.get_skip_reason():
        pytest.skip(reason)
    return request.param


@pytest.fixture(
    params=[backend_case for backend_case in BACKEND_CASES if backend_case.takes_numpy],
    ids=lambda backend_case: backend_case.name,
)
def host_backend_case(request):
    """Those that can be given NumPy arrays and SciPy matrices as they are."""
    if reason := request.param.get_skip_reason():
        pytest.skip(reason)
    return request.param


@pytest.fixture
def xkmeans(tmp_path, monkeypatch, capsys):
    """Run a command in an empty directory. Returns its output, parsed with --json, or its error."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == status, stderr
        if status:
            return stderr
        return json.loads(stdout) if "--json" in arguments else stdout

    return run_command

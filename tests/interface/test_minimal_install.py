import subprocess
import sys
from pathlib import Path


def test_arrays_need_only_the_packages_of_the_minimal_install(tmp_path):
    code = """
import runpy, sys
from importlib.metadata import packages_distributions

installed = "xkmeans numpy scipy numba llvmlite array_api_compat ml_dtypes psutil threadpoolctl".split()
hidden = packages_distributions().keys() - installed - sys.stdlib_module_names - sys.modules.keys()

class HidingFinder:
    def find_spec(self, name, path, target=None):
        if name in hidden:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

assert "pandas" in hidden
sys.meta_path.insert(0, HidingFinder())
runpy.run_path(sys.argv[1])
"""
    script = Path(__file__).with_name("minimal_install.py")
    subprocess.run([sys.executable, "-c", code, script], cwd=tmp_path, check=True)

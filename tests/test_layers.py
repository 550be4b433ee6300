"""What import-linter cannot see: the words in the layers, and what the table loads."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pytest_gpuenv
from pytest_gpuenv.frameworks import FRAMEWORKS, LIBRARIES, OPERATIONS
from pytest_gpuenv.probe.registry import BUILT_IN

PACKAGE = Path(pytest_gpuenv.__file__).parent
MODULES = [name for each in FRAMEWORKS for name in (*each.modules, *each.support_modules)]


def code_of(path):
    """Return the source without its comments and docstrings."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


@pytest.mark.parametrize(
    "layer", ["cuda", "hooks", "installs", "output", "preflight", "probe", "recognition"]
)
def test_a_layer_names_no_framework(layer):
    named = {
        (str(path.relative_to(PACKAGE)), word.lower())
        for path in (PACKAGE / layer).rglob("*.py")
        for word in re.findall("|".join([*MODULES, *LIBRARIES]), code_of(path), re.IGNORECASE)
    }
    # One lists NVIDIA's libraries, which any framework may load. The other's errors have examples.
    assert {file for file, _ in named} <= {"installs/nvidia.py", "hooks/shared/settings.py"}


def test_a_probe_server_imports_nothing_slow():
    script = "import sys, pytest_gpuenv.probe.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = {"elftools", "filelock", "packaging", "psutil", "pynvml", "regex", "importlib.metadata"}
    assert "pytest_gpuenv.frameworks" in loaded
    assert {*slow, *MODULES}.intersection(loaded) == set()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_needs_a_twin_that_needs_no_device(operation):
    twin = BUILT_IN[f"{operation}-install"]
    assert twin.id in BUILT_IN[operation].needs
    assert (twin.uses_device, twin.needs) == (False, ())

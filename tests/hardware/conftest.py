"""Tests that need a real NVIDIA GPU with nothing else on it: ``python -m pytest tests/hardware``.

They never change the card's settings, reset it, use managed memory or launch an endless kernel.
All device work happens in subprocesses.

With ``--simulated-gpu`` they run with real torch and CuPy on the simulator instead, less those
that are marked ``card_only``.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent
from xml.etree import ElementTree

import pytest

HERE = Path(__file__).parent
DEADLINE = 300


def pytest_addoption(parser):
    parser.addoption("--simulated-gpu", action="store_true", help="use the simulator, not a card")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_cupy: is skipped where CuPy is not installed")
    config.addinivalue_line("markers", "card_only(reason): is left out under --simulated-gpu")


def pytest_collection_modifyitems(config, items):
    if config.getoption("simulated_gpu", False):
        left_out = [item for item in items if item.get_closest_marker("card_only")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def _gpu(request):
    simulated = request.config.getoption("simulated_gpu", False)
    request.getfixturevalue("_simulated_gpu" if simulated else "_real_gpu")
    if request.node.get_closest_marker("needs_cupy") and not find_spec("cupy"):
        pytest.skip("there is a GPU, but cupy is not installed")


@pytest.fixture
def _simulated_gpu(simulator, monkeypatch, tmp_path_factory):
    for name, value in simulator.torch_env(cupy=True, context_mib=400).items():
        monkeypatch.setenv(name, value)
    # One probe cache for all cases, as on a card, but not the user's own.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def _real_gpu():
    # Asked without the plugin, or a bug in it could skip the tests that would show the bug.
    script = "import ctypes; print('cuInit returned', ctypes.CDLL('libcuda.so.1').cuInit(0))"
    asked = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=DEADLINE
    )
    answer = (asked.stdout or asked.stderr).strip().rpartition("\n")[2]
    if answer != "cuInit returned 0":
        pytest.skip(f"no usable NVIDIA GPU: {answer}")
    if not find_spec("torch"):
        pytest.skip("there is a GPU, but torch is not installed")


@dataclass
class Run:
    exit_code: int
    output: str
    report: dict
    outcomes: Counter

    @property
    def failures(self):
        return {each["nodeid"].rpartition("::")[2]: each for each in self.report["failures"]}


class Project:
    """A folder with a user's suite in it, which may import ``card``."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copy(HERE / "card.py", folder)
        (folder / "pytest.ini").write_text("[pytest]\n")

    def python(self, *arguments):
        path = filter(None, [str(HERE.parent.parent), os.environ.get("PYTHONPATH")])
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path)},
            capture_output=True,
            errors="replace",
            timeout=DEADLINE,
        )
        print(done.stdout, done.stderr)  # pytest shows it if the test fails.
        return done

    def pytest(self, suite, *options):
        """Run ``suite`` under ``--gpu-preflight``, with every test marked ``gpu``."""
        header = "import card, pytest, torch\npytestmark = pytest.mark.gpu\n"
        (self.folder / "test_suite.py").write_text(header + dedent(suite))
        installed = entry_points(group="pytest11", name="gpuenv")
        plugin = [] if installed else ["-p", "pytest_gpuenv.plugin"]
        outputs = ["--gpu-report=report.json", "--junitxml=junit.xml"]
        done = self.python("-m", "pytest", *plugin, "--gpu-preflight", *outputs, *options)
        report = json.loads((self.folder / "report.json").read_text(encoding="utf-8"))
        cases = ElementTree.parse(self.folder / "junit.xml").iterfind(".//testcase[@name]")
        return Run(done.returncode, done.stdout, report, Counter(map(_outcome, cases)))


def _outcome(case):
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if (skipped := case.find("skipped")) is not None:
        return "xfailed" if skipped.get("type") == "pytest.xfail" else "skipped"
    return "passed"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def neighbour():
    """Start a process, unrelated to the suite, that leaves only so much device memory free."""
    started = []

    def start(leave_mib):
        script = f"import card; card.hold_all_but({leave_mib})"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-c", script], cwd=HERE, **pipes))
        assert started[-1].stdout.readline() == b"holding\n"

    yield start
    for process in started:
        process.communicate(timeout=DEADLINE)

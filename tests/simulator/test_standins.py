"""The product's framework checks pass on the stand-ins, and fail where a variant says so."""

import os
import subprocess
import sys

import pytest

from tests import standins

CHECK = """
import pkgutil
from pytest_gpuenv.checks import Probe
from pytest_gpuenv.frameworks import installed_builds
from pytest_gpuenv.probe.registry import BUILT_IN
for name in {!r}.split():
    print(pkgutil.resolve_name(BUILT_IN[name].target)(Probe(lambda _: None, 1, installed_builds())))
"""


@pytest.fixture
def run(simulator, tmp_path):
    def run(script, **frameworks):
        env = {**os.environ, **simulator.env()}
        folder = standins.install(tmp_path / "site", **frameworks)
        command = [sys.executable, "-c", script]
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("kind", ["cuda", "rocm"])
def test_the_checks_pass(run, kind):
    checks = "torch-install cudnn-install cupy-install torch cudnn cupy"
    done = run(CHECK.format(checks), torch=kind, cupy=kind)
    assert done.returncode == 0, done.stderr
    assert ("ROCm" in done.stdout) == (kind == "rocm")


@pytest.mark.parametrize(
    ("check", "frameworks", "message"),
    [
        ("torch-install", {"torch": "cpu"}, "built without CUDA"),
        ("torch-install", {"torch": {"fail": "import:a: b"}}, "ImportError: a: b"),
        ("cudnn-install", {"torch": {"cudnn": "9.12.0"}}, "loads 9.12.0"),
        ("torch", {"torch": {"wrong_result": "matmul"}}, "matrix product gave"),
        ("torch", {"torch": {"lacks": "cuda.init"}}, "AttributeError"),
        ("cudnn", {"torch": {"wrong_result": "conv"}}, "convolution gave"),
        ("cupy", {"cupy": {"wrong_result": "raw"}}, "raw kernel gave"),
    ],
)
def test_variants(run, check, frameworks, message):
    assert message in run(CHECK.format(check), **frameworks).stderr.splitlines()[-1]


def test_freed_memory_stays_cached(run, tmp_path):
    script = """if True:
        import simcuda, torch
        torch.empty(2**30, dtype=torch.uint8, device="cuda")
        kept = torch.empty(100, device=torch.device("cuda", 0))
        print(torch.cuda.memory_allocated(), simcuda.free_mib())
    """
    assert run(script, torch=True).stdout.split() == ["400", "15360"]
    assert standins.steps(tmp_path / "site")[0][1] == "torch.import"

from pathlib import Path

import pytest


@pytest.fixture
def warm(suite):
    suite.machine()
    suite.install(torch=True)
    suite.env["PYTHONDONTWRITEBYTECODE"] = "1"
    suite.write("@pytest.mark.gpuenv('torch')\ndef test_gpu(): pass")
    (suite.packages / "steps.log").touch()
    assert cached(suite.preflight()) == set()
    return suite


def cached(outcome):
    assert outcome.code == 0
    return {check["id"] for check in outcome.report["checks"] if check["cached"]}


def test_only_framework_passes_are_kept(warm):
    assert cached(warm.preflight()) == {"torch-install", "torch"}
    assert warm.steps().count("torch.import") == 1
    assert cached(warm.preflight("--gpu-no-cache")) == set()


def test_a_changed_file_is_noticed(warm):
    with (warm.packages / "torch/__init__.py").open("a") as file:
        file.write("\nimport os; os.abort()")
    assert warm.preflight().checks["torch-install"]["status"] == "crashed"


def test_another_gpu_or_variable_is_noticed(warm):
    warm.machine(capability="9.0")
    assert cached(warm.preflight()) == {"torch-install"}
    warm.env["CUDNN_PATH"] = "/nowhere"
    assert cached(warm.preflight()) == set()


def test_a_cached_pass_never_covers_for_a_failing_device(warm):
    warm.machine(fail="cuLaunchKernel:719")
    assert warm.preflight().tests == {"test_gpu": "xfailed"}


def test_a_corrupt_or_unwritable_cache_is_ignored(warm):
    entries = list(Path(warm.env["XDG_CACHE_HOME"]).rglob("*.json"))
    for entry, junk in zip(entries, [b"\xff{", b"[1]"], strict=False):
        entry.write_bytes(junk)
    assert "torch" not in cached(warm.preflight())
    warm.env["XDG_CACHE_HOME"] = str(entries[0])
    outcome = warm.preflight()
    assert (cached(outcome), outcome.report["notices"]) == (set(), [])


@pytest.mark.parametrize(
    "oddity",
    [
        "__slots__ = ()\n    def __getattr__(self, name): raise ImportError(name)",
        "__slots__ = ()\n    def __getattr__(self, name): os.abort()",
        "def __init__(self): self.__file__ = 'no\\0path'",
    ],
    ids=["raises", "crashes", "no-path"],
)
def test_a_pass_that_cannot_be_kept_is_still_a_pass(suite, oddity):
    suite.machine()
    suite.install(torch=True)
    with (suite.packages / "torch/__init__.py").open("a") as file:
        file.write(f"\nimport os, sys\nclass Odd:\n    {oddity}\nsys.modules['odd'] = Odd()\n")
    suite.write("@pytest.mark.gpuenv('torch')\ndef test_gpu(): pass")
    outcome = suite.preflight()
    assert (outcome.tests, outcome.checks["torch"]["status"]) == ({"test_gpu": "passed"}, "passed")

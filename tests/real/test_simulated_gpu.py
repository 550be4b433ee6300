"""pytest with real torch on the simulated GPU.

Poisoning, restarts, captures and forks are in tests/hardware, which ``tox -e real`` also runs here.
"""

import shlex
from configparser import ConfigParser

import pytest

from tests.plugin.suite import EXAMPLES, Outcome, Suite
from tests.simulator import NEIGHBOUR_PID

ROOT = EXAMPLES.parent
MIB = 2**20
PRELUDE = """
    import torch
    pytestmark = pytest.mark.gpu
    kept = []

    def alloc(mib):
        return torch.empty(mib * 2**20, dtype=torch.uint8, device="cuda")
"""


@pytest.fixture
def suite(tmp_path, tmp_path_factory, simulator, sound):
    suite = Suite(tmp_path, simulator)
    # A cached pass saves each run an import of torch.
    suite.env["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "cache")
    return suite


def test_the_documented_command_runs_its_example(sound, tmp_path):
    tox = ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    command = tox["testenv:simulated"]["commands"].replace("{posargs:", "").removesuffix("}")
    reports = [f"--gpu-report={tmp_path}/report.json", f"--junitxml={tmp_path}/junit.xml"]
    done = sound.run(*shlex.split(command)[1:], *reports, cwd=ROOT)
    outcome = Outcome(done.returncode, done.stdout, tmp_path)
    assert outcome.code == 0, done.stdout + done.stderr
    assert list(outcome.tests.values()) == ["passed"] * 3
    assert outcome.checks.keys() >= {"device", "torch", "cudnn"}
    assert {check["status"] for check in outcome.checks.values()} == {"passed"}
    assert "convolution forward and backward" in outcome.checks["cudnn"]["reason"]


@pytest.mark.parametrize(
    ("operator", "check", "step"),
    [
        ("mm", "torch", "a float32 matrix product"),
        ("convolution_backward", "cudnn", "a convolution's input gradient"),
    ],
)
def test_one_wrong_value_fails_the_check(suite, operator, check, step):
    suite.torch_machine(wrong_operator=operator)
    suite.write(f"@pytest.mark.gpuenv('{check}')\ndef test_it(): pass")
    outcome = suite.preflight("--gpu-no-cache")
    assert outcome.tests == {"test_it": "xfailed"}
    assert outcome.checks["device"]["status"] == "passed"
    assert step in outcome.checks[check]["reason"]
    assert outcome.reason("test_it").endswith("[wrong-result]")


@pytest.mark.parametrize(
    ("earlier_mib", "own_mib", "stranger_mib", "holder", "blame"),
    [
        pytest.param(0, 12_000, 0, "this test holds 12.1 GiB", "resources", id="this-test"),
        pytest.param(12_000, 0, 0, "earlier tests left", "code", id="earlier-tests"),
        pytest.param(
            0, 0, 12_000, f"pid {NEIGHBOUR_PID} holds 11.7 GiB", "resources", id="stranger"
        ),
    ],
)
def test_who_holds_the_memory(suite, earlier_mib, own_mib, stranger_mib, holder, blame):
    tests = f"""
    def test_earlier():
        kept.append(alloc({earlier_mib}))

    def test_large():
        held = alloc({own_mib})
        alloc(8_000)
    """
    suite.torch_machine(context_mib=400, neighbour_mib=stranger_mib)
    suite.write(PRELUDE + tests)
    outcome = suite.preflight()
    assert outcome.tests == {"test_earlier": "passed", "test_large": "failed"}
    failure = outcome.failures["test_large"]
    assert (failure["cause"], failure["blame"]) == ("out-of-memory", blame)
    # The largest holder is named first.
    assert f"GiB free; {holder}" in outcome.details("test_large").partition("Here:")[2]


def test_a_cublas_workspace_is_not_a_leak(suite):
    tests = """
    def test_product():
        square = torch.ones(2, 2, device="cuda")
        assert (square @ square).sum().item() == 8
        assert torch.cuda.memory_allocated() > 2**20

    def test_leak():
        kept.append(alloc(64))
    """
    suite.torch_machine()
    suite.write(PRELUDE + tests)
    outcome = suite.preflight("--gpu-leaks")
    assert set(outcome.tests.values()) == {"passed"}
    leaks = {leak["nodeid"]: leak["bytes"] for leak in outcome.report["leaks"]}
    assert leaks == {"test_it.py::test_leak": 64 * MIB}


def test_a_cudnn_that_cannot_start_beside_a_working_torch(suite):
    suite.torch_machine(real_cudnn=True)
    suite.write("""
        import torch
        def test_convolution():
            assert torch.cuda.is_available() and torch.backends.cudnn.is_available()
            image = torch.ones(1, 1, 4, 4, device="cuda")
            torch.nn.functional.conv2d(image, image)
        @pytest.mark.cudnn
        def test_marked(): pass
    """)
    outcome = suite.preflight("--gpu-no-cache")
    assert outcome.tests == {"test_convolution": "failed", "test_marked": "xfailed"}
    [finding] = outcome.report["findings"]
    assert (finding["cause"], finding["blame"]) == ("cudnn-not-initialized", "environment")
    note, summary = outcome.details("test_convolution"), outcome.text.rpartition("= gpuenv =")[2]
    for text in (finding["reason"], outcome.reason("test_marked"), note, summary):
        assert "cuDNN 9.24.0 gives CUDNN_STATUS_NOT_INITIALIZED with 16.0 GiB of 16.0" in text
        assert "its last error: cudaGetDeviceCount(&count) != cudaSuccess" in text
    for text in (finding["evidence"][0], note):
        assert "nvidia/cudnn/lib/libcudnn.so.9" in text
    for text in ("; ".join(finding["ruled_out"]), note, summary):
        assert "too little memory; a missing driver or GPU (a kernel ran); a wrong or" in text
    for ruled_out in ("Reinstall the cuDNN", "Compare the CUDA", "Free GPU memory", "Likely:"):
        assert ruled_out not in note + summary + str(finding["fixes"])


def test_use_is_seen_by_both_frameworks_own_counters(suite):
    suite.torch_machine(cupy=True, devices=2)
    suite.write("""
        import cupy, torch
        from unittest.mock import patch
        def test_asks(): assert torch.cuda.is_available()
        def test_torch(): torch.empty(4, device="cuda")
        class TestPatched:
            @pytest.fixture(scope="class", autouse=True)
            def eight(self):
                with patch("torch.cuda.device_count", return_value=8): yield
            def test_patched(self): pass
        def test_cpu(): torch.ones(4).sum()
        def test_from_the_cache(): torch.empty(4, device="cuda")
        def test_second_gpu(): torch.empty(4, device="cuda:1")
        def test_cupy(): cupy.empty(4)
        def test_from_the_pool(): cupy.empty(4)
        @pytest.mark.gpu
        def test_resets(): torch.cuda.reset_accumulated_memory_stats()
    """)
    tests = suite.run().report["gpu_tests"]
    seen = ["torch", "from_the_cache", "second_gpu", "cupy", "from_the_pool"]
    assert {test["nodeid"].partition("::test_")[2]: test["use"] for test in tests} == {
        **dict.fromkeys(seen, "seen"),
        "resets": "unknown",
    }

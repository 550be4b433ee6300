"""What is ruled out when cuDNN cannot make a handle. tests/real has the real library do so."""

import pytest

from pytest_gpuenv.frameworks.torch.cudnn.findings import handle_findings
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult

GIB = 1 << 30


def finding(free=15 * GIB, last_error="", cudnn_cuda="13.0", device="passed"):
    failure = {"version": "9.24.0", "last_error": last_error, "free": free, "total": 16 * GIB}
    install = {"built_against": "9.24.0", "cuda": cudnn_cuda}
    results = [
        CheckResult("driver", "passed", facts={"cuda": "13.0", "library": "/lib/libcuda.so.1"}),
        CheckResult("device", device),
        CheckResult("cudnn-install", "passed", facts=install),
        CheckResult("cudnn", "failed", cause="cudnn-not-initialized", facts=failure),
    ]
    return next(handle_findings(Machine({result.id: result for result in results}), ()), None)


@pytest.mark.parametrize(
    ("measured", "blame", "first_fix"),
    [
        ({"free": GIB // 10}, "resources", "Free GPU memory"),
        (
            {"last_error": "cudaGetDeviceCount(&count) != cudaSuccess"},
            "environment",
            "/lib/libcuda",
        ),
        ({"cudnn_cuda": "14.0"}, "environment", "Install a cuDNN for CUDA 13.0"),
        ({}, "environment", "container image"),
    ],
)
def test_the_blame_and_the_fix_follow_the_measurements(measured, blame, first_fix):
    found = finding(**measured)
    assert (found.blame, first_fix in found.fixes[0].text) == (blame, True)
    assert ("too little memory" in found.ruled_out) == ("free" not in measured)
    assert any("wrong or damaged" in each for each in found.ruled_out) != ("cudnn_cuda" in measured)


def test_nothing_is_ruled_out_where_no_kernel_ran():
    assert finding(device="failed") is None

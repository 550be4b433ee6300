"""A requirement's limits, held against measured facts."""

import pytest

from pytest_gpuenv.model import CheckResult
from pytest_gpuenv.preflight.obstacles import find_obstacles
from pytest_gpuenv.preflight.requirement import from_text
from pytest_gpuenv.probe.registry import BUILT_IN


@pytest.mark.parametrize(
    ("wanted", "gibibytes", "met"),
    [
        ("16GiB", 14.56, True),
        ("16GB", 14.56, True),
        ("16GiB", 14.3, False),
        ("24GB", 19.6, False),
        ("80GiB", 79.2, True),
    ],
)
def test_a_card_meets_its_nominal_size(wanted, gibibytes, met):
    gpu = {"index": 0, "memory": int(gibibytes * 2**30)}
    results = {"driver": CheckResult("driver", "passed", "", facts={"devices": [gpu]})}
    assert (find_obstacles(from_text(f"memory={wanted}", BUILT_IN), results) == []) == met


@pytest.mark.parametrize(
    ("built", "nvrtc", "met"), [("13.2", "13.0", False), ("13.0", "13.2", True)]
)
def test_cupys_cuda_is_the_nvrtc_that_it_loads(check, built, nvrtc, met):
    report = check("--require", "cupy,cuda>=13.2", cupy={"cuda": built, "nvrtc": nvrtc})
    reasons = [finding.reason for finding in report.findings.values()]
    assert reasons == ([] if met else ["needs cuda>=13.2, CuPy compiles with NVRTC 13.0"])

"""Measurements of a few machines, written out by hand."""

from dataclasses import replace

from pytest_gpuenv.knowledge import load_catalog
from pytest_gpuenv.model import CheckResult, Finding, Fix
from pytest_gpuenv.preflight.requirement import from_text
from pytest_gpuenv.probe.registry import BUILT_IN
from pytest_gpuenv.triage.gate import decide
from pytest_gpuenv.triage.measurements import Measurements
from pytest_gpuenv.triage.records import Records

RECORDS = Records(load_catalog())
GPU = {"index": 0, "memory": 16 << 30, "capability": "8.0"}
MISSING = "libcublas.so.13: cannot open shared object file: No such file or directory"


def results(*checks):
    return {check.id: check for check in checks}


def blocked(check_id, by):
    return CheckResult(check_id, "blocked", by.reason, by.cause, blocked_by=by.id)


_ABSENT = CheckResult("driver", "absent", "no NVIDIA driver", "no-driver")
_HUNG = CheckResult("driver", "timeout", "no answer within 3 s", "gpu-hang")
_WORKING = (
    CheckResult("driver", "passed", facts={"devices": [GPU]}),
    CheckResult("device", "passed"),
)
_UNLOADABLE = CheckResult("torch-install", "failed", MISSING, "library-not-found")

UNCHECKED = Measurements()
NO_DRIVER = Measurements(
    checked=True,
    results=results(_ABSENT, blocked("device", _ABSENT), blocked("torch", _ABSENT)),
    facts={"driver_ok": False, "driver_found": False},
    installed=["torch"],
)
HUNG = replace(NO_DRIVER, results=results(_HUNG, blocked("device", _HUNG)), facts={})
HEALTHY = Measurements(
    checked=True,
    results=results(
        *_WORKING,
        CheckResult("torch", "passed"),
        CheckResult("cupy-install", "absent", "CuPy is not installed", "not-installed"),
    ),
    facts={"driver_ok": True, "driver_found": True},
    installed=["torch"],
)
ROCM = replace(
    NO_DRIVER, results=NO_DRIVER.results | results(CheckResult("torch", "passed")), facts={}
)
BROKEN_TORCH = replace(
    HEALTHY,
    results=results(*_WORKING, _UNLOADABLE, blocked("torch", _UNLOADABLE)),
    findings=[
        Finding("torch-install", "library-not-found", MISSING, fixes=(Fix("Mend it.", "mend"),))
    ],
)


def needs(text):
    return from_text(text, BUILT_IN)


def marked(machine, text="device"):
    """The same machine, as a GPU test that ran there sees it."""
    return replace(machine, gate=decide(needs(text), machine.results, "try"))

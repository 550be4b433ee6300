"""Explains a cuDNN that cannot make a handle on a GPU that otherwise works."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install import cudnn_remarks
from pytest_gpuenv.diagnosis.memory import is_low
from pytest_gpuenv.model import Finding, Fix
from pytest_gpuenv.text import size

_CAUSE = "cudnn-not-initialized"


def handle_finding(case: Case) -> Finding | None:
    """Call this only where no fault of the install or of the machine was found."""
    result = case.results["cudnn"]
    # Where cuDNN made no context, the device check's figure stands in.
    memory = result.facts if "free" in result.facts else case.facts("device")
    if result.cause != _CAUSE or "free" not in memory or case.results["device"].status != "passed":
        return None
    version, last_error = result.facts.get("version", ""), result.facts.get("last_error")
    free = f"{size(memory['free'])} of {size(memory['total'])} free"
    reason = f"cuDNN {version} gives CUDNN_STATUS_NOT_INITIALIZED with {free}"
    reason += f"; its last error: {last_error}" if last_error else ""
    low = is_low(memory["free"], memory["total"])
    fixes = [Fix("Free GPU memory: run fewer processes on this GPU.")] if low else _fixes(case)
    return Finding(
        "cudnn",
        _CAUSE,
        reason,
        tuple(cudnn_remarks(case)),
        tuple(fixes),
        "resources" if low else "environment",
        ruled_out=tuple(_ruled_out(case, low)),
    )


def _ruled_out(case: Case, low: bool) -> Iterator[str]:
    if not low:
        yield "too little memory"
    yield "a missing driver or GPU (a kernel ran)"
    built_against = case.facts("cudnn-install").get("built_against")
    if built_against and not _is_for_a_later_cuda(case):
        yield f"a wrong or damaged cuDNN (torch is built for {built_against}, and all parts load)"


def _is_for_a_later_cuda(case: Case) -> bool:
    needed, offered = case.facts("cudnn-install").get("cuda"), case.facts("driver").get("cuda")
    return bool(needed and offered) and int(float(str(needed))) > int(float(str(offered)))


def _fixes(case: Case) -> Iterator[Fix]:
    driver = case.facts("driver")
    if _is_for_a_later_cuda(case):
        yield Fix(f"Install a cuDNN for CUDA {driver['cuda']}: this one needs a newer driver.")
    # cuDNN has a CUDA runtime linked in, which starts apart from the framework's.
    if case.facts("cudnn").get("last_error", "").startswith("cuda"):
        yield Fix(
            "cuDNN's own CUDA runtime fails on this driver: update the driver, or remove "
            f"whatever wraps or stands in for it. The one that loads is {driver['library']}."
        )
    if case.environ.get("LD_PRELOAD"):
        yield Fix("Run without the preloaded libraries.", environment={"LD_PRELOAD": None})
    yield Fix("Try a container image that is known to work, such as pytorch/pytorch, on this GPU.")

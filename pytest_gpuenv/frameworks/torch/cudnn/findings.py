"""Explains a cuDNN that loads, and then fails on a GPU that otherwise works."""

from collections.abc import Iterator, Sequence

from pytest_gpuenv.cuda.devices import is_low
from pytest_gpuenv.frameworks.torch.cudnn.faults import describe
from pytest_gpuenv.frameworks.torch.cudnn.remarks import cudnn_remarks, foreign_engine
from pytest_gpuenv.installs import loader, variables
from pytest_gpuenv.installs.install import has_files
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CONTENTION, Blame, Finding, Fix
from pytest_gpuenv.text import size

_CAUSE = "cudnn-not-initialized"
_RESOURCES = CONTENTION | {"cudnn-alloc-failed"}


def engine_findings(machine: Machine, _found: Sequence[Finding]) -> list[Finding]:
    """Blame another cuDNN's engine only once a real convolution has failed."""
    result = machine.results.get("cudnn")
    if result is None or result.status not in {"failed", "crashed"} or result.cause in _RESOURCES:
        return []
    if (engine := foreign_engine(machine)) is None:
        return []
    version = machine.facts("cudnn-install").get("version", "9")
    reason = f"LD_LIBRARY_PATH gives cuDNN {version} an engine of another build: {engine}"
    evidence = (result.reason, f"{engine} ({loader.supplier(engine, machine)})")
    fix = variables.drop_entry_fix(engine, machine)
    return [Finding("cudnn", "cudnn-sublibrary", reason, evidence, (fix,) if fix else ())]


def handle_findings(machine: Machine, found: Sequence[Finding]) -> Iterator[Finding]:
    result = machine.results.get("cudnn")
    is_explained = any("cudnn" in finding.check for finding in found)
    if result is None or result.status != "failed" or result.cause != _CAUSE or is_explained:
        return
    # Where cuDNN made no context, the device check's figure stands in.
    memory = result.facts if "free" in result.facts else machine.facts("device")
    if "free" not in memory or machine.results["device"].status != "passed":
        return
    version, last_error = result.facts.get("version", ""), result.facts.get("last_error")
    free = f"{size(memory['free'])} of {size(memory['total'])} free"
    reason = f"cuDNN {version} gives CUDNN_STATUS_NOT_INITIALIZED with {free}"
    reason += f"; its last error: {last_error}" if last_error else ""
    low = is_low(memory["free"], memory["total"])
    fixes = [Fix("Free GPU memory: run fewer processes on this GPU.")] if low else _fixes(machine)
    evidence, ruled_out = tuple(_loaded_lines(machine)), tuple(_ruled_out(machine, low))
    blame: Blame = "resources" if low else "environment"
    yield Finding("cudnn", _CAUSE, reason, evidence, tuple(fixes), blame, ruled_out=ruled_out)


def remarks_on(cause: str, machine: Machine) -> list[str]:
    if not cause.startswith("cudnn-") or "cudnn-install" not in machine.results:
        return []
    passed = "cudnn" in machine.results and machine.results["cudnn"].status == "passed"
    version = machine.facts("cudnn-install").get("version", "")
    return [f"cuDNN {version} passed its check in this run."] * passed + _loaded_lines(machine)


def _loaded_lines(machine: Machine) -> list[str]:
    result = machine.results.get("cudnn-install")
    return cudnn_remarks(describe(result, machine)) if result and has_files(result) else []


def _ruled_out(machine: Machine, low: bool) -> Iterator[str]:
    if not low:
        yield "too little memory"
    yield "a missing driver or GPU (a kernel ran)"
    built_against = machine.facts("cudnn-install").get("built_against")
    if built_against and not _is_for_a_later_cuda(machine):
        yield f"a wrong or damaged cuDNN (torch is built for {built_against}, and all parts load)"


def _is_for_a_later_cuda(machine: Machine) -> bool:
    needed, offered = (machine.facts(check).get("cuda") for check in ("cudnn-install", "driver"))
    return bool(needed and offered) and int(float(str(needed))) > int(float(str(offered)))


def _fixes(machine: Machine) -> Iterator[Fix]:
    driver = machine.facts("driver")
    if _is_for_a_later_cuda(machine):
        yield Fix(f"Install a cuDNN for CUDA {driver['cuda']}: this one needs a newer driver.")
    # cuDNN has a CUDA runtime linked in, which starts apart from the framework's.
    if machine.facts("cudnn").get("last_error", "").startswith("cuda"):
        yield Fix(
            "cuDNN's own CUDA runtime fails on this driver: update the driver, or remove "
            f"whatever wraps or stands in for it. The one that loads is {driver['library']}."
        )
    if machine.environ.get("LD_PRELOAD"):
        yield Fix("Run without the preloaded libraries.", environment={"LD_PRELOAD": None})
    yield Fix("Try a container image that is known to work, such as pytorch/pytorch, on this GPU.")

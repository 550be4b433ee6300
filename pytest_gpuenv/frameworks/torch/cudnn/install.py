"""cuDNN's install, as torch loads it or by itself."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_gpuenv.frameworks.faults import library_faults, loading_faults
from pytest_gpuenv.frameworks.torch.cudnn.faults import cudnn_faults
from pytest_gpuenv.frameworks.torch.cudnn.remarks import cudnn_remarks
from pytest_gpuenv.frameworks.torch.faults import all_links
from pytest_gpuenv.frameworks.torch.faults import describe as describe_torch
from pytest_gpuenv.installs.conflicts import overwritten_faults
from pytest_gpuenv.installs.install import Fault, Install, has_files
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import CheckResult


def describe(result: CheckResult, machine: Machine) -> Install:
    build = machine.builds.get("torch")
    in_torch = build and build.backend != "cpu"
    install = describe_torch(result, machine) if in_torch else Install(result, machine, "cuDNN")
    return replace(install, library="cudnn", find_faults=_faults, library_remarks=cudnn_remarks)


def _faults(install: Install) -> Iterator[Fault]:
    # The check shares torch's libraries, and its failure, only as far as the import.
    in_import = install.is_broken and "built_against" not in install.result.facts
    links = all_links(install) if in_import else []
    yield from (f for f in overwritten_faults(install) if in_import or "cudnn" in f.components)
    yield from library_faults(install, links)
    yield from cudnn_faults(install, links)
    yield from loading_faults(install, links)


def loaded_lines(machine: Machine) -> list[str]:
    result = machine.results.get("cudnn-install")
    return cudnn_remarks(describe(result, machine)) if result and has_files(result) else []


def remarks_on(cause: str, machine: Machine) -> list[str]:
    if not cause.startswith("cudnn-") or "cudnn-install" not in machine.results:
        return []
    passed = "cudnn" in machine.results and machine.results["cudnn"].status == "passed"
    version = machine.facts("cudnn-install").get("version", "")
    return [f"cuDNN {version} passed its check in this run."] * passed + loaded_lines(machine)

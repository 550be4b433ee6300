"""Runs the diagnosers: the driver's and the GPU's, the installs', and each framework's own."""

from pytest_gpuenv.cuda.findings.device import device_finding
from pytest_gpuenv.cuda.findings.driver import driver_finding
from pytest_gpuenv.cuda.findings.fit import driver_too_old, no_kernel_image
from pytest_gpuenv.cuda.host import ROOT
from pytest_gpuenv.frameworks import FRAMEWORKS, Framework
from pytest_gpuenv.installs.findings import install_findings
from pytest_gpuenv.installs.install import Install, has_files
from pytest_gpuenv.installs.modules import lost_frameworks
from pytest_gpuenv.installs.remarks import install_remarks
from pytest_gpuenv.installs.variables import with_agreeing_fixes
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import USABLE, Finding


def root_causes(machine: Machine) -> list[Finding]:
    of_machine = [driver_finding(machine, ROOT), device_finding(machine)]
    of_machine += [_misfit(framework, machine) for framework in FRAMEWORKS]
    findings = [finding for finding in of_machine if finding]
    findings += install_findings(_installs(framework, machine) for framework in FRAMEWORKS)
    findings += lost_frameworks(machine)
    for framework in FRAMEWORKS:
        for diagnoser in framework.diagnosers:
            findings += diagnoser(machine, tuple(findings))
    return with_agreeing_fixes(findings, machine)


def remarks(machine: Machine) -> dict[str, list[str]]:
    """Return, by check, the lines that say which libraries it loaded."""
    return install_remarks([each for one in FRAMEWORKS for each in _installs(one, machine)])


def _installs(framework: Framework, machine: Machine) -> list[Install]:
    return [
        describe(result, machine)
        for check_id, describe in framework.installs.items()
        if (result := machine.results.get(check_id)) and has_files(result)
    ]


def _misfit(framework: Framework, machine: Machine) -> Finding | None:
    """Return a misfit under the first of the framework's checks that ran, unless that passed."""
    build = machine.builds.get(framework.name)
    check = next((check for check in framework.operations if check in machine.results), None)
    if build is None or build.backend in ("cpu", "rocm"):
        return None
    if check is None or machine.results[check].status in USABLE:
        return None
    cuda = build.cuda or machine.facts(f"{framework.name}-install").get("cuda")
    name = f"{framework.title} {build.version}".strip()
    return driver_too_old(machine, check, name, cuda, ROOT) or no_kernel_image(
        machine, check, framework.title, build.version, cuda, framework.arch_variable
    )

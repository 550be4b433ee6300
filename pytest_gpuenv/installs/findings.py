"""Collects every independent fault of the install checks, each once."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pytest_gpuenv.installs import commands, packages
from pytest_gpuenv.installs.install import Fault, Install
from pytest_gpuenv.machine import Machine
from pytest_gpuenv.model import Finding


def install_findings(by_framework: Iterable[Iterable[Install]]) -> list[Finding]:
    """Return the findings; of one check's, the one that explains its failure is first.

    A fault is given once. Only if it broke another check in a way that looks unrelated (a
    second crash, say) is it repeated for that check, with the same cause and reason.
    """
    found = [
        (place, install, fault)
        for place, installs in enumerate(by_framework)
        for install in installs
        for fault in _roots(install.find_faults(install))
    ]
    findings: list[Finding] = []
    known: dict[str, Finding] = {}
    explained_steps = set()
    for _, install, fault in sorted(found, key=lambda each: _rank(*each)):
        result = install.result
        if fault.components <= known.keys():
            finding = replace(known[min(fault.components)], check=result.id)
            looks_related = (
                result.cause == finding.cause or result.facts.get("step") in explained_steps
            )
            if looks_related or not install.is_broken:
                continue
        else:
            finding = Finding(result.id, fault.cause, fault.reason, fault.evidence, fault.fixes)
            known = dict.fromkeys(fault.components, finding) | known
        findings.append(finding)
        explained_steps.add(result.facts.get("step"))
    return findings


def lost_frameworks(machine: Machine) -> Iterator[Finding]:
    """Add the fix for a framework that is listed as installed, and whose files are gone."""
    for result in machine.results.values():
        if record := result.facts.get("abandoned_record"):
            fix = commands.reinstall([packages.Package.at(Path(record))], machine)
            evidence = (f"Its record is {record}",)
            yield Finding(result.id, "import-failed", result.reason, evidence, (fix,))


def _roots(faults: Iterable[Fault]) -> Iterator[Fault]:
    """Drop the faults of one check that an earlier one accounts for."""
    seen: set[str] = set()
    for fault in faults:
        if not fault.components <= seen:
            yield fault
        seen |= fault.components | fault.explains


def _rank(place: int, install: Install, fault: Fault) -> tuple[bool, int, bool, bool]:
    """Of the checks that one fault shows in, it belongs to the first that it made fail."""
    complaint = install.complaint.lower()
    named = any(component in complaint for component in fault.components)
    killed = install.result.status == "crashed" and fault.cause == "library-not-found"
    return (
        not install.is_broken,
        place if install.is_broken else 0,
        not (named or killed),
        not (install.is_broken or fault.components == {install.library}),
    )

"""Collects every independent fault of the install checks, each once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_gpuenv.diagnosis.case import Case
from pytest_gpuenv.diagnosis.install import nvrtc, packages, tree
from pytest_gpuenv.diagnosis.install.conflicts import conflict_faults
from pytest_gpuenv.diagnosis.install.cudnn import cudnn_faults
from pytest_gpuenv.diagnosis.install.engines import engine_findings
from pytest_gpuenv.diagnosis.install.files import file_faults
from pytest_gpuenv.diagnosis.install.libcuda import driver_crash_faults
from pytest_gpuenv.diagnosis.install.modules import dependency_faults, lost_frameworks
from pytest_gpuenv.diagnosis.install.subject import Fault, Subject, subjects
from pytest_gpuenv.diagnosis.install.symbols import symbol_faults
from pytest_gpuenv.model import Finding


def install_findings(case: Case) -> list[Finding]:
    """Return the findings; of one check's, the one that explains its failure is first.

    A fault is given once. Only if it broke another check in a way that looks unrelated (a
    second crash, say) is it repeated for that check, with the same cause and reason.
    """
    pairs = [(s, fault) for s in subjects(case) for fault in _roots(_faults(s))]
    pairs.sort(key=lambda pair: _rank(*pair))
    findings: list[Finding] = []
    known: dict[str, Finding] = {}
    explained_steps = set()
    for subject, fault in pairs:
        result = subject.result
        if fault.components <= known.keys():
            finding = replace(known[min(fault.components)], check=result.id)
            looks_related = (
                result.cause == finding.cause or result.facts.get("step") in explained_steps
            )
            if looks_related or not subject.is_broken:
                continue
        else:
            finding = Finding(result.id, fault.cause, fault.reason, fault.evidence, fault.fixes)
            known = dict.fromkeys(fault.components, finding) | known
        findings.append(finding)
        explained_steps.add(result.facts.get("step"))
    return [*findings, *engine_findings(case), *lost_frameworks(case)]


def _roots(faults: Iterable[Fault]) -> Iterator[Fault]:
    """Drop the faults of one check that an earlier one accounts for."""
    seen: set[str] = set()
    for fault in faults:
        if not fault.components <= seen:
            yield fault
        seen |= fault.components | fault.explains


def _rank(subject: Subject, fault: Fault) -> tuple[bool, bool, bool, bool]:
    """Of the checks that one fault shows in, it belongs to the first that it made fail."""
    complaint = subject.complaint.lower()
    named = any(component in complaint for component in fault.components)
    killed = subject.result.status == "crashed" and fault.cause == "library-not-found"
    is_cudnns = fault.components == {"cudnn"} and subject.result.id == "cudnn-install"
    return (
        not subject.is_broken,
        subject.is_broken and subject.framework == "cupy",
        not (named or killed),
        not (subject.is_broken or is_cudnns),
    )


def _faults(subject: Subject) -> Iterator[Fault]:
    """Yield the deeper explanation of a component before the shallower."""
    is_cudnn = subject.result.id == "cudnn-install"
    # cuDNN's check shares torch's libraries, and its failure, only as far as the import.
    in_framework = subject.is_broken and not (is_cudnn and "built_against" in subject.result.facts)
    links = tree.framework_links(subject) if in_framework else tree.deferred_links(subject)
    for fault in conflict_faults(subject):
        if in_framework or not is_cudnn or "cudnn" in fault.components:
            yield fault
    yield from nvrtc.cupy_major_faults(subject, links)
    yield from file_faults([*links, *_altered(subject, links)], subject)
    if is_cudnn:
        yield from cudnn_faults(subject, links)
    else:
        yield from nvrtc.builtins_faults(subject)
        yield from nvrtc.header_faults(subject)
    if subject.is_broken:
        yield from driver_crash_faults(subject)
        yield from symbol_faults(links, subject)
        yield from dependency_faults(subject)


def _altered(subject: Subject, links: Sequence[tree.Link]) -> list[tree.Link]:
    """Return files outside the walk whose size is not the one that they were installed with.

    After a pass these are the loaded ones: a cut file may fault only when its end is read.
    After a failure they are those that are opened by path, which no walk leads to.
    """
    paths = subject.loaded
    if subject.is_broken:
        own = subject.package.libraries if subject.package and links else {}
        nvrtc = [link.path for link in links if link.path and link.name.startswith("libnvrtc.")]
        builtins = [path for file in nvrtc for path in file.parent.glob("libnvrtc-builtins.so.*")]
        paths = [*own, *builtins]
    walked = {link.path for link in links}
    owned = ((path, packages.owner(path)) for path in paths if path not in walked)
    return [tree.by_path(path) for path, owner in owned if owner and owner.is_altered(path)]

"""The one summary that every output shows: who must act, and a group for each cause."""

from dataclasses import dataclass
from typing import Literal

from pytest_gpuenv.cuda.checks import NVIDIA_ONLY
from pytest_gpuenv.frameworks import OPERATIONS
from pytest_gpuenv.model import BROKEN, Report, Run
from pytest_gpuenv.output.groups import (
    POISONED,
    UNMET,
    Group,
    Party,
    Suspect,
    groups_of,
    is_text_only,
    suspect_of,
)
from pytest_gpuenv.text import clip, count, some

Tone = Literal["plain", "good", "warn", "bad"]

_NO_GPU = "No GPU here"
_ON_DEVICE = ("device", *OPERATIONS)
_NOT_PASSED = ((BROKEN, "Broken"), ({"absent"}, "Absent"), ({"inconclusive"}, "Inconclusive"))
_PARTY_NAMES: dict[Party, str] = {
    "code": "the code",
    "machine": "the machine",
    "resources": "resources",
    "unknown": "something unknown",
}
_VERDICTS = {
    Suspect("code"): "Look at the code",
    Suspect("code", proven=False): "Likely the code",
    Suspect("machine"): "Fix the machine",
    Suspect("machine", proven=False): "Likely the machine",
    Suspect("resources"): "Short of resources",
    Suspect("resources", proven=False): "Likely short of resources",
    Suspect("earlier test"): "Look at the test that broke the CUDA context",
}


@dataclass(frozen=True)
class Summary:
    """``verdict`` is a few words, never users' text; ``facts`` are the sentences behind it."""

    verdict: str
    facts: tuple[str, ...]
    tone: Tone
    groups: tuple[Group, ...]

    @property
    def headline(self) -> str:
        return " ".join((f"{self.verdict}.", *self.facts))


def summarize(report: Report) -> Summary:
    groups = groups_of(report)
    facts = [*_ending(report.run), *_failures(groups), *_checks(report), *_tests(report, groups)]
    return Summary(_verdict(report, groups), tuple(facts), _tone(report, groups), tuple(groups))


def died(run: Run | None) -> bool:
    """A report that still says "running" when it is read was the process's last."""
    return run is not None and run.ending in ("running", "died")


def _verdict(report: Report, groups: list[Group]) -> str:
    run = report.run or Run()
    suspects = {suspect_of(failure) for failure in report.failures} | _check_suspects(report)
    if len(suspects) > 1:
        suspects.discard(Suspect("earlier test"))  # Victims add nothing to their culprit.
    parties: set[Party] = {suspect.party for suspect in suspects}
    if died(run):
        # Whatever else is wrong, nothing shows that it is what killed the process.
        return "The run died"
    if run.unmet and parties == {"code"} and report.verdict == "absent":
        return _mixed({*suspects, Suspect("machine")})
    if len(parties) > 1:
        return _mixed(suspects)
    if parties == {"unknown"}:
        return "Cannot tell who must act"
    if suspects:
        suspect = max(suspects, key=lambda suspect: suspect.proven)
        lacks_gpu = suspect == Suspect("machine") and report.verdict == "absent" and _no_gpu(report)
        return _NO_GPU if lacks_gpu else _VERDICTS[suspect]
    if run.ending == "conftest-error":
        return "Look at the conftest's error"
    if run.ending == "interrupted":
        return "No verdict"
    if report.verdict == "absent" and _no_gpu(report):
        return _NO_GPU
    if run.unmet or (report.run is None and any(group.cause == UNMET for group in groups)):
        return "Requirement unmet"
    if any(group.cause == POISONED for group in groups):
        return _VERDICTS[Suspect("earlier test")]
    if report.verdict == "absent" or report.gated:
        return "This machine lacks something"
    if report.findings or any(check.status in BROKEN for check in report.checks):
        return "A check found a fault"
    if report.fallbacks:
        return "Work may have gone to the CPU"
    if not any(check.status == "passed" for check in report.checks):
        return "No verdict"
    return "No GPU fault found"


def _mixed(suspects: set[Suspect]) -> str:
    *names, last = (
        name if Suspect(party) in suspects or party == "unknown" else f"likely {name}"
        for party, name in _PARTY_NAMES.items()
        if any(suspect.party == party for suspect in suspects)
    )
    return f"Mixed causes: {', '.join(names)} and {last}"


def _check_suspects(report: Report) -> set[Suspect]:
    """Who must act on the checks that broke. What is merely absent accuses nobody."""
    if report.verdict != "broken":
        return set()
    absent = {(check.host, check.id) for check in report.checks if check.status == "absent"}
    faults = [item for item in report.findings if (item.host, item.check) not in absent]
    return {suspect_of(finding) for finding in faults} or {Suspect("machine")}


def _no_gpu(report: Report) -> bool:
    """Absent also covers a missing package, and one host of several."""
    if any(check.status == "passed" for check in report.checks if check.id in _ON_DEVICE):
        return False
    # An AMD machine lacks NVIDIA's driver too, but gets no finding for it.
    causes = {item.cause for item in report.findings} | {item.cause for item in report.gated}
    return any(
        check.status == "absent" and check.cause in causes - {UNMET}
        for check in report.checks
        if check.id in NVIDIA_ONLY
    )


def _tone(report: Report, groups: list[Group]) -> Tone:
    run = report.run or Run()
    if report.failures or report.verdict == "broken" or run.unmet or died(run):
        return "bad"
    if run.ending == "conftest-error":
        return "bad"
    if groups or report.fallbacks or report.leaks or report.verdict == "absent":
        return "warn"
    if run.ending == "interrupted" or run.exit_code:
        return "warn"
    if not report.checks:
        return "plain"
    statuses = {check.status for check in report.checks}
    sound = "passed" in statuses and statuses <= {"passed", "absent", "blocked"}
    return "good" if sound and (report.run is None or run.gpu_tests_run) else "warn"


def _ending(run: Run | None) -> list[str]:
    if run is None:
        return []
    facts = []
    if died(run):
        where = f"in {clip(run.running, 200)}" if run.running else "before the run ended"
        facts.append(f"The process died {where}.")
    elif run.ending == "conftest-error":
        facts.append("A conftest failed to import.")
    elif run.ending == "interrupted":
        facts.append("The run was interrupted.")
    if run.unmet:
        verb = "does" if len(run.unmet) == 1 else "do"
        facts.append(f"{count(len(run.unmet), 'requirement')} {verb} not hold.")
    return facts


def _failures(groups: list[Group]) -> list[str]:
    failures = [failure for group in groups for failure in group.failures]
    if not failures:
        return []
    total = count(len(failures), "failure")
    if not any(group.cause for group in groups if group.all_failures):
        return [f"{total} with no known GPU cause."]
    guessed = sum(map(is_text_only, failures))
    if guessed == len(failures):
        return [f"{total}, matched by text alone."]
    return [f"{total}, {guessed:,} matched by text alone." if guessed else f"{total}."]


def _checks(report: Report) -> list[str]:
    if not report.checks:
        return ["Nothing was checked."]
    several_hosts = len({check.host for check in report.checks} - {""}) > 1
    facts = []
    for statuses, label in _NOT_PASSED:
        checks = [check for check in report.checks if check.status in statuses]
        if label == "Absent":  # Many sound machines lack NVML.
            checks = [check for check in checks if check.id != "nvml"]
        if ids := list(dict.fromkeys(check.id for check in checks)):
            hosts = sorted({check.host for check in checks} - {""})
            where = f" on {some(hosts)}" if several_hosts and hosts else ""
            facts.append(f"{label}: {some(ids)}{where}.")
    if not facts and (passed := {c.id for c in report.checks if c.status == "passed"}):
        despite = ", despite the findings" if report.findings else ""
        facts.append(f"{count(len(passed), 'check')} passed{despite}.")
    return facts


def _tests(report: Report, groups: list[Group]) -> list[str]:
    run = report.run
    if run is None:
        return []
    gated = [
        f"{number:,} {outcome}"
        for outcome, number in (
            ("skipped", sum(group.skipped for group in groups)),
            ("xfailed", sum(group.xfailed for group in groups)),
        )
        if number
    ]
    rest = f"; {', '.join(gated)}" if gated else ""
    facts = []
    if died(run):
        pass  # The counts are those of the last report written, not of the run.
    elif run.gpu_tests_run:
        facts.append(f"{count(run.gpu_tests_run, 'GPU test')} ran{rest}.")
    elif not run.tests_run:
        facts.append(f"No test ran{rest}.")
    elif report.checks:
        # Under the `try` policy, marked tests run without their GPU.
        unmarked = not rest and report.verdict == "ok"
        facts.append("No test with a GPU mark ran." if unmarked else f"No GPU test ran{rest}.")
    if run.exit_code and run.ending == "finished" and not (report.failures or run.unmet):
        facts.append(f"pytest exited with {run.exit_code}.")
    return facts

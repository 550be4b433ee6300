"""A report's findings, gated tests and failures, gathered by cause."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pytest_gpuenv.model import Blame, Failure, Finding, Fix, Gated, Report
from pytest_gpuenv.text import count

Party = Literal["code", "machine", "resources", "unknown", "earlier test"]

POISONED = "poisoned-context"
UNMET = "requirement-unmet"
ORDINARY = "No known GPU cause"
_EXAMPLES = 5
_PARTIES: dict[Blame, Party] = {
    "code": "code",
    "environment": "machine",
    "resources": "resources",
    "unknown": "unknown",
}


class Suspect(NamedTuple):
    """Who must act, and whether more than an error's text says so."""

    party: Party
    proven: bool = True

    def __str__(self) -> str:
        if self.party == "unknown":
            return "cannot tell"
        return self.party if self.proven else f"likely {self.party}"


def is_text_only(failure: Failure) -> bool:
    return bool(failure.cause) and not (failure.measured or failure.poisoned or failure.after)


def suspect_of(item: Failure | Finding) -> Suspect:
    if isinstance(item, Finding):
        return Suspect(_PARTIES[item.blame])
    if item.after:
        return Suspect("earlier test")
    if item.cause is None:
        return Suspect(_PARTIES[item.blame])
    if item.measured and item.blame == "unknown":
        return Suspect("machine")
    return Suspect(_PARTIES[item.blame], not is_text_only(item))


@dataclass
class Group:
    """All that one cause did to a run. ``cause`` is None for the ordinary failures.

    ``failures`` has one entry for each test. A test counts under the cause of its first
    failure; where a later phase failed for another cause, it is in that group's ``later``.
    """

    cause: str | None
    findings: list[Finding] = field(default_factory=list)
    gated: list[Gated] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    later: list[Failure] = field(default_factory=list)
    several_hosts: bool = False

    @property
    def failed(self) -> int:
        return len(self.failures)

    @property
    def skipped(self) -> int:
        return sum(test.action == "skip" for test in self.gated)

    @property
    def xfailed(self) -> int:
        return len(self.gated) - self.skipped

    @property
    def all_failures(self) -> list[Failure]:
        return self.failures + self.later

    @property
    def counts(self) -> str:
        """Such as ``3 failed, 40 skipped``. Empty for a finding that touched no test."""
        numbers = {"failed": self.failed, "skipped": self.skipped, "xfailed": self.xfailed}
        parts = [f"{number:,} {outcome}" for outcome, number in numbers.items() if number]
        if self.later:
            parts.append(f"{count(len(self.later), 'failed test')} failed again")
        return ", ".join(parts)

    @property
    def blame(self) -> str:
        """Who must act, most often blamed first: one cause can have several owners."""
        suspects = Counter(map(suspect_of, self.findings)) + Counter(
            map(suspect_of, self.all_failures)
        )
        if len(suspects) > 1:
            del suspects[Suspect("earlier test")]  # Victims add nothing to their culprit.
        for party, proven in list(suspects):
            if not proven and Suspect(party) in suspects:
                suspects[Suspect(party)] += suspects.pop(Suspect(party, proven))
        if not suspects:
            return "earlier test" if self.cause == POISONED else "machine"
        return ", ".join(str(suspect) for suspect, _ in suspects.most_common())

    @property
    def reason(self) -> str:
        """What was measured, or else the line that matched."""
        if self.cause is None:
            return ""
        reasons = [finding.reason for finding in self.findings]
        reasons += [failure.message for failure in self._culprits_first()]
        reasons += [test.reason.removesuffix(f" [{self.cause}]") for test in self.gated]
        return next(filter(None, reasons), "")

    @property
    def fix(self) -> Fix | None:
        """The first fix for the finding that ``reason`` quotes, or else a record's."""
        if self.findings and (fixes := self.findings[0].fixes):
            return next((fix for fix in fixes if fix.verified), fixes[0])
        return next((Fix(item.fix) for item in self._culprits_first() if item.fix), None)

    @property
    def hosts(self) -> list[str]:
        """Where it happened, if several hosts took part."""
        if not self.several_hosts or self.cause is None:
            return []
        hosts = {item.host for item in self.findings} | {item.host for item in self.gated}
        return sorted((hosts | {item.host for item in self.all_failures}) - {""})

    @property
    def examples(self) -> list[str]:
        """A few node ids. Victims of poisoning are left out: their names say nothing."""
        nodeids = [failure.nodeid for failure in self.all_failures if not failure.after]
        nodeids += [test.nodeid for test in self.gated]
        return list(dict.fromkeys(filter(None, nodeids)))[:_EXAMPLES]

    @property
    def culprits(self) -> list[tuple[str, int]]:
        """The tests that poisoned the context, each with its number of victims."""
        return Counter(item.after for item in self.all_failures if item.after).most_common()

    def _culprits_first(self) -> list[Failure]:
        return sorted(self.all_failures, key=lambda failure: failure.after is not None)


def groups_of(report: Report) -> list[Group]:
    """Return one group for each cause: those that failed tests first, the largest leading."""
    hosts = {item.host for item in report.checks} | {item.host for item in report.failures}
    hosts |= {item.host for item in report.findings} | {item.host for item in report.gated}
    several_hosts = len(hosts - {""}) > 1
    groups: dict[str | None, Group] = {}

    def group(cause: str | None) -> Group:
        if cause not in groups:
            groups[cause] = Group(cause, several_hosts=several_hosts)
        return groups[cause]

    for finding in report.findings:
        group(finding.cause).findings.append(finding)
    for test in {(test.host, test.nodeid): test for test in report.gated}.values():
        group(test.cause).gated.append(test)
    seen: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for failure in report.failures:
        cause = failure.cause or (POISONED if failure.after else None)
        causes = seen[failure.host, failure.nodeid]
        if cause not in causes:
            (group(cause).later if causes else group(cause).failures).append(failure)
            causes.add(cause)
    return sorted(groups.values(), key=lambda group: (-group.failed, -len(group.gated)))

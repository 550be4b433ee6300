"""Gathers what every process of a run found, in the one that reports it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pytest_gpuenv.model import (
    CheckResult,
    Failure,
    Fallback,
    Finding,
    Gated,
    Leak,
    Report,
    Run,
    Value,
    Verdict,
)


@dataclass(frozen=True)
class News(Value):
    """A message to the ledger. With a ``source``, its checks replace that source's last."""

    source: str = ""
    checks: tuple[CheckResult, ...] = ()
    findings: tuple[Finding, ...] = ()
    leaks: tuple[Leak, ...] = ()
    unmet: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    fault: str = ""
    restarts: int = 0
    stopped: bool = False
    tainted: bool = False

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> News:
        kinds: dict[str, type[Value]] = {"checks": CheckResult, "findings": Finding, "leaks": Leak}
        nested = {key: [kind.from_data(each) for each in data[key]] for key, kind in kinds.items()}
        return super().from_data({**data, **nested})


class Ledger:
    """``revision`` rises whenever a report would say something new."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.gated: dict[tuple[str, str], Gated] = {}
        self.fallbacks: dict[str, Fallback] = {}
        self.unmet: dict[str, None] = {}
        self.tests_run = 0
        self.gpu_tests_run = 0
        self.stopped_by_poison = False
        self.lost_to_poison = False
        self.revision = 0
        self._measurements: dict[str, News] = {}
        self._leaks: dict[Leak, None] = {}
        self._notices: dict[str, None] = {}
        self._fault = ""
        self._restarts = 0

    def absorb(self, news: News) -> None:
        if news.source:
            self._measurements[news.source] = news
        self._leaks.update(dict.fromkeys(news.leaks))
        self.unmet.update(dict.fromkeys(news.unmet))
        self._notices.update(dict.fromkeys(news.notices))
        self._fault = self._fault or news.fault
        self._restarts += news.restarts
        self.stopped_by_poison |= news.stopped
        self.lost_to_poison |= news.tainted
        self.revision += 1

    def add_failure(self, failure: Failure) -> None:
        self.failures.append(failure)
        self.revision += 1

    def add_gated(self, gated: Gated) -> None:
        self.gated[gated.host, gated.nodeid] = gated
        self.revision += 1

    def report(self, run: Run, environment: Mapping[str, str]) -> Report:
        # Workers with one environment share their results, and each reports them.
        sources = self._measurements.values()
        checks = {(c.host, c.id, c.status, c.reason): c for news in sources for c in news.checks}
        findings = {(f.host, f.cause, f.reason): f for news in sources for f in news.findings}
        relevant = [finding for finding in findings.values() if self._matters(finding)]
        return Report(
            verdict=self._verdict(relevant),
            checks=tuple(checks.values()),
            findings=tuple(relevant),
            gated=tuple(self.gated.values()),
            failures=tuple(self.failures),
            leaks=tuple(sorted(self._leaks, key=lambda leak: -leak.bytes)),
            fallbacks=tuple(self.fallbacks.values()),
            notices=tuple(filter(None, [self._fault, *self._notices])),
            environment=environment,
            run=replace(
                run,
                tests_run=self.tests_run,
                gpu_tests_run=self.gpu_tests_run,
                restarts=self._restarts,
                unmet=tuple(self.unmet),
            ),
        )

    def _matters(self, finding: Finding) -> bool:
        """That a package is not installed is no news, unless a test or the run went without."""
        if finding.cause != "not-installed":
            return True
        lines = [*self.unmet, *(gated.reason for gated in self.gated.values())]
        return any(finding.reason in line for line in lines)

    def _verdict(self, findings: list[Finding]) -> Verdict:
        if not findings:
            return "ok"
        from pytest_gpuenv.preflight.diagnose import verdict

        verdicts = {
            verdict({c.id: c for c in news.checks}, [f for f in news.findings if f in findings])
            for news in self._measurements.values()
        }
        return "broken" if "broken" in verdicts else "absent"

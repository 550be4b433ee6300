"""Reads every report into the tally."""

from dataclasses import dataclass

import pytest

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.attachments import MARKED, ON_GPU, USE, AnyReport, attached
from pytest_gpuenv.model import Outcome
from pytest_gpuenv.triage.tally import Phase, Tally


@dataclass(eq=False)
class TestCounter:
    tally: Tally

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data, attributes = attached(report), vars(report)
        phase = Phase(
            report.nodeid,
            report.when or "call",
            _outcome(report),
            _skip_reason(report) if report.skipped else "",
            marked=MARKED in attributes,
            had_its_needs=ON_GPU in attributes,
            lacked_a_gpu="gated" in data or ("failure" in data and data["failure"]["measured"]),
            use=attributes.get(USE),
            is_subtest=report.skipped and compat.is_subtest(report),
        )
        self.tally.add(phase, attributes.get("node"))  # xdist's worker

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            by_the_suite = "gated" not in attached(report)
            self.tally.add_skip(report.nodeid, _skip_reason(report), by_the_suite)


def _outcome(report: pytest.TestReport) -> Outcome | None:
    """Other plugins have outcomes of their own, such as "rerun"."""
    if hasattr(report, "wasxfail") and not report.failed:
        return "xpassed" if report.passed else "xfailed"
    return report.outcome if report.outcome in ("passed", "failed", "skipped") else None


def _skip_reason(report: AnyReport) -> str:
    has_place = isinstance(report.longrepr, tuple | list)
    return str(report.longrepr[2]).removeprefix("Skipped: ") if has_place else ""  # type: ignore[index]

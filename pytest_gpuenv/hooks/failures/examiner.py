"""Finds the cause of each failure, in the process where it happened."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_gpuenv.hooks.standing import ON_GPU, POISONING, STANDING, attach, attach_gated
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import Failure
from pytest_gpuenv.text import printable

if TYPE_CHECKING:
    from pytest_gpuenv.hooks.watches.poison import PoisonWatch


class Examiner:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self.watch: PoisonWatch | None = None
        self._last_stop = 0.0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        # Every test pays for each line here three times.
        report = yield
        if watch := self.watch:
            # A frozen clock gives 0, which says nothing.
            if not 0 < call.stop - self._last_stop < watch.blink or call.excinfo:
                watch.after_phase(item, report)
            self._last_stop = call.stop
        if report.outcome == "passed":
            if call.when != "call":
                return report
        elif report.outcome == "failed":
            self.examine_test(item, call, report)
            if self._state.in_forked_test:
                attach(report, news=self._state.outbox)
        if call.when != "teardown" and STANDING in item.stash:
            standing = item.stash[STANDING]
            if report.outcome != "skipped":
                if standing.obstacle is None and not self._state.faulty:
                    setattr(report, ON_GPU, True)
            elif standing.obstacle and standing.action:
                cause, host = standing.obstacle.cause, self._state.host
                attach_gated(report, standing.action, cause, standing.reason, host)
        return report

    def examine_test(
        self, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
    ) -> None:
        state = self._state
        with state.shielded(disabling=False):
            from pytest_gpuenv.hooks.failures.inquiry import Inquiry

            has_timers = hasattr(item.config.hook, "pytest_timeout_cancel_timer")
            if state.settings.preflight and has_timers:
                # pytest-timeout does this itself a moment later. It must not fire in a probe.
                item.ihook.pytest_timeout_cancel_timer(item=item)
            error = call.excinfo.value if call.excinfo else ""
            inquiry = Inquiry(state, error, item, report.capstderr)
            trying = self._is_trying(item)
            if trying and (obstacle := inquiry.obstacle):
                reason = printable(str(obstacle))
                report.outcome, report.wasxfail = "skipped", reason
                attach_gated(report, "xfail", obstacle.cause, reason, state.host)
            else:
                failure, note = inquiry.conclude(item.nodeid, call.when)
                attach(report, failure=vars(failure), note=note)
                if trying and inquiry.refusal:
                    attach(report, refusal=inquiry.refusal)

    def _is_trying(self, item: pytest.Item) -> bool:
        """Tell whether the policy makes an xfail of this test's failure, if that is excused."""
        state = self._state
        standing = item.stash.get(STANDING, None)
        policy = (standing and standing.requirement.policy) or state.settings.policy
        if policy != "try" or not state.settings.preflight or state.faulty:
            return False
        poisoned = POISONING in item.stash or state.poisoner
        return not (poisoned or state.config.getoption("runxfail", False))

    def examine_conftest(self, path: str, error: BaseException) -> tuple[Failure, str]:
        from pytest_gpuenv.hooks.failures.inquiry import Inquiry

        failure, note = Inquiry(self._state, error).conclude(path, "collect")
        return failure, note and f"gpuenv: {failure.cause}\n{note}"

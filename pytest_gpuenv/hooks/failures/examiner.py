"""Finds the cause of each failure, in the process where it happened."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_gpuenv.hooks.standing import POISONING, STANDING, attach
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import Failure, Gated
from pytest_gpuenv.text import printable

if TYPE_CHECKING:
    from pytest_gpuenv.hooks.failures.inquiry import Inquiry
    from pytest_gpuenv.hooks.watches.poison import PoisonWatch
    from pytest_gpuenv.preflight.obstacles import Obstacle

# Seconds from one phase's end to the next's. Looking for the driver would slow such tiny tests.
_NO_TIME_TO_START_CUDA = 0.0005


class Examiner:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self.watch: PoisonWatch | None = None
        self._last_stop = 0.0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if watch := self.watch:
            # A frozen clock gives 0, which says nothing.
            was_instant = 0 < call.stop - self._last_stop < _NO_TIME_TO_START_CUDA
            self._last_stop = call.stop
            if watch.driver_is_loaded or call.excinfo or not was_instant:
                watch.after_phase(item, report)
        if report.outcome == "failed":
            self.examine_test(item, call, report)
            if self._state.in_forked_test:
                attach(report, news=self._state.outbox)
        if call.when != "teardown" and STANDING in item.stash:
            standing = item.stash[STANDING]
            if standing.gated and report.skipped:
                attach(report, gated=standing.gated.to_data())
            elif standing.obstacle is None and not report.skipped:
                attach(report, on_gpu=True)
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
            if obstacle := self._tolerated(item, inquiry):
                reason = printable(str(obstacle))
                report.outcome, report.wasxfail = "skipped", reason
                gated = Gated(item.nodeid, "xfail", obstacle.cause, reason, state.host)
                attach(report, gated=gated.to_data())
            else:
                failure, note = inquiry.conclude(item.nodeid, call.when)
                attach(report, failure=vars(failure), note=note)

    def _tolerated(self, item: pytest.Item, inquiry: Inquiry) -> Obstacle | None:
        """Return the fault for which this failure is an xfail, if the policy makes it one."""
        state = self._state
        standing = item.stash.get(STANDING, None)
        policy = (standing and standing.requirement.policy) or state.settings.policy
        if policy != "try" or not state.settings.preflight or state.faulty:
            return None
        if POISONING in item.stash or state.poisoner or state.config.getoption("runxfail", False):
            return None
        return inquiry.obstacle

    def examine_conftest(self, path: str, error: BaseException) -> tuple[Failure, str]:
        from pytest_gpuenv.hooks.failures.inquiry import Inquiry

        failure, note = Inquiry(self._state, error).conclude(path, "collect")
        return failure, note and f"gpuenv: {failure.cause}\n{note}"

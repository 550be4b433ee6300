"""Asks the driver, after each test, whether a kernel has ruined this process's context."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pytest

from pytest_gpuenv.cuda.driver import NOT_READY, cause_of
from pytest_gpuenv.cuda.own_context import OwnContext
from pytest_gpuenv.hooks.attachments import POISONING, attach
from pytest_gpuenv.hooks.shared import Outbox, Shield
from pytest_gpuenv.triage.ledger import Update
from pytest_gpuenv.triage.measurements import Poisoning

_PATIENCE_SECONDS = 2.0


@dataclass
class ContextHealth:
    """``poisoner`` is the test that has ruined the context, if one has."""

    poisoner: str | None = None


@dataclass(eq=False)
class PoisonWatch:
    """``listeners`` hear of each phase that ends with the driver loaded, and need not look."""

    context: OwnContext
    health: ContextHealth
    outbox: Outbox
    shield: Shield
    on_poison: str
    listeners: Sequence[Callable[[pytest.Item, pytest.TestReport], None]]
    _culprit_failed: bool = False
    _culprit_is_over: bool = False
    _has_victims: bool = False
    _left_work: str | None = None

    def pytest_collection_finish(self) -> None:
        """What an import did is no test's fault."""
        if self.context.driver() and self._ask("an import") not in (0, NOT_READY):
            self.health.poisoner = "something before the first test"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # After a setup that passed, the call is soon enough.
        if not (report.when == "setup" and report.passed) and self.context.driver():
            # pytest-timeout's alarm may ring during the wait, which is none of the test's doing.
            with suppress(pytest.fail.Exception):
                self._inspect(item, report)
                with self.shield.around_notes():
                    for listener in self.listeners:
                        listener(item, report)
        return report

    def _ask(self, asker: str) -> int:
        """Work that has outlasted one wait gets no other, or it would slow every later test."""
        earlier, self._left_work = self._left_work, self._left_work or asker
        with self.shield.around_notes():
            code = self.context.status(0 if earlier else _PATIENCE_SECONDS)
            self._left_work = self._left_work if code == NOT_READY else None
            return code
        return NOT_READY

    def _inspect(self, item: pytest.Item, report: pytest.TestReport) -> None:
        health, other_suspect = self.health, self._left_work
        code = self._ask(item.nodeid)
        if code in (0, NOT_READY):
            health.poisoner = None  # A test may have reset the device.
        elif health.poisoner is None or self._is_rerun_of_culprit(item, report):
            health.poisoner, self._culprit_is_over = item.nodeid, False
            other_suspect = None if other_suspect == item.nodeid else other_suspect
            self._fail_culprit(item, report, code, other_suspect)
        elif health.poisoner != item.nodeid:
            self._note_victim()
        elif self.on_poison == "restart" and _is_xfailed_teardown(report):
            # The culprit's xfail mark must not cover the wider fixtures that end with it.
            del report.wasxfail
            report.outcome = "failed"
        self._culprit_is_over |= report.when == "teardown"

    def _is_rerun_of_culprit(self, item: pytest.Item, report: pytest.TestReport) -> bool:
        """A second report of one phase before the teardown is only a later subtest's."""
        poisoning = item.stash.get(POISONING, None)
        return self._culprit_is_over and poisoning is not None and poisoning.when == report.when

    def _note_victim(self) -> None:
        if not self._has_victims:
            self._has_victims = True
            self.outbox.send(Update(lost_to_poison=True))
            if not self._culprit_failed:
                poisoner = self.health.poisoner
                self.outbox.notify(f"tests ran or were skipped after {poisoner} poisoned CUDA")

    def _fail_culprit(
        self, item: pytest.Item, report: pytest.TestReport, code: int, other_suspect: str | None
    ) -> None:
        driver = self.context.driver()
        error = f"the driver returns {driver.error_name(code) if driver else ''} ({code})"
        cause = cause_of(code) or "launch-failure"
        item.stash[POISONING] = Poisoning(report.when, cause, error, other_suspect)
        # Kernels run asynchronously, so the culprit has often passed by now.
        expected = report.skipped and hasattr(report, "wasxfail")
        if not report.failed and not expected:
            report.outcome = "failed"
            report.longrepr = f"This test left the CUDA context unusable: {error}."
            vars(report).pop("wasxfail", None)
        self._culprit_failed = report.failed
        attach(report, poisoned=True)
        if self.on_poison == "stop":
            item.session.shouldfail = "stopping: a test poisoned the CUDA context"
            self.outbox.send(Update(stopped_by_poison=True))


def _is_xfailed_teardown(report: pytest.TestReport) -> bool:
    return report.when == "teardown" and hasattr(report, "wasxfail")

"""Asks the driver, after each test, whether a kernel has ruined this process's context."""

from __future__ import annotations

import time
from contextlib import suppress

import pytest

from pytest_gpuenv.cuda.driver import NOT_READY, cause_of
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.standing import POISONING, STANDING, Poisoning, attach
from pytest_gpuenv.hooks.state import RunState

_MEMORY_SECONDS = 0.02
_PATIENCE_SECONDS = 2.0
# Making a context takes about 0.1 s. An empty phase takes up to 1 ms on a slow machine.
_TOO_SHORT_TO_START_CUDA = 0.002


class PoisonWatch:
    """A phase that ends within ``blink`` seconds of the last one needs no look."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._context = state.context
        self.blink = _TOO_SHORT_TO_START_CUDA
        self._memory_noted = 0.0
        self._culprit_failed = False
        self._culprit_is_over = False
        self._tainted = False
        self._left_work: str | None = None

    def pytest_collection_finish(self) -> None:
        """What an import did is no test's fault."""
        if self._state.forks:
            self._state.forks.notice("a plugin or a conftest's hook")
        if self._finds_driver() and self._ask("an import") not in (0, NOT_READY):
            self._state.poisoner = "something before the first test"

    def after_phase(self, item: pytest.Item, report: pytest.TestReport) -> None:
        """The examiner calls this, since a hook wrapper of its own would cost every test."""
        # After a setup that passed, the call is soon enough.
        if not self._finds_driver() or (report.when == "setup" and report.passed):
            return
        if self._state.forks:
            self._state.forks.after_phase()
        # pytest-timeout's alarm may ring during the wait, which is none of the test's doing.
        with suppress(pytest.fail.Exception):
            self._inspect(item, report)

    def _finds_driver(self) -> bool:
        if self._context.driver() is None:
            return False
        self.blink = 0.0  # Launching a kernel takes no time at all.
        return True

    def _ask(self, asker: str) -> int:
        """Work that has outlasted one wait gets no other, or it would slow every later test."""
        earlier, self._left_work = self._left_work, self._left_work or asker
        with self._state.shielded(disabling=False):
            code = self._context.status(0 if earlier else _PATIENCE_SECONDS)
            self._left_work = self._left_work if code == NOT_READY else None
            return code
        return NOT_READY

    def _inspect(self, item: pytest.Item, report: pytest.TestReport) -> None:
        state, other_suspect = self._state, self._left_work
        code = self._ask(item.nodeid)
        if code in (0, NOT_READY):
            state.poisoner = None  # A test may have reset the device.
            if report.when == "teardown" and state.settings.preflight:
                self._note_memory(item)
        elif state.poisoner is None or self._is_rerun_of_culprit(item, report):
            state.poisoner, self._culprit_is_over = item.nodeid, False
            self._convict(
                item, report, code, None if other_suspect == item.nodeid else other_suspect
            )
        elif state.poisoner != item.nodeid:
            if not self._tainted:
                self._tainted = True
                notice = f"tests ran or were skipped after {state.poisoner} poisoned CUDA"
                state.tell(News(tainted=True, notices=() if self._culprit_failed else (notice,)))
        elif state.settings.on_poison == "restart" and _is_xfailed_teardown(report):
            # The culprit's xfail mark must not cover the wider fixtures that end with it.
            del report.wasxfail
            report.outcome = "failed"
        self._culprit_is_over |= report.when == "teardown"

    def _is_rerun_of_culprit(self, item: pytest.Item, report: pytest.TestReport) -> bool:
        """A second report of one phase before the teardown is only a later subtest's."""
        poisoning = item.stash.get(POISONING, None)
        return self._culprit_is_over and poisoning is not None and poisoning.when == report.when

    def _note_memory(self, item: pytest.Item) -> None:
        """Asking an allocator is slow beside a quick test that has nothing to do with a GPU."""
        now = time.monotonic()
        if STANDING in item.stash or now - self._memory_noted > _MEMORY_SECONDS:
            self._memory_noted = now
            with self._state.shielded(disabling=False):
                self._state.memory.note_baseline()

    def _convict(
        self, item: pytest.Item, report: pytest.TestReport, code: int, other_suspect: str | None
    ) -> None:
        state, driver = self._state, self._context.driver()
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
        if state.settings.on_poison == "stop":
            item.session.shouldfail = "stopping: a test poisoned the CUDA context"
            state.tell(News(stopped=True))


def _is_xfailed_teardown(report: pytest.TestReport) -> bool:
    return report.when == "teardown" and hasattr(report, "wasxfail")

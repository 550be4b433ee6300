"""After a poisoning, has a fresh pytest run each remaining test, and replays its reports."""

import sys
import warnings
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.attachments import attach, attached, died_in
from pytest_gpuenv.hooks.restart.link import ChildDied, Link, identity
from pytest_gpuenv.hooks.shared import Checks, Outbox, Process, Shield
from pytest_gpuenv.hooks.watches.poison import ContextHealth
from pytest_gpuenv.model import USABLE, Failure
from pytest_gpuenv.probe.needs import has_exclusive_gpu, has_mps
from pytest_gpuenv.triage.ledger import Update

MAX_RESTARTS = 10


@dataclass(eq=False)
class Relay:
    """Once it has given up, the remaining tests are treated as under ``skip``."""

    config: pytest.Config
    process: Process
    health: ContextHealth
    checks: Checks
    outbox: Outbox
    shield: Shield
    _link: Link | None = None
    _restarts: int = 0
    _given_up: bool = False
    _exit_status: int = 0

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool | None:
        """The child keeps the time, and its start must not count against the test."""
        return True if self.health.poisoner and not self._given_up else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not self.health.poisoner or self._given_up:
            return None
        link = self._link or self._restart(item.session)
        if link is None:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        try:
            spent = self._replay(link, item, nextitem)
        except ChildDied as death:
            headline = str(death).partition("\n")[0]
            self._fail(item, str(death), died_in(item.nodeid, self.process.host, headline))
            spent = True
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        # pytest-cov gathers its data as soon as the last test is over.
        if spent or nextitem is None:
            self._close()
        return True

    def pytest_keyboard_interrupt(self) -> None:
        if self._link:
            self._link.interrupt()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._close()
        session.exitstatus = self._exit_status or session.exitstatus

    def _close(self) -> None:
        link, self._link = self._link, None
        for message in link.close() if link else ():
            if "junit" in message:
                compat.record_in_junit(self.config, None, *message["junit"][1:])
            # A child has seen only part of the run, so it cannot make it green.
            self._exit_status = message.get("exit_status") or self._exit_status

    def _restart(self, session: pytest.Session) -> Link | None:
        if not (refusal := self._refusal()):
            self._restarts += 1
            try:
                compat.tear_down_all(session)
            except Exception as error:
                self.outbox.notify(f"a teardown failed before a restart: {error!r}")
            try:
                self._link = Link(self.config, self.process)
                if "ready" not in self._link.receive():
                    raise ChildDied("the restarted pytest was ended before its first test")
            except (ChildDied, OSError) as error:
                self._close()
                refusal = str(error).partition("\n")[0]
        if refusal:
            self._given_up = True
            self.outbox.notify(f"no restart, so GPU tests are skipped: {refusal}")
        else:
            self.outbox.send(Update(restarts=1))
        return self._link

    def _refusal(self) -> str:
        if self._restarts >= MAX_RESTARTS:
            return f"there have been {MAX_RESTARTS} already"
        plugins = self.config.invocation_params.plugins or ()
        if not all(isinstance(plugin, str) for plugin in plugins):
            return "a plugin that was passed to pytest.main as an object cannot be taken along"
        preflight = self.checks.preflight
        with self.shield.around_notes():
            if (driver := preflight.driver()).status not in USABLE:
                return f"a fresh process cannot start CUDA: {driver.reason}"
        if has_exclusive_gpu(preflight.measured):
            return "the poisoned process still holds an exclusive-mode GPU"
        if has_mps(preflight.measured):
            return "an MPS server takes no new client while a poisoned one lives"
        return ""

    def _replay(self, link: Link, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """Return whether the test poisoned the child too."""
        poisoned = False
        link.send({"test": identity(item), "next": identity(nextitem) if nextitem else None})
        while "done" not in (message := link.receive()):
            if "warning" in message:
                self._replay_warning(item, **message["warning"])
            elif "junit" in message:
                on_test, name, value = message["junit"]
                compat.record_in_junit(item.config, item.nodeid if on_test else None, name, value)
            elif "interrupted" in message:
                self._close()
                request = message["interrupted"]
                raise pytest.exit.Exception(*request) if request else KeyboardInterrupt
            elif "missing" in message:
                self._fail(item, "The restarted pytest did not collect this test.")
            else:
                report = self._restore(item, message["report"])
                poisoned |= "poisoned" in attached(report)
                item.ihook.pytest_runtest_logreport(report=report)
        for update in message["done"]:
            self.outbox.send(Update.from_data(update))
        session, (should_fail, should_stop) = item.session, message["stop"]
        session.shouldfail = session.shouldfail or should_fail
        session.shouldstop = session.shouldstop or should_stop
        if poisoned:
            self.health.poisoner = item.nodeid
        return poisoned

    def _restore(self, item: pytest.Item, data: dict[str, Any]) -> pytest.TestReport:
        config = item.config
        report: pytest.TestReport = config.hook.pytest_report_from_serializable(
            config=config, data=data
        )
        # JSON has made lists of these tuples, and an id may differ between processes.
        report.nodeid, report.location = item.nodeid, item.location
        if isinstance(report.longrepr, list):
            report.longrepr = tuple(report.longrepr)
        if report.when == "teardown" and config.getoption("capture", None) == "no":
            sys.stdout.write(report.capstdout)
            sys.stderr.write(report.capstderr)
        return report

    def _replay_warning(
        self, item: pytest.Item, text: str, module: str, name: str, filename: str, lineno: int
    ) -> None:
        category = getattr(sys.modules.get(module), name, None)
        if not (isinstance(category, type) and issubclass(category, Warning)):
            category, text = Warning, f"{name}: {text}"
        warning = warnings.WarningMessage(text, category, filename, lineno)
        place = {"when": "runtest", "nodeid": item.nodeid, "location": None}
        item.ihook.pytest_warning_recorded.call_historic(
            kwargs={"warning_message": warning, **place}
        )

    def _fail(self, item: pytest.Item, text: str, failure: Failure | None = None) -> None:
        report = pytest.TestReport(item.nodeid, item.location, {}, "failed", text, "call")
        if failure:
            attach(report, failure=failure.to_data(), note="")
        item.ihook.pytest_runtest_logreport(report=report)
        # JUnit closes a test's element at its teardown.
        ending = pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "teardown")
        item.ihook.pytest_runtest_logreport(report=ending)


@dataclass(eq=False)
class EarlyTeardown:
    """Before a restart, ends every fixture with the culprit, so that none exists twice."""

    health: ContextHealth

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if self.health.poisoner == item.nodeid:
                compat.tear_down_all(item.session)

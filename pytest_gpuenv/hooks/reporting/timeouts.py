"""Judges a GPU test that pytest-timeout's thread method is about to end, process and all."""

import threading
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_gpuenv.hooks.attachments import DECISION
from pytest_gpuenv.hooks.failures.triage import FailureTriage
from pytest_gpuenv.hooks.reporting.delivery import Delivery
from pytest_gpuenv.hooks.shared import Process, Shield
from pytest_gpuenv.model import Run
from pytest_gpuenv.triage.description import describe_failure
from pytest_gpuenv.triage.ledger import Ledger


@dataclass(eq=False)
class TimeoutWatch:
    """The signal method needs none of this: it arrives as a failure."""

    process: Process
    shield: Shield
    triage: FailureTriage
    ledger: Ledger
    delivery: Delivery
    _timer: threading.Timer | None = None

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        import pytest_timeout

        if settings.method != "thread":
            return None

        def expire() -> None:
            try:
                if settings.disable_debugger_detection or not pytest_timeout.is_debugging():
                    self._report(item, settings.timeout)
            finally:
                pytest_timeout.timeout_timer(item, settings)

        self._timer = threading.Timer(settings.timeout, expire)
        self._timer.name = f"pytest_timeout {item.nodeid}"
        self._timer.start()
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
            self._timer = None

    def _report(self, item: pytest.Item, seconds: float) -> None:
        with self.shield.around_notes():
            error = describe_failure(pytest.fail.Exception(f"Timeout (>{seconds:g}s)"), item.path)
            gate = item.stash.get(DECISION, None)
            failure, note = self.triage.judge(item.nodeid, "call", error, gate)
            if note:
                self.process.say(f"\n{f' gpuenv: {item.name} ':-^79}\n{note}")
            if not self.process.is_worker:
                self.ledger.add_failure(failure)
                self.delivery.write_files(Run("died", 1, item.nodeid))

"""Examines a GPU test that pytest-timeout's thread method is about to end, process and all."""

from __future__ import annotations

import threading
from typing import Any

import pytest

from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import Run


class TimeoutWatch:
    """The signal method needs none of this: it arrives as a failure."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._timer: threading.Timer | None = None

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        import pytest_timeout

        if settings.method != "thread" or not hasattr(pytest_timeout, "timeout_timer"):
            return None

        def expire() -> None:
            try:
                if settings.disable_debugger_detection or not pytest_timeout.is_debugging():
                    self._examine(item, settings.timeout)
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

    def _examine(self, item: pytest.Item, seconds: float) -> None:
        from pytest_gpuenv.hooks.failures.inquiry import Inquiry

        state = self._state
        with state.shielded(disabling=False):
            error = pytest.fail.Exception(f"Timeout (>{seconds:g}s)")
            failure, note = Inquiry(state, error, item).conclude(item.nodeid, "call")
            if note:
                state.say(f"\n{f' gpuenv: {item.name} ':-^79}\n{note}")
            if not state.is_worker:
                state.ledger.add_failure(failure)
                state.reporter.write_files(Run("died", 1, item.nodeid))

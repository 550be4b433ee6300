"""Remembers what initialised CUDA in this process, for a test that then fails after a fork."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_gpuenv.cuda.own_context import OwnContext
from pytest_gpuenv.hooks.compat import conftest_of
from pytest_gpuenv.hooks.shared import Checks
from pytest_gpuenv.triage.measurements import Observation

_A_HOOK = "a plugin or a conftest's hook"


@dataclass(eq=False)
class ForkWatch:
    context: OwnContext
    checks: Checks
    root: Path
    _initialiser: str | None = None
    _forked_in: str | None = None
    _running: str = ""

    def notice(self, suspect: str) -> None:
        if self._initialiser is None and self.context.initialised():
            self._initialiser = suspect
            self.checks.preflight.environment.cuda_has_started()

    def pytest_plugin_registered(self, plugin: object) -> None:
        path = conftest_of(plugin)
        self.notice(f"the import of {os.path.relpath(path, self.root)}" if path else _A_HOOK)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self.notice(_A_HOOK)
        try:
            return (yield)
        finally:
            self.notice(f"the collection of {collector.nodeid}")

    def pytest_collection_finish(self) -> None:
        self.notice(_A_HOOK)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._running = item.nodeid

    def after_phase(self, item: pytest.Item, report: pytest.TestReport) -> None:
        self.notice(f"the test {item.nodeid}")

    def before_fork(self) -> None:
        if self.context.initialised():
            self.notice(f"the test {self._running}" if self._running else "a module at collection")
            self._forked_in = self._running

    def observe(self) -> Observation:
        if self._forked_in is None:
            line = "pytest's process did not fork after CUDA was initialised."
            # A child that the test started may have forked on its own.
            certain = not self.context.initialised()
            return Observation([line], {"forked_after_init": False} if certain else {})
        here = self._forked_in == self._running
        fork = "this test forked" if here else f"{self._forked_in or 'collection'} forked"
        line = f"CUDA was initialised in pytest's process by {self._initialiser}; then {fork}."
        return Observation([line], {"forked_after_init": True} if here else {})

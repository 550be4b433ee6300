"""Remembers what initialised CUDA in this process, for a test that then fails after a fork."""

from __future__ import annotations

import os
from collections.abc import Generator
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_gpuenv.hooks.state import RunState

if TYPE_CHECKING:
    from pytest_gpuenv.hooks.failures.sampling import Observation


class ForkWatch:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._context = state.context
        self._initialiser: str | None = None
        self._forked_in: str | None = None
        # Registered at once, to see the root conftests load.
        state.config.pluginmanager.register(self, "gpuenv-forkwatch")
        self._context.before_each_fork(self._before_fork)

    def notice(self, suspect: str) -> None:
        if self._initialiser is None and self._context.initialised():
            self._initialiser = suspect
            self._state.preflight.environment.cuda_has_started()

    def pytest_plugin_registered(self, plugin: object) -> None:
        path = plugin.__dict__.get("__file__") if isinstance(plugin, ModuleType) else None
        if path and path.endswith("conftest.py"):
            self.notice(f"the import of {os.path.relpath(path, self._state.config.rootpath)}")
        elif self._initialiser is None:
            self.notice("a plugin or a conftest's hook")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self.notice("a plugin or a conftest's hook")
        try:
            return (yield)
        finally:
            self.notice(f"the collection of {collector.nodeid}")

    def after_phase(self) -> None:
        if self._initialiser is None:
            running = self._state.running
            self.notice(f"the test {running}" if running else "a module at collection")

    def _before_fork(self) -> None:
        if self._context.initialised():
            self.after_phase()
            self._forked_in = self._state.running

    def observe(self) -> Observation:
        from pytest_gpuenv.hooks.failures.sampling import Observation

        if self._forked_in is None:
            line = "pytest's process did not fork after CUDA was initialised."
            # A child that the test started may have forked on its own.
            certain = not self._context.initialised()
            return Observation([line], {"forked_after_init": False} if certain else {})
        here = self._forked_in == self._state.running
        fork = "this test forked" if here else f"{self._forked_in or 'collection'} forked"
        line = f"CUDA was initialised in pytest's process by {self._initialiser}; then {fork}."
        return Observation([line], {"forked_after_init": True} if here else {})

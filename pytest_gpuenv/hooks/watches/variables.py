"""Keeps a variable that one module sets on import from passing for the machine's fault."""

import os
from collections.abc import Collection, Generator
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_gpuenv.hooks.compat import conftest_of
from pytest_gpuenv.hooks.shared import Checks, Outbox
from pytest_gpuenv.model import USABLE
from pytest_gpuenv.preflight.assessment import Assessment
from pytest_gpuenv.probe.environment import probe_variables, reported_variables


class Change(NamedTuple):
    """A variable that importing ``path`` changed. ``before`` is None where it was unset."""

    path: Path
    name: str
    before: str | None
    description: str

    def is_meant_for(self, tests: Collection[Path]) -> bool:
        """A conftest may hide the GPU from its own folder."""
        is_below = (test.is_relative_to(self.path.parent) for test in tests)
        return self.path.name == "conftest.py" and all(is_below)


class VariableWatch:
    """``harmful`` describes the changes without which the checks did better."""

    def __init__(self, checks: Checks, outbox: Outbox, root: Path) -> None:
        self._checks = checks
        self._outbox = outbox
        self._root = root
        self._last = probe_variables(os.environ)
        self._changes: list[Change] = []
        self.harmful: list[str] = []

    def pytest_plugin_registered(self, plugin: object) -> None:
        """The conftests of the folders that are named load before the collection."""
        conftest = conftest_of(plugin)
        self._note_changes(conftest if conftest and conftest.parent != self._root else None)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if not isinstance(collector, pytest.File | pytest.Directory):
            return (yield)
        self._note_changes(None)
        try:
            return (yield)
        finally:
            self._note_changes(collector.path if isinstance(collector, pytest.File) else None)

    def _note_changes(self, imported: Path | None) -> None:
        """What a hook or the root conftest sets is meant for every test."""
        before, self._last = self._last, probe_variables(os.environ)
        for name in sorted(before.keys() | self._last.keys()):
            if imported and before.get(name) != self._last.get(name):
                value = reported_variables(os.environ).get(name)
                change = f"changed {name}" if value is None else f"set {name}={value!r}"
                text = (
                    f"Importing {os.path.relpath(imported, self._root)} {change} for the whole run."
                )
                self._changes.append(Change(imported, name, before.get(name), text))

    def reconsider(self, ids: Collection[str], devices: int, tests: Collection[Path]) -> None:
        """If something stands in the way of these tests, measure without the suite's changes."""
        strays = [change for change in self._changes if not change.is_meant_for(tests)]
        if not strays:
            return
        environment = self._checks.preflight.environment
        lacking = _shortfall(self._checks.measure(ids, devices), devices)
        if not lacking:
            return
        self._changes = [change for change in self._changes if change not in strays]
        kept = environment.disregarded
        environment.disregarded = {change.name: change.before for change in reversed(strays)} | kept
        still_lacking = _shortfall(self._checks.measure(ids, devices), devices)
        if still_lacking > lacking:
            environment.disregarded = kept
        elif still_lacking < lacking:
            self.harmful += [change.description for change in strays]
            self._outbox.notify(*self.harmful)


def _shortfall(assessment: Assessment, devices: int) -> int:
    """Count the checks that did not pass, and the devices that are missing."""
    results = assessment.results
    unusable = [
        result
        for result in results.values()
        if result.status not in USABLE and result.cause != "not-installed" and result.id != "nvml"
    ]
    visible = len(results["driver"].facts.get("devices", ())) if "driver" in results else devices
    return len(unusable) + max(devices - visible, 0)

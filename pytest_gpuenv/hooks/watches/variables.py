"""Keeps a variable that one module sets on import from passing for the machine's fault."""

from __future__ import annotations

import os
from collections.abc import Collection, Generator
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_gpuenv.hooks.checks import Checks
from pytest_gpuenv.hooks.outbox import Outbox
from pytest_gpuenv.model import USABLE
from pytest_gpuenv.preflight.assessment import Assessment
from pytest_gpuenv.probe.environment import probe_variables, reported_variables


class Change(NamedTuple):
    """A variable that collecting ``path`` changed. ``before`` is None where it was unset."""

    path: Path
    name: str
    before: str | None
    description: str

    def is_meant_for(self, tests: Collection[Path]) -> bool:
        """A conftest may hide the GPU from its own folder."""
        return self.path.is_dir() and all(test.is_relative_to(self.path) for test in tests)


class VariableWatch:
    """``harmful`` describes the changes without which the checks did better."""

    def __init__(self, checks: Checks, outbox: Outbox) -> None:
        self._checks = checks
        self._outbox = outbox
        self._changes: list[Change] = []
        self.harmful: list[str] = []

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if not isinstance(collector, pytest.File | pytest.Directory):
            return (yield)
        before = probe_variables(os.environ)
        try:
            return (yield)
        finally:
            after = probe_variables(os.environ)
            for name in sorted(before.keys() | after.keys()):
                if before.get(name) != after.get(name):
                    description = _describe(collector, name)
                    self._changes.append(
                        Change(collector.path, name, before.get(name), description)
                    )

    def reconsider(self, ids: Collection[str], devices: int, tests: Collection[Path]) -> None:
        """If something stands in the way of these tests, measure without the suite's changes."""
        strays = [change for change in self._changes if not change.is_meant_for(tests)]
        if not strays or not ids:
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


def _describe(collector: pytest.Collector, name: str) -> str:
    file = collector.nodeid + ("/conftest.py" if isinstance(collector, pytest.Directory) else "")
    value = reported_variables(os.environ).get(name)
    change = f"changed {name}" if value is None else f"set {name}={value!r}"
    return f"Importing {file} {change} for the whole run."

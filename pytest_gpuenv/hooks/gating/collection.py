"""Skips a module that cannot be imported because of a fault that a check found."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.gating.marks import MarkReader
from pytest_gpuenv.hooks.standing import Standing, attach_gated
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import FATAL
from pytest_gpuenv.preflight.obstacles import Obstacle, find_obstacles, obstacle_of
from pytest_gpuenv.text import printable


class CollectionGuard:
    def __init__(self, state: RunState, reader: MarkReader) -> None:
        self._state = state
        self._reader = reader

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_before_import(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """Importing a module that calls a hung or crashing driver would end the run."""
        if isinstance(collector, pytest.Module) and not self._state.faulty:
            with self._state.shielded():
                if obstacle := self._deadly_driver(collector.path):
                    return self._skipped(collector, obstacle)
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        state = self._state
        try:
            report = yield
        except Exception as error:
            # A folder's conftest fails outside the report, in pytest's own handler.
            cause = compat.conftest_cause(error)
            if cause and (skipped := self._excused(collector, cause)):
                return skipped
            raise
        error_seen = compat.collection_error(report) if report.failed else None
        if error_seen and not state.faulty:
            return self._excused(collector, error_seen) or report
        return report

    def _excused(
        self, collector: pytest.Collector, error: BaseException
    ) -> pytest.CollectReport | None:
        state = self._state
        with state.shielded(disabling=False):
            from pytest_gpuenv.hooks.failures.attribution import Attribution
            from pytest_gpuenv.triage.errors import describe

            # pytest wraps an ImportError in an error of its own, which quotes source lines.
            wrapped = isinstance(error, collector.CollectError) or compat.conftest_cause(error)
            original = error.__cause__ if wrapped and error.__cause__ else error
            if self._is_for_a_gpu(collector.path, original):
                if state.variables:
                    state.variables.reconsider(["device"], 1, [collector.path])
                standing = self._standing(collector.path)
                errors = describe(original)
                attribution = Attribution(state, errors, original, collector.path, standing)
                if attribution.obstacle:
                    return self._skipped(collector, attribution.obstacle)
        return None

    def _is_for_a_gpu(self, path: Path, error: BaseException) -> bool:
        """Code under test that has begun to need a GPU on import takes CPU tests with it."""
        from pytest_gpuenv.hooks.gating.source_marks import marks_in_source
        from pytest_gpuenv.triage.imports import importing_module

        if self._reader.of_path(path) or importing_module(error, path) is None:
            return True
        return not self._reader.mark_names.isdisjoint(marks_in_source(path))

    def _standing(self, path: Path) -> Standing | None:
        if (requirement := self._reader.of_path(path)) is None:
            return None
        results = self._state.measure(requirement.check_ids(), requirement.devices).results
        return Standing(requirement, next(iter(find_obstacles(requirement, results)), None))

    def _deadly_driver(self, path: Path) -> Obstacle | None:
        from pytest_gpuenv.hooks.gating.import_calls import calls_cuda_on_import

        preflight = self._state.preflight
        driver = preflight.driver_so_far()
        if driver and driver.status not in FATAL:
            return None
        if not (self._reader.of_path(path) or calls_cuda_on_import(path)):
            return None
        if preflight.driver().status not in FATAL:
            return None
        results = self._state.measure(["driver"]).results
        return obstacle_of(results["driver"], results)

    def _skipped(self, collector: pytest.Collector, obstacle: Obstacle) -> pytest.CollectReport:
        reason = printable(str(obstacle))
        longrepr = (str(collector.path), 1, f"Skipped: {reason}")
        report = pytest.CollectReport(collector.nodeid, "skipped", longrepr, None)
        attach_gated(report, "skip", obstacle.cause, reason, self._state.host)
        return report

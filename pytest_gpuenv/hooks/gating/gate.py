"""Skips or xfails the tests whose checks did not pass."""

from __future__ import annotations

import sys
from functools import partial

import pytest

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.gating.judge import Judge
from pytest_gpuenv.hooks.gating.late_marks import LateMarks, can_be_marked_late
from pytest_gpuenv.hooks.gating.marks import MarkReader, Reading
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.standing import STANDING, Standing
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import FATAL
from pytest_gpuenv.preflight.obstacles import Obstacle, find_obstacles
from pytest_gpuenv.preflight.requirement import Requirement, RequirementError
from pytest_gpuenv.text import printable

UNCHECKED = ("--gpu-require could not be checked",)


def unmet_parts(state: RunState, required: Requirement) -> tuple[str, ...]:
    if not state.faulty:
        with state.shielded():
            results = state.measure(required.check_ids(), required.devices).results
            return tuple(map(str, find_obstacles(required, results)))
    return UNCHECKED


class Gate:
    def __init__(self, state: RunState, reader: MarkReader) -> None:
        self._state = state
        self._reader = reader
        self._prepared = False
        # Not None where pytest.main() was called from an `except` block.
        self._callers_error = sys.exc_info()[1]
        self._judge = Judge(state)
        # By id, since hashing an item is slow. With None, each test is read in its setup.
        self._readings: dict[int, Reading] | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.prepare(session)

    def prepare(self, session: pytest.Session) -> None:
        """Wait here, since waiting in a test's setup would count against its timeout."""
        state = self._state
        # pytest calls the hook in a `finally`, so also on its way out.
        leaving = sys.exc_info()[1] is not self._callers_error
        if self._prepared or leaving or state.config.option.collectonly:
            return
        self._prepared = True
        with state.shielded():
            requirements = self._read_requirements(session)
            if can_be_marked_late(session.items):
                late_marks = LateMarks(partial(self._apply, late=True))
                state.config.pluginmanager.register(late_marks, "gpuenv-latemarks")
        if not state.settings.measures:
            return
        if not state.faulty:
            with state.shielded():
                self._settle(requirements, session.items)
        if not state.is_worker:
            with state.shielded(disabling=False):
                state.reporter.show_checks()
        if self._reader.required and (unmet := unmet_parts(state, self._reader.required)):
            state.tell(News(unmet=unmet))
            pytest.exit("--gpu-require is not met")

    def _read_requirements(self, session: pytest.Session) -> set[Requirement]:
        self._state.preflight.environment.refresh()
        self._readings = self._reader.read_all(session.items)
        distinct = {id(reading): reading.requirement for reading in self._readings.values()}
        return set(filter(None, [self._reader.required, *distinct.values()]))

    def _settle(self, requirements: set[Requirement], items: list[pytest.Item]) -> None:
        state = self._state
        ids = {check_id for requirement in requirements for check_id in requirement.check_ids()}
        devices = max((requirement.devices for requirement in requirements), default=1)
        trying = state.settings.preflight and state.settings.policy == "try"
        if trying:  # Any test may turn out to need it.
            ids.add("driver")
        if state.variables:
            marked = self._readings or {}
            paths = {item.path for item in items if trying or id(item) in marked}
            state.variables.reconsider(ids, devices, paths)
        driver = state.publish(state.preflight.settle(ids, devices)).results.get("driver")
        if driver and driver.status in FATAL:
            self._reader.cupy_means_gpu, self._readings = trying, None
            state.say("gpuenv: a test with no GPU mark that calls this driver will end the run")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        state = self._state
        state.current = item
        # After a poisoning, a mark that was added since the collection counts too.
        if self._readings is None or state.poisoner:
            self._apply(item)
        elif reading := self._readings.get(id(item)):
            is_current = reading.own_marks == len(item.own_markers)
            self._apply(item, reading.requirement if is_current else None)

    def _apply(
        self, item: pytest.Item, requirement: Requirement | None = None, late: bool = False
    ) -> None:
        """Once fixtures run it is ``late``: pytest will not look at the test's own skips again."""
        requirement = requirement or self._read(item)
        if requirement is None:
            return
        standing = self._judge.standing(item, requirement)
        item.stash[STANDING] = standing
        if standing.action is None or standing.obstacle is None:
            return
        if not late and _skips_itself(item, standing.obstacle):
            item.stash[STANDING] = Standing(requirement, standing.obstacle)
        elif (own_reason := _reason_of_unittest_skip(item)) is not None:
            item.stash[STANDING] = Standing(requirement, standing.obstacle)
            # Left to itself, it would skip only after its fixtures had run.
            compat.skip_at_test(item, own_reason)
        elif standing.action == "skip":
            compat.skip_at_test(item, standing.reason)
        else:
            raise pytest.xfail.Exception(standing.reason, pytrace=False)

    def _read(self, item: pytest.Item) -> Requirement | None:
        with self._state.shielded():
            try:
                return self._reader.requirement(item)
            except RequirementError as error:
                raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        return None


def _skips_itself(item: pytest.Item, obstacle: Obstacle) -> bool:
    """The user's own skip keeps its reason. A condition given as text could call the driver."""
    conditions = (arg for mark in item.iter_markers("skipif") for arg in mark.args)
    if obstacle.fatal and any(isinstance(condition, str) for condition in conditions):
        return False
    return compat.skips_itself(item)


def _reason_of_unittest_skip(item: pytest.Item) -> str | None:
    if isinstance(item, pytest.Function):
        for decorated in (item.cls, item.function):
            if getattr(decorated, "__unittest_skip__", False):
                return str(getattr(decorated, "__unittest_skip_why__", ""))
    return None

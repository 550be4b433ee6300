"""Skips or xfails the tests whose checks did not pass."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import pytest

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.gating.late_marks import LateMarks, can_be_marked_late
from pytest_gpuenv.hooks.gating.marks import MarkReader
from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.standing import STANDING, Standing
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.model import FATAL, Gated
from pytest_gpuenv.preflight.obstacles import Obstacle, find_obstacles
from pytest_gpuenv.preflight.requirement import Requirement, RequirementError
from pytest_gpuenv.text import printable

if TYPE_CHECKING:
    from pytest_gpuenv.preflight.assessment import Assessment

Action = Literal["skip", "xfail"]


def action_for(obstacle: Obstacle, policy: str) -> Action | None:
    """Return None where the test is to run all the same."""
    if policy == "try":
        return "xfail" if obstacle.fatal else None
    if policy == "auto":
        return "xfail" if obstacle.broken else "skip"
    return "skip" if policy == "skip" else "xfail"


def unmet_parts(state: RunState, required: Requirement) -> tuple[str, ...]:
    if not state.faulty:
        with state.shielded():
            results = state.measure(required.check_ids(), required.devices).results
            return tuple(map(str, find_obstacles(required, results)))
    return ("--gpu-require could not be checked",)


class Gate:
    def __init__(self, state: RunState, reader: MarkReader) -> None:
        self._state = state
        self._reader = reader
        self._prepared = False
        # Not None where pytest.main() was called from an `except` block.
        self._callers_error = sys.exc_info()[1]
        self._assessment: Assessment | None = None
        self._obstacles: dict[Requirement, Obstacle | None] = {}
        # By id, since hashing an item is slow. None stands for every test.
        self._candidates: set[int] | None = None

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
                state.config.pluginmanager.register(LateMarks(self._apply), "gpuenv-latemarks")
        if not state.settings.measures:
            return
        if not state.faulty:
            with state.shielded():
                self._settle(requirements)
        if not state.is_worker:
            with state.shielded(disabling=False):
                state.reporter.show_checks()
        if self._reader.required and (unmet := unmet_parts(state, self._reader.required)):
            state.tell(News(unmet=unmet))
            pytest.exit("--gpu-require is not met")

    def _read_requirements(self, session: pytest.Session) -> set[Requirement]:
        candidates = list(self._reader.candidates(session.items))
        self._candidates = set(map(id, candidates))
        requirements = {self._reader.required}
        for item in candidates:
            with suppress(RequirementError):  # The test reports it in its setup.
                requirements.add(self._reader.requirement(item))
        return set(filter(None, requirements))

    def _settle(self, requirements: set[Requirement]) -> None:
        state = self._state
        ids = {check_id for requirement in requirements for check_id in requirement.check_ids()}
        devices = max((requirement.devices for requirement in requirements), default=1)
        trying = state.settings.preflight and state.settings.policy == "try"
        if trying:  # Any test may turn out to need it.
            ids.add("driver")
        driver = state.publish(state.preflight.settle(ids, devices)).results.get("driver")
        if driver and driver.status in FATAL:
            self._reader.cupy_means_gpu, self._candidates = trying, None
            state.say("gpuenv: a test with no GPU mark that calls this driver will end the run")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._state.current = item
        # After a poisoning, a mark that was added since the collection counts too.
        if self._candidates is None or id(item) in self._candidates or self._state.poisoner:
            self._apply(item)

    def _apply(self, item: pytest.Item) -> None:
        state = self._state
        requirement = None
        with state.shielded():
            try:
                requirement = self._reader.requirement(item)
            except RequirementError as error:
                raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        if requirement is None:
            return
        item.stash[STANDING] = standing = Standing(requirement)
        action = None
        if not state.faulty:
            with state.shielded():
                standing.obstacle, action = self._judge(item.nodeid, requirement)
        obstacle = standing.obstacle
        if obstacle is None or action is None or _skips_itself(item, obstacle):
            return
        # --runxfail would report the xfail as an error, or run the test.
        action = "skip" if state.config.getoption("runxfail", False) else action
        reason = printable(str(obstacle))
        standing.gated = Gated(item.nodeid, action, obstacle.cause, reason, state.host)
        if action == "skip":
            compat.skip_at_test(reason)
        raise pytest.xfail.Exception(reason, pytrace=False)

    def _judge(
        self, nodeid: str, requirement: Requirement
    ) -> tuple[Obstacle | None, Action | None]:
        state = self._state
        # A culprit that is rerun must fail again, and not be skipped as its own victim.
        if state.poisoner not in (None, nodeid) and state.settings.on_poison != "continue":
            reason = f"{state.poisoner} poisoned the CUDA context"
            return Obstacle("context", "poisoned-context", reason, "failed"), "skip"
        if not state.settings.measures:
            return None, None
        if requirement not in self._obstacles or self._assessment is not state.preflight.assessment:
            assessment = state.measure(requirement.check_ids(), requirement.devices)
            if assessment is not self._assessment:
                self._assessment, self._obstacles = assessment, {}
            obstacles = find_obstacles(requirement, assessment.results)
            self._obstacles[requirement] = obstacles[0] if obstacles else None
        obstacle = self._obstacles[requirement]
        policy = requirement.policy or state.settings.policy
        # By itself, --gpu-min-tests measures only to count.
        gated = obstacle if state.settings.preflight else None
        return obstacle, action_for(gated, policy) if gated else None


def _skips_itself(item: pytest.Item, obstacle: Obstacle) -> bool:
    """The user's own skip keeps its reason. A condition given as text could call the driver."""
    conditions = (arg for mark in item.iter_markers("skipif") for arg in mark.args)
    if obstacle.fatal and any(isinstance(condition, str) for condition in conditions):
        return False
    return compat.skips_itself(item)

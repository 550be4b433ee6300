"""Decides, by measuring, whether an error is the machine's fault."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_gpuenv.hooks.standing import Standing
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.preflight.obstacles import Obstacle, obstacle_of
from pytest_gpuenv.probe.registry import with_needs
from pytest_gpuenv.triage import excuse, messages
from pytest_gpuenv.triage.consequences import MACHINE_CAUSES, POISON_CAUSES, explaining_check
from pytest_gpuenv.triage.errors import Error
from pytest_gpuenv.triage.imports import imported_by_the_suite

if TYPE_CHECKING:
    from pytest_gpuenv.knowledge import Match

_NOT_INSTALLED = re.compile(r"ModuleNotFoundError: No module named '(torch|cupy)x?'")


class Attribution:
    """``obstacle`` is the measured fault that accounts for all of the errors, if one does.

    Otherwise ``refusal`` says why not. ``path`` is the test's file, and ``standing`` what it is
    declared to need and known to lack. ``lines`` say what a recheck showed.
    """

    def __init__(
        self,
        state: RunState,
        errors: Sequence[Error],
        raised: BaseException,
        path: Path,
        standing: Standing | None,
    ) -> None:
        self._state = state
        self._error = raised
        self._path = path
        self._standing = standing
        self._obstacles: list[Obstacle] = []
        self.lines: list[str] = []
        unexcused = excuse.unexcused(errors, self._is_fault)
        self.obstacle = None if unexcused else self._obstacles[0]
        self.refusal = excuse.refusal(unexcused, errors) if unexcused else ""

    def _is_fault(self, text: str) -> bool:
        if obstacle := self._obstacle_of(text):
            self._obstacles.append(obstacle)
        return obstacle is not None

    def _obstacle_of(self, text: str) -> Obstacle | None:
        state, own = self._state, self._standing and self._standing.obstacle
        if (missing := _NOT_INSTALLED.match(text)) and self._was_asked_for(missing[1]):
            results = state.measure([f"{missing[1]}-install"]).results
            is_there = missing[1] in state.preflight.environment.builds
            return None if is_there else obstacle_of(results[f"{missing[1]}-install"], results)
        matches = state.match(text)
        if not matches or missing:
            return None
        if own and matches[0].id in own.symptoms:
            return own
        for ids in self._suspects(matches[0]):
            results = state.measure(ids).results
            # New facts can change the match: with no driver, "insufficient" means "missing".
            if check := explaining_check(state.match(text)[0], results):
                return obstacle_of(check, results)
        return None

    def _was_asked_for(self, framework: str) -> bool:
        """Code under test that imports a missing framework may have lost its optional import."""
        standing, checks = self._standing, self._state.preflight.prober.checks
        if standing is None:
            return imported_by_the_suite(self._error, self._path)
        needed = with_needs(standing.requirement.check_ids(), checks)
        return (
            standing.obstacle is not None  # It could not have run here in any case.
            or any(checks[check_id].framework == framework for check_id in needed)
            or imported_by_the_suite(self._error, self._path)
        )

    def _suspects(self, match: Match) -> Iterator[list[str]]:
        """Yield the checks that could show the same fault, the cheapest first."""
        if match.blame == "code" or match.id in POISON_CAUSES - MACHINE_CAUSES:
            return
        used = [name for name in self._state.preflight.environment.builds if self._involves(name)]
        if "cudnn" in match.line.lower():
            used.append("cudnn")
        if match.blame == "environment" and match.id not in MACHINE_CAUSES:
            yield [f"{name}-install" for name in used]
        yield ["device"]
        yield used
        if match.id in MACHINE_CAUSES and not self.lines:
            self.lines = self._state.recheck.run()
            yield []

    def _involves(self, framework: str) -> bool:
        """A framework whose import failed is on the traceback, but not in ``sys.modules``."""
        return framework in sys.modules or any(
            str(frame.f_globals.get("__name__")).partition(".")[0] == framework
            for error in messages.causes(self._error)
            for frame, _ in traceback.walk_tb(error.__traceback__)
        )

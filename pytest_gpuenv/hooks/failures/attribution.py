"""Decides, by measuring, whether an error is the machine's fault."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_gpuenv.diagnosis.consequences import MACHINE_CAUSES, POISON_CAUSES, explaining_check
from pytest_gpuenv.hooks.failures import error_text
from pytest_gpuenv.hooks.state import RunState
from pytest_gpuenv.preflight.obstacles import Obstacle, obstacle_of

if TYPE_CHECKING:
    from pytest_gpuenv.knowledge import Match

_NOT_INSTALLED = re.compile(r"ModuleNotFoundError: No module named '(torch|cupy)x?'")


class Attribution:
    """``obstacle`` is the measured fault that accounts for all of the error, if one does.

    ``path`` is the test's file, or None where the test is declared to need a GPU. ``own`` is
    what it was already known to lack. ``lines`` say what a recheck showed.
    """

    def __init__(
        self, state: RunState, error: BaseException, path: Path | None, own: Obstacle | None
    ) -> None:
        self._state = state
        self._error = error
        self._path = path
        self._own = own
        self.lines: list[str] = []
        obstacles = [self._obstacle_of(text) for text in error_text.decisive(error)]
        self.obstacle = obstacles[0] if all(obstacles) else None

    def _obstacle_of(self, text: str) -> Obstacle | None:
        state = self._state
        if (missing := _NOT_INSTALLED.match(text)) and self._imported_by_the_suite():
            results = state.measure([f"{missing[1]}-install"]).results
            is_there = missing[1] in state.preflight.surroundings.builds
            return None if is_there else obstacle_of(results[f"{missing[1]}-install"], results)
        matches = state.match(text)
        if not matches:
            return None
        if self._own and matches[0].id in self._own.symptoms:
            return self._own
        for ids in self._suspects(matches[0]):
            results = state.measure(ids).results
            # New facts can change the match: with no driver, "insufficient" means "missing".
            if check := explaining_check(state.match(text)[0], results):
                return obstacle_of(check, results)
        return None

    def _imported_by_the_suite(self) -> bool:
        """Code under test that imports a missing framework may have lost its optional import."""
        frames = traceback.walk_tb(self._error.__traceback__)
        files = [Path(frame.f_code.co_filename) for frame, _ in frames]
        return self._path is None or files[-1] == self._path or files[-1].name == "conftest.py"

    def _suspects(self, match: Match) -> Iterator[list[str]]:
        """Yield the checks that could show the same fault, the cheapest first."""
        if match.blame == "code" or match.id in POISON_CAUSES - MACHINE_CAUSES:
            return
        used = [name for name in self._state.preflight.surroundings.builds if self._involves(name)]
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
            for error in error_text.causes(self._error)
            for frame, _ in traceback.walk_tb(error.__traceback__)
        )

"""Names a line of ``gpu_markers`` that gates nothing, since it may be mistyped."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import get_close_matches

import pytest

from pytest_gpuenv.hooks.ledger import News
from pytest_gpuenv.hooks.state import RunState


class UnusedMarks:
    """Made before the lines are registered as marks, since a mark known elsewhere is no typo."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        registered = {re.split("[:(]", line)[0].strip() for line in state.config.getini("markers")}
        self._suspects = [name for name in state.settings.markers if name not in registered]
        self._deselected: list[pytest.Item] = []

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        self._deselected += items

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """By now fixtures have added their marks too."""
        items = [*getattr(session, "items", ()), *self._deselected] if self._suspects else []
        used = {mark.name for item in items for mark in item.iter_markers()}
        # Where only some files were named, the others may well have the mark.
        is_whole_suite = session.config.args_source != session.config.ArgsSource.ARGS
        for name in self._suspects:
            similar = get_close_matches(name, used - set(self._state.settings.markers), 1)
            if items and name not in used and (similar or is_whole_suite):
                hint = "".join(f"; did you mean {each}?" for each in similar)
                notice = f"gpu_markers: no collected test has the mark {name}{hint}"
                self._state.tell(News(notices=(notice,)))

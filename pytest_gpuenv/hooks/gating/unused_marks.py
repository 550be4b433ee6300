"""Names a line of ``gpu_markers`` that gates nothing, since it may be mistyped."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

import pytest

from pytest_gpuenv.hooks.shared import Outbox


class UnusedMarks:
    """Made before the lines are registered as marks, since a mark known elsewhere is no typo."""

    def __init__(self, config: pytest.Config, names: Collection[str], outbox: Outbox) -> None:
        self._names = names
        self._outbox = outbox
        registered = {re.split("[:(]", line)[0].strip() for line in config.getini("markers")}
        self._suspects = [name for name in names if name not in registered]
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
            similar = get_close_matches(name, used - set(self._names), 1)
            if items and name not in used and (similar or is_whole_suite):
                hint = "".join(f"; did you mean {each}?" for each in similar)
                self._outbox.notify(f"gpu_markers: no collected test has the mark {name}{hint}")

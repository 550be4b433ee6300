"""Notices a mark that a fixture adds, as some suites do with ``gpu``."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable

import pytest


def can_be_marked_late(items: Iterable[pytest.Item]) -> bool:
    """A fixture reaches its test only through ``request``."""
    return any("request" in getattr(item, "fixturenames", ()) for item in items)


class LateMarks:
    """A wider fixture's mark lands on a whole module, but counts only for the tests that use it."""

    def __init__(self, gate: Callable[[pytest.Item], None]) -> None:
        self._gate = gate
        self._item: pytest.Item | None = None
        self._marked: list[tuple[str, pytest.Collector]] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._item = item
        used = getattr(item, "fixturenames", ())
        if any(name in used and node in item.listchain() for name, node in self._marked):
            self._gate(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        marks = len(request.node.own_markers)
        try:
            value = yield
        except Exception:  # It may have marked the test, and then gone on to use the GPU.
            self._after(fixturedef.argname, request.node, marks)
            raise
        self._after(fixturedef.argname, request.node, marks)
        return value

    def _after(self, fixture: str, node: pytest.Item | pytest.Collector, marks: int) -> None:
        if len(node.own_markers) != marks and self._item:
            if isinstance(node, pytest.Collector):
                self._marked.append((fixture, node))
            self._gate(self._item)

"""Before a restart, ends every fixture with the culprit, so that none exists twice."""

from collections.abc import Generator

import pytest

from pytest_gpuenv.hooks import compat
from pytest_gpuenv.hooks.watches.poison import ContextHealth


class EarlyTeardown:
    def __init__(self, health: ContextHealth) -> None:
        self._health = health

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if self._health.poisoner == item.nodeid:
                compat.tear_down_all(item.session)

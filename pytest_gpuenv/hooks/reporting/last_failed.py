"""Keeps a failed test on the list for ``--lf`` when the plugin then skips it."""

import pytest

from pytest_gpuenv.triage.ledger import Ledger

_KEY = "cache/lastfailed"


class LastFailed:
    """pytest takes any skip for a cure."""

    def __init__(self, cache: pytest.Cache, ledger: Ledger) -> None:
        self._cache = cache
        self._ledger = ledger
        self._failed_before = cache.get(_KEY, {})

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        gated = (each.nodeid for each in self._ledger.gated.values())
        if unproven := {nodeid: True for nodeid in gated if nodeid in self._failed_before}:
            self._cache.set(_KEY, self._cache.get(_KEY, {}) | unproven)
